"""What the supervisor and an agent's capsule worker say to each other.

Each question carries the whole `Tally`, and each decision hands it back for the journal. So a new
worker takes over from a dead one by being asked the same question again.
"""

from typing import Literal

from msgspec import Struct

from covey_workers.messages import Body
from covey_workers.sandbox.contract import WorkerJail

CheckOutcome = Literal["passed", "failed", "timed_out", "stopped", "not_started"]
Stop = Literal["limit", "max_turns", "spend_ceiling", "deadline"]
Action = Literal[
    "infer",
    "run_calls",
    "report_cap",
    "answer",
    "await_children",
    "keep_working",
    "check",
    "record_check",
    "reopen_by_check",
    "judge",
    "reopen_by_hook",
    "end",
]


class Rules(Struct, frozen=True):
    """The limits of `lifecycle`. None means that the capsule lacks the feature."""

    keep_working_limit: int | None = None
    check_limit: int | None = None
    max_reopens: int = 1
    judged: bool = False
    """It has an `on-task-end` hook."""


class Setup(Body):
    rules: Rules
    jail: WorkerJail


class Tally(Struct, omit_defaults=True):
    """How far a task has got."""

    status: str = "ok"
    """The `exit_status` of the task, were it to end now."""
    cause: str | None = None
    """Of `task_failed`."""
    answered: bool = False
    """An answer stands, and the model is only being sent back to improve on it."""
    exhausted: Stop | None = None
    empty_caps: int = 0
    continuations: int = 0
    nudges: int = 0
    nudges_stopped_by: Stop | None = None
    check_runs: int = 0
    check_reopens: int = 0
    check_met: bool | None = None
    check_stopped_by: Stop | None = None
    hook_reopens: int = 0


class Replied(Body):
    stop_reason: Literal["end_turn", "tool_call", "max_tokens"]
    empty: bool = False
    """It holds no text."""
    overlappable: list[bool] = []
    """For each tool call, whether it may run beside others."""


class Exhausted(Body):
    """A budget refused the next model call."""

    budget: Literal["max_turns", "spend_ceiling"]


class Failed(Body):
    cause: str


class Checked(Body):
    outcome: CheckOutcome


class Judged(Body):
    reopen: bool


News = Replied | Exhausted | Failed | Checked | Judged


class Decide(Body):
    tally: Tally
    news: News
    out_of_turns: bool = False
    delegating: bool = False
    """The task has children whose results the model has not seen."""


class Decision(Body):
    """The last action brings the next news, or is `end`."""

    tally: Tally
    actions: list[Action]
    batches: list[int] = []
    """For `run_calls`: how many calls start together, batch after batch."""
