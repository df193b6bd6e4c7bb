"""Wasm tools, on the gate."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Literal

from covey.components.guests import Guest, prepare
from covey.session.calls import Call, Done, Handle
from covey_workers.component.contract import RunTool
from covey_workers.messages import ToolResult

if TYPE_CHECKING:
    from covey.pool.lane import Lane
    from covey.session.session import Session


async def stage(session: Session) -> None:
    builds = [prepare(session, artifact, "tool") for artifact in session.capsule.of("tool")]
    for guest in await asyncio.gather(*builds, return_exceptions=True):
        if isinstance(guest, BaseException):
            raise guest
        session.gate.add(WasmTool(guest))


class WasmTool:
    """Its workers start with its first call. A driver is called in the same way."""

    kind: Literal["wasm", "shell", "skill", "builtin", "mcp"] = "wasm"

    def __init__(self, guest: Guest) -> None:
        assert guest.artifact is not None
        declared, found = guest.artifact.manifest, guest.compiled.about
        self.name = guest.name
        self.description = declared.description or found.description
        self.schema = declared.schema or found.input_schema
        self.idempotent = guest.artifact.idempotent
        self._guest = guest
        self._deadline = guest.grant.deadline_seconds
        self._lane: Lane | None = None

    def start(self, call: Call, done: Done) -> Handle:
        return (self._lane or self._open()).submit(
            RunTool(call.input_json),
            done,
            idempotent=bool(call.idempotent),
            timeout=self._deadline if call.timeout is None else min(call.timeout, self._deadline),
            on_start=call.on_start,
        )

    def close(self) -> None:
        """End its workers, and cancel its calls."""
        if self._lane is not None:
            self._lane.close()

    def _open(self) -> Lane:
        guest = self._guest
        replicas = guest.session.host.settings.workers.replicas
        self._lane = guest.lane(kind="component", setup=guest.setup(), results=ToolResult, replicas=replicas)
        return self._lane
