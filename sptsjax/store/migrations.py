"""Reading the manifests of earlier formats. Their blocks need no change."""

from sptsjax.core.types import Json

FORMAT_VERSION = 2


def _from_1(manifest: Json) -> Json:
    layout = manifest["layout"]
    source = "log" if "matched" in layout["variables"] else "simulation"
    return {
        "format_version": 2,
        "layout": layout | {"source": source, "observers": {}, "states": {}},
        "provenance": [entry | {"forms": []} for entry in manifest["provenance"]],
    }


MIGRATIONS = {1: _from_1}


def migrated(manifest: Json) -> Json:
    """The manifest in today's format, unless it is of a later one. The file is left as it is."""
    while migrate := MIGRATIONS.get(manifest["format_version"]):
        manifest = migrate(manifest)
    return manifest
