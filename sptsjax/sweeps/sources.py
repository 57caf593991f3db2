"""The kinds of source. No other file of a sweep knows which there are."""

from sptsjax.core.errors import InputError
from sptsjax.offline.source import Replay
from sptsjax.runtime.source import Source, World
from sptsjax.simulation.simulator import Simulation

SOURCES: dict[str, Source] = {source.name: source for source in (Simulation(), Replay())}


def source_of(world: World) -> Source:
    for source in SOURCES.values():
        if source.plays(world):
            return source
    raise InputError(f"env must be an sptsjax.Environment or an sptsjax.Log, not {world!r:.200}")
