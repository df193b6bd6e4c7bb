"""The task that an agent is launched with, and the context that it belongs to."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

from covey.agent.prompt import work_text
from covey.agent.record import Record, store_of
from covey.agent.tasks import Brief, Origin, Tasks
from covey.errors import CoveyError
from covey.ids import new_id
from covey.records.journal import Row
from covey.records.read import read_events
from covey_workers.workfiles import PathRefusedError

if TYPE_CHECKING:
    from covey.session.session import Session

_TASK_FILES = ("task.md", "input.txt")


async def context_of(session: Session) -> tuple[str, str | None]:
    """The context of the launch task, and the session that `--resume` named."""
    found = session.log.recall("context", tuple[str, str | None])
    if found is None:
        request = session.request
        found = (
            await _resumed(session, request.resume)
            if request.resume
            else (request.context_id or new_id("ctx"), None)
        )
        session.log.put("context", found)
    return found


async def queue_task(session: Session, context_id: str) -> None:
    """Without a task, only an agent that tasks can reach is launched."""
    tasks, text = session.part(Tasks), session.request.task
    if session.log.recall("launched", bool):
        return
    if text is None:
        text = await asyncio.to_thread(_task_file, session.paths.workdir)
    hint = f"give --task, or put a task.md in the work folder {session.paths.workdir}"
    if text is None and not (tasks.reachable and tasks.acceptance != "none"):
        raise CoveyError("E-RUN-040", "the agent has no task", hint)
    if text is not None and not text.strip():
        raise CoveyError("E-RUN-040", "the task is blank", hint)
    session.log.put("launched", True)
    if text is not None:
        origin: Origin = "user" if session.parent is None and session.request.spawner is None else "peer"
        tasks.submit(
            Brief(text), context_id=context_id, source="task_md", origin=origin, trusted=trusted(session)
        )


def trusted(session: Session) -> bool:
    """A child's task is trusted as far as the task of the nearest agent above it."""
    if session.request.spawner is not None:
        return session.request.spawner.trusted
    above = session.parent
    if above is None:
        return True
    if above.kind != "agent" or above.node is not None:
        return trusted(above)
    task = above.part(Tasks).current
    return task is not None and task.trusted


def _task_file(workdir: Path) -> str | None:
    for name in _TASK_FILES:
        try:
            if (text := work_text(workdir, name)) is not None:
                return text
        except PathRefusedError as refusal:
            message = f"cannot read the task in {workdir / name}: {refusal.reason}"
            raise CoveyError("E-IO-003", message, "give it with --task") from refusal
    return None


async def _resumed(session: Session, name: str) -> tuple[str, str]:
    row = _earlier_session(session, name)
    context_id = await asyncio.to_thread(_last_context, Path(row.records_dir, "trace.jsonl"))
    store = store_of(session.host.home, session.manifest)
    if (
        session.manifest.context.record == "off"
        or context_id is None
        or not Record(store, context_id).path.exists()
    ):
        hint = "only an agent with `context.record: on` leaves one, and `context.retain` may have removed it"
        raise CoveyError("E-RUN-022", f"session {row.id} left no conversation in {store}", hint)
    return context_id, row.id


def _earlier_session(session: Session, name: str) -> Row:
    """`@N` counts the runs of this capsule that came before this one."""
    journal, own = session.host.journal, session.log.row
    if not (name.startswith("@") and name[1:].isdecimal() and 0 < len(name[1:].lstrip("0")) < 10):
        return journal.find(name)
    where = "parent IS NULL AND kind = 'agent' AND name = ? AND id != ? AND created_ms <= ?"
    rows = journal.rows(
        where, [own.name, own.id, own.created_ms, int(name[1:]) - 1], "number DESC LIMIT 1 OFFSET ?"
    )
    if not rows:
        raise CoveyError(
            "E-RUN-022", f"no earlier session of {own.name} matches '{name}'", "run without --resume"
        )
    return rows[0]


def _last_context(trace: Path) -> str | None:
    contexts = [event.get("context_id") for event in read_events(trace)]
    return next(filter(None, reversed(contexts)), None)
