"""Looking into plans as they run, for the dashboard."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from covey.plan.runner import PlanRun


class LivePlans:
    """`session.part(LivePlans).runs` are the latest plans, each with `graph`, `results` and `running()`."""

    def __init__(self, session: object) -> None:
        self.runs: deque[PlanRun] = deque(maxlen=4)
