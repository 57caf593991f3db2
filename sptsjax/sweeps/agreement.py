"""What several hosts must have in common before they share a sweep."""

import json
import time
import uuid
from pathlib import Path

from sptsjax.compiler.choice import wanted_form
from sptsjax.core.description import digest
from sptsjax.core.errors import InputError
from sptsjax.core.types import Json
from sptsjax.runtime.team import TEAM, Facts
from sptsjax.store.identity import in_words
from sptsjax.store.merging import fixed_fields
from sptsjax.store.schema import ResultSchema

LONGEST_FACT = 200  # characters
SECONDS_TO_SEE_A_MARKER = 3.0


def require_same_sweep(schema: ResultSchema, provenance: Json) -> None:
    """The facts are in order of cause and effect, since the first that differs is reported."""
    tuning = provenance.get("tuning")
    facts = {
        "the software": in_words(provenance["versions"]),
        "SPTSJAX_FORM": wanted_form(),
        "tuning": {key: x for key, x in tuning.items() if key != "grids"} if tuning else "off",
        **schema.settings,
        "runs": schema.runs,
        "the observers": schema.observers,
        "keep_states": bool(schema.states),
        "the metric": schema.metric._asdict(),
        "the list of policies": list(schema.policies),
    }
    for name, entry in schema.policies.items():
        configurations = [schema.configurations[key] for key, _ in entry.points]
        facts[f"the grid of policy {name!r}"] = entry.coordinates()
        for part, where, code in (
            ("environment", "the environment", "environment_code"),
            ("policy", f"policy {name!r}", "code"),
        ):
            fields = [each[part] for each in configurations]
            facts |= {f"{field} of {where}": x for field, x in fixed_fields(fields).items()}
            facts[f"the digest of the fields of {where}"] = digest(fields)
            facts[f"the digest of the code of {where}"] = digest([x[code] for x in configurations])
    TEAM.meet(_shortened(facts))


def require_shared(folder: Path, process: int) -> None:
    """Process 0 leaves a file for the others to find. Equal paths would prove nothing."""
    marker = folder.absolute() / f".{uuid.uuid4().hex}.marker"
    try:
        if process == 0:
            folder.mkdir(parents=True, exist_ok=True)
            marker.touch()
        theirs = Path(TEAM.meet(news=str(marker)))
        deadline = time.monotonic() + SECONDS_TO_SEE_A_MARKER
        while not (folder / theirs.name).exists():
            if time.monotonic() > deadline:
                raise InputError(
                    f"the folder {folder.absolute()} of process {process} is not the folder "
                    f"{theirs.parent} of process 0; give every process the same --out or store, "
                    "on a file system that all the hosts share"
                )
            time.sleep(0.2)
        TEAM.meet()
    finally:
        if marker.exists():
            marker.unlink()


def _shortened(facts: Json) -> Facts:
    texts = {
        name: json.dumps(x) if isinstance(x, dict | list) else str(x) for name, x in facts.items()
    }
    return {
        name: text if len(text) <= LONGEST_FACT else f"{text[:LONGEST_FACT]}... ({digest(text)})"
        for name, text in texts.items()
    }
