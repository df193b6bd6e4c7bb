"""Timings go to a file while the load runs, so that they neither fill the measured memory nor cost much."""

import tempfile
from array import array
from collections.abc import Mapping
from pathlib import Path

from msgspec import msgpack

from covey.loadtest.children import Child
from covey.loadtest.observed import Attempt
from covey.plan.timesheet import Timing, Timings

_BUFFER_BYTES = 1 << 16

_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(Timings).decode


class Spool:
    def __init__(self, folder: Path) -> None:
        self.count = 0
        self._file = tempfile.TemporaryFile(dir=folder, buffering=_BUFFER_BYTES)  # noqa: SIM115
        self._sizes = array("L")

    def add(self, timings: Timings) -> None:
        self._sizes.append(self._file.write(_encode(timings)))
        self.count += len(timings.steps)

    def attempts(self, children: Mapping[str, Child]) -> list[Attempt]:
        """Read it all back."""
        self._file.seek(0)
        return [
            _attempt(timings.session_id, timing, children)
            for timings in map(_decode, map(self._file.read, self._sizes))
            for timing in timings.each()
        ]

    def close(self) -> None:
        self._file.close()


def _attempt(session_id: str, timing: Timing, children: Mapping[str, Child]) -> Attempt:
    started, starting, venue = timing.started, 0.0, timing.venue
    if venue is not None and venue.born is not None and venue.ready is not None:
        starting = min(venue.ready, started) - max(venue.born, timing.ready)
    delegate = None if venue is None else children.get(venue.id)
    if delegate is not None:
        started = min(started + delegate.waited_secs, timing.ended)
    own = children.get(session_id)
    step = timing.step_id if own is None else f"{own.name}/{timing.step_id}"
    place = session_id, step, timing.item, None if venue is None else venue.id
    return Attempt(
        *place, timing.cause, timing.ready, started, timing.ended, max(0, starting), bool(delegate)
    )
