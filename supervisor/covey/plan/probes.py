"""Looking into plans as they run, for load tests and the dashboard."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from covey.plan.runner import PlanRun


class Timing(Struct, gc=False, array_like=True):
    """One attempt at a step or item. Times are `time.monotonic()`."""

    session_id: str
    step_id: str
    item: int | None
    kind: str
    ok: bool
    cause: str | None
    """Of a failure: a `Fault`'s code, or `failed`."""
    ready: float
    """Its dependencies had settled, or the attempt before it had failed."""
    started: float
    ended: float
    worker: str | None
    """The worker's id or, for a capsule step, the child's session id."""
    worker_born: float | None
    worker_ready: float | None


class Probes:
    """`host.service(Probes)`. Add a listener before the plans that it should hear of start."""

    def __init__(self, host: object) -> None:
        self.listeners: list[Callable[[Timing], None]] = []


class LivePlans:
    """`session.part(LivePlans).runs` are the latest plans, each with `graph`, `results` and `running()`."""

    def __init__(self, session: object) -> None:
        self.runs: deque[PlanRun] = deque(maxlen=4)
