"""The decisions of the agent loop, with no I/O.

When the model ends a turn, the task goes through its children, `keep_working`, the done check and the
`on-task-end` hooks, in that order. Each of them may send the model back to work.
"""

from itertools import groupby
from typing import Literal

from msgspec import structs

from covey_workers.capsule.contract import (
    Action,
    Checked,
    CheckOutcome,
    Decide,
    Decision,
    Exhausted,
    Failed,
    Judged,
    Replied,
    Rules,
    Stop,
)

MAX_EMPTY_CAPS = 2

Verdict = Literal["met", "reopen", "limit", "max_turns"]


def verdict(outcome: CheckOutcome, reopens_used: int, limit: int, out_of_turns: bool) -> Verdict:
    """What a run of the done check means for its task. The limit is looked at before the turns."""
    if outcome == "passed":
        return "met"
    if reopens_used >= limit:
        return "limit"
    return "max_turns" if out_of_turns else "reopen"


def batches(overlappable: list[bool]) -> list[int]:
    """Neighbours that may overlap start together. Every other call runs alone, so order is kept."""
    sizes: list[int] = []
    for together, run in groupby(overlappable):
        count = len(list(run))
        sizes += [count] if together else [1] * count
    return sizes


def decide(rules: Rules, question: Decide) -> Decision:
    step = _Step(rules, question)
    match news := question.news:
        case Replied("tool_call"):
            step.tally.empty_caps = 0
            return Decision(step.tally, ["run_calls", "infer"], batches(news.overlappable))
        case Replied("max_tokens"):
            actions = step.capped(news.empty)
        case Replied():
            actions = step.turn_ended()
        case Exhausted():
            actions = step.exhausted(news.budget)
        case Failed():
            actions = step.failed(news.cause)
        case Checked():
            actions = step.checked(news.outcome)
        case Judged():
            actions = step.judged(news.reopen)
    return Decision(step.tally, actions)


class _Step:
    """One transition. Its methods change a copy of the tally, and return the actions."""

    def __init__(self, rules: Rules, question: Decide) -> None:
        self.tally = structs.replace(question.tally)
        self._rules = rules
        self._out_of_turns = question.out_of_turns
        self._delegating = question.delegating

    def capped(self, empty: bool) -> list[Action]:
        tally = self.tally
        tally.empty_caps = tally.empty_caps + 1 if empty else 0
        if tally.empty_caps >= MAX_EMPTY_CAPS:
            return self.failed("output_cap")
        if self._out_of_turns and not empty:
            tally.answered = True
            return ["answer", *self.exhausted("max_turns")]
        return ["report_cap", "infer"]

    def turn_ended(self) -> list[Action]:
        tally = self.tally
        tally.empty_caps = 0
        if self._delegating:
            tally.continuations += 1
            return ["await_children", "infer"]
        tally.answered = True
        if self._nudge():
            return ["answer", "keep_working", "infer"]
        return ["answer", *(self._conclude() if self._rules.check_limit is None else ["check"])]

    def exhausted(self, budget: Stop) -> list[Action]:
        tally = self.tally
        tally.exhausted = budget
        if not tally.answered:
            tally.status = f"{budget}_reached"
        if tally.nudges and tally.nudges_stopped_by is None:
            tally.nudges_stopped_by = budget
        if self._rules.check_limit is None:
            return self._conclude()
        # The last turn may have finished the work, and an answer never stands unchecked.
        if budget == "max_turns" or (tally.answered and tally.check_met is not False):
            return ["check"]
        if tally.check_met is False:
            tally.check_stopped_by = budget
        return self._conclude()

    def failed(self, cause: str) -> list[Action]:
        self.tally.status, self.tally.cause = "failed", cause
        return self._conclude()

    def checked(self, outcome: CheckOutcome) -> list[Action]:
        tally = self.tally
        found = verdict(outcome, tally.check_reopens, self._rules.check_limit or 0, self._out_of_turns)
        tally.check_runs += 1
        tally.check_met = found == "met"
        if found == "met":
            tally.status, tally.check_stopped_by = "ok", None
        elif tally.exhausted is not None:
            tally.check_stopped_by = tally.exhausted
        elif found == "reopen":
            tally.check_reopens += 1
            return ["reopen_by_check", "infer"]
        else:
            tally.check_stopped_by = found
        return ["record_check", *self._conclude()]

    def judged(self, reopen: bool) -> list[Action]:
        tally = self.tally
        if not reopen or tally.status == "spend_ceiling_reached":
            return ["end"]
        if tally.hook_reopens >= self._rules.max_reopens or self._out_of_turns or tally.exhausted:
            tally.status = tally.cause = "reopen_budget_exhausted"
            return ["end"]
        tally.hook_reopens += 1
        tally.status, tally.cause, tally.answered, tally.empty_caps = "ok", None, False, 0
        tally.check_stopped_by = None
        return ["reopen_by_hook", "infer"]

    def _nudge(self) -> bool:
        """Whether `keep_working` sends the model back once more."""
        tally, limit = self.tally, self._rules.keep_working_limit
        if limit is None or tally.nudges_stopped_by is not None:
            return False
        if tally.nudges >= limit:
            tally.nudges_stopped_by = "limit"
        elif self._out_of_turns:
            tally.nudges_stopped_by = "max_turns"
        else:
            tally.nudges += 1
        return tally.nudges_stopped_by is None

    def _conclude(self) -> list[Action]:
        return ["judge" if self._rules.judged else "end"]
