"""Meetings of the processes that `jax.distributed` has joined, so that none waits in vain.

Every process posts one note to each meeting, in the coordinator's key-value store. One that fails
posts its error in place of its next note, and one that exits says so.
"""

import contextlib
import json
import sys
import time
from collections.abc import Iterator
from typing import Any

from jax._src.distributed import global_state  # JAX has no public way to its key-value store

from sptsjax.core.errors import InputError

LONGEST_PAUSE = 0.5  # seconds between two looks at the others' notes
LONGEST_ERROR = 2000  # characters

Facts = dict[str, str]  # what the processes must agree on, each under the words that name it


class Team:
    def __init__(self) -> None:
        self._meeting = 0
        self._known_to_all: BaseException | None = None
        self._looked_at = 0.0

    @property
    def size(self) -> int:
        return global_state.num_processes

    def meet(self, facts: Facts | None = None, news: str = "") -> str:
        """Wait for all the others, and return process 0's `news`. Any difference is an error."""
        meeting, pause = self._post({"facts": facts or {}, "news": news}), 0.005
        try:
            while True:
                notes = self._notes(meeting)
                _require_agreement({process: note["facts"] for process, note in notes.items()})
                if len(notes) == self.size:
                    return notes[0]["news"]
                time.sleep(pause := min(2 * pause, LONGEST_PAUSE))
        except (InputError, ConnectionAbortedError) as error:
            self._known_to_all = error
            raise

    def check(self) -> None:
        """Raise if another process has failed or left. This is cheap enough to call often."""
        if (now := time.monotonic()) > self._looked_at + LONGEST_PAUSE:
            self._looked_at = now
            self._notes(self._meeting)

    @contextlib.contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """Make an error here stop the others too, with its message."""
        try:
            yield
        except BaseException as error:
            if error is not self._known_to_all:
                self._known_to_all = error
                self._post({"error": _in_words(error), "bad input": isinstance(error, InputError)})
            raise

    def leave(self) -> None:
        """Wait for the others to finish, however long: JAX would abort after five minutes."""
        uncaught = getattr(sys, "last_value", None)
        _set("left", f" after {_in_words(uncaught)}" if uncaught else "")
        while self._meeting and _get("meeting/0").keys() - _get("left").keys():
            time.sleep(LONGEST_PAUSE / 5)
        self._meeting = 0

    def _post(self, note: dict[str, Any]) -> int:
        meeting, self._meeting = self._meeting, self._meeting + 1
        _set(f"meeting/{meeting}", note)
        return meeting

    def _notes(self, meeting: int) -> dict[int, dict[str, Any]]:
        # In this order, because a process may post its note and leave between the two.
        left, notes = _get("left"), _get(f"meeting/{meeting}")
        for process, note in notes.items():
            if "error" in note:
                kind = InputError if note["bad input"] else ConnectionAbortedError
                raise kind(f"process {process} stopped: {note['error']}")
        for process in left.keys() - notes.keys():
            raise ConnectionAbortedError(
                f"process {process} has exited{left[process]}, and will not do its share; every "
                "process must run the same sweeps, in the same order"
            )
        return notes


def _require_agreement(facts: dict[int, Facts]) -> None:
    (first, expected), *others = facts.items()
    for process, found in others:
        for name in expected | found:
            if (a := expected.get(name, "absent")) != (b := found.get(name, "absent")):
                raise InputError(
                    f"the processes disagree: {name} is {a} on process {first}, and {b} on "
                    f"process {process}. Give them all the same sweep, code and environment"
                )


def _in_words(error: BaseException) -> str:
    kind = [] if isinstance(error, InputError) else [type(error).__name__]
    return ": ".join(filter(None, [*kind, str(error)]))[:LONGEST_ERROR]


def _client() -> Any:
    return global_state.client


def _set(topic: str, value: Any) -> None:
    _client().key_value_set(f"sptsjax/{topic}/{global_state.process_id}", json.dumps(value))


def _get(topic: str) -> dict[int, Any]:
    """What each process has posted, in the order of their numbers."""
    pairs = _client().key_value_dir_get(f"sptsjax/{topic}/")
    return dict(sorted((int(key.rpartition("/")[2]), json.loads(value)) for key, value in pairs))


def _leave_and_shut_down() -> None:
    if _client() is not None:
        TEAM.leave()
    _shut_down()


TEAM = Team()

# `jax.distributed.shutdown()` and JAX's own exit handler both end here. It is set on import, so
# that a process that exits before its first sweep is missed at once.
_shut_down = global_state.shutdown
global_state.shutdown = _leave_and_shut_down  # type: ignore[method-assign]
