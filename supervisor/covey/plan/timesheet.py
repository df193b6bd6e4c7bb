"""The times of a session's attempts at steps, items and calls, for a load test that is listening.

A step can take as little as 30 microseconds, so an attempt is a packed row, and rows are passed on together.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from covey.pool.spec import Venue

if TYPE_CHECKING:
    from covey.session.session import Session

_ROW = struct.Struct("<iiddd")  # item or -1, index in `venues`, ready, started, ended
_pack = _ROW.pack


class Timing(NamedTuple):
    """One attempt. Times are `time.monotonic()`."""

    step_id: str
    item: int | None
    venue: Venue | None
    cause: str | None
    """Of a failure: a `Fault`'s code, or `failed`."""
    ready: float
    """Its dependencies had settled, or the attempt before it had failed."""
    started: float
    ended: float


class Timings(Struct, array_like=True):
    """The attempts of one session that ended in one turn of the loop."""

    session_id: str
    steps: list[str] = []
    rows: bytearray = bytearray()
    venues: list[Venue | None] = []
    causes: dict[int, str] = {}
    """By row."""
    shift: float = 0
    """Added to the times of the rows, which may be from another host's clock."""

    def each(self) -> Iterator[Timing]:
        for row, (item, venue, *times) in enumerate(_ROW.iter_unpack(self.rows)):
            place = self.steps[row], None if item < 0 else item, self.venues[venue], self.causes.get(row)
            yield Timing(*place, *(moment + self.shift for moment in times))


class Timekeeping:
    """`host.service(Timekeeping)`. Add a listener before the plans that it should hear of start."""

    def __init__(self, host: object) -> None:
        self.listeners: list[Callable[[Timings], None]] = []

    def publish(self, timings: Timings) -> None:
        for listener in self.listeners:
            listener(timings)


class Timesheet:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._timings: Timings | None = None

    def add(
        self,
        step_id: str,
        item: int | None,
        venue: Venue | None,
        cause: str | None,
        ready: float,
        started: float,
    ) -> None:
        """An attempt has just ended. `started` is 0 if it never did."""
        timings, now = self._timings, monotonic()
        if timings is None:
            timings = self._timings = Timings(self._session.id, venues=[venue])
            self._session.loop.call_soon(self._session.guarded, self._publish, timings)
        venues = timings.venues
        if venue is not venues[-1]:
            venues.append(venue)
        if cause is not None:
            timings.causes[len(timings.steps)] = cause
        timings.steps.append(step_id)
        timings.rows += _pack(-1 if item is None else item, len(venues) - 1, ready, started or now, now)

    def _publish(self, timings: Timings) -> None:
        self._timings = None
        self._session.host.service(Timekeeping).publish(timings)


def timesheet(session: Session) -> Timesheet | None:
    """None while nobody is listening."""
    return session.part(Timesheet) if session.host.service(Timekeeping).listeners else None
