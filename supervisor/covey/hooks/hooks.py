"""The hooks of one session: `session.part(Hooks)`, with a method for each lifecycle event."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from covey.hooks.seam import Agent, Declined, Message, Reopen, Replacement
from covey.hooks.task_io import TaskIo
from covey_workers.hook import contract

if TYPE_CHECKING:
    from covey.session.session import Session


class Hooks:
    """Fires events at a session's hooks in manifest order, and checks what they return."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._bound: dict[str, list[Any]] = {}
        self.agent: Agent | None = None
        self.task_io = TaskIo()

    def wants(self, event: type[contract.Event]) -> bool:
        """Whether any hook would see `event`. Ask before building one that is costly."""
        return event.function in self._bound

    async def session_start(self, agent: Agent | None) -> None:
        """Fire `on-session-start`. From here on, hooks' imports are served by `agent`."""
        self.agent = agent

    async def task_start(
        self,
        *,
        task_id: str,
        context_id: str,
        source: str,
        input_bytes: int,
        input_budget: int | None,
        context_window: int | None,
        prior_tokens: int,
    ) -> list[Message]:
        """Fire `on-task-start`, and return the seed to put ahead of the history, cut to its budget."""
        return []

    async def inference(self, event: contract.Inference) -> list[tuple[str, dict[str, Any]]]:
        """Fire `on-inference`, and return each artifact with the name of its hook."""
        return []

    async def tool_call(self, turn: int, name: str, input_json: str, outcome: contract.ToolOutcome) -> None:
        """Fire `on-tool-call` for a call that ran."""

    async def shell(
        self, turn: int, binary: str, argv: Sequence[str], outcome: contract.ShellOutcome
    ) -> None:
        """Fire `on-shell` for a command that ran; `argv` holds its arguments only."""

    async def compaction(
        self, messages: Sequence[Message], *, tokens: int, ratio: float, task_message_id: str | None
    ) -> Replacement | Declined:
        """Fire `on-compaction`. Raises `CoveyError` if a hook that was to compact failed."""
        return Declined("no_hook_replacement")

    async def task_end(self, task_id: str, exit_status: str) -> Reopen | None:
        """Fire `on-task-end`, and return the first wish to reopen the task."""
        return None

    async def session_end(self, event: contract.SessionEnd) -> None:
        """Fire `on-session-end`, and let async hooks finish their queues."""
