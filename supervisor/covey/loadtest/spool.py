"""Timings go to a file while the load runs, so that they neither fill the measured memory nor cost much."""

import tempfile
from array import array
from collections.abc import Mapping
from pathlib import Path

from msgspec import msgpack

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

    def attempts(self, children: Mapping[str, str]) -> list[Attempt]:
        """Read it all back. `children` gives, by session id, the capsule name to put before a child's steps."""
        self._file.seek(0)
        return [
            _attempt(timings.session_id, timing, children.get(timings.session_id))
            for timings in map(_decode, map(self._file.read, self._sizes))
            for timing in timings.each()
        ]

    def close(self) -> None:
        self._file.close()


def _attempt(session_id: str, timing: Timing, child: str | None) -> Attempt:
    starting, venue = 0.0, timing.venue
    if venue is not None and venue.born is not None and venue.ready is not None:
        starting = min(venue.ready, timing.started) - max(venue.born, timing.ready)
    step = timing.step_id if child is None else f"{child}/{timing.step_id}"
    times = timing.ready, timing.started, timing.ended, max(0, starting)
    return Attempt(session_id, step, timing.item, None if venue is None else venue.id, timing.cause, *times)
