"""Timings go to a file while the load runs, so that they neither fill the measured memory nor cost much."""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import msgpack

from covey.loadtest.observed import Attempt
from covey.plan.probes import Timing

_decode = msgpack.Decoder(list[Timing]).decode


class Spool:
    def __init__(self, folder: Path) -> None:
        self.fresh: list[Timing] = []
        self.count = 0
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._sizes: list[int] = []

    def flush(self) -> None:
        if self.fresh:
            self._sizes.append(self._file.write(msgpack.encode(self.fresh)))
            self.count += len(self.fresh)
            self.fresh.clear()

    def attempts(self, children: Mapping[str, str]) -> list[Attempt]:
        """Read it all back. `children` gives, by session id, the capsule name to put before a child's steps."""
        self._file.seek(0)
        return [_attempt(timing, children.get(timing.session_id)) for timing in self._timings()]

    def close(self) -> None:
        self._file.close()

    def _timings(self) -> Iterator[Timing]:
        for size in self._sizes:
            yield from _decode(self._file.read(size))


def _attempt(timing: Timing, child: str | None) -> Attempt:
    starting = 0.0
    if timing.worker_born is not None and timing.worker_ready is not None:
        starting = min(timing.worker_ready, timing.started) - max(timing.worker_born, timing.ready)
    step = timing.step_id if child is None else f"{child}/{timing.step_id}"
    times = timing.ready, timing.started, timing.ended, max(0, starting)
    return Attempt(timing.session_id, step, timing.item, timing.worker, timing.cause, *times)
