"""What a plan came to."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

StepStatus = Literal["success", "failed", "skipped"]


class StepResult(Struct, gc=False):
    step_id: str
    status: StepStatus
    output: str | None = None
    error: str | None = None
    truncated: bool | UnsetType = UNSET
    """Present, and true, if `output` is only the start of what the step printed."""


class Report(Struct, kw_only=True):
    plan_id: str
    completed: bool
    failed_step: str | None
    steps: list[StepResult]
    """In the order in which they settled."""
    not_run: list[str]
    session_id: str
    records_dir: str
    duration_ms: int

    def step(self, step_id: str) -> StepResult:
        """The result of one step. Raises `KeyError` if it has none."""
        for result in self.steps:
            if result.step_id == step_id:
                return result
        raise KeyError(step_id)
