"""What can be asked of a supervisor from outside: the same verbs whether it is embedded or a daemon."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from covey.capsule.load import load_capsule, load_installed, with_dotenv
from covey.capsule.model import Capsule
from covey.errors import CoveyError
from covey.records.journal import Row
from covey.session.feed import Feed
from covey.session.model import Ending, Outcome, Request, Update

if TYPE_CHECKING:
    from covey.session.session import Session
    from covey.supervisor import Supervisor

_KEPT_FEEDS = 256


class Control:
    def __init__(self, host: Supervisor) -> None:
        self._host = host
        self._ended: dict[str, tuple[Feed, Ending | None]] = {}
        """Of the roots that ended last, for watchers that come late. With the ending, if it went unrecorded."""

    async def submit(self, request: Request, environ: dict[str, str], count: int = 1) -> list[Outcome]:
        """Queue `count` sessions. They are on disk when this returns."""
        host = self._host
        capsule, context = await asyncio.to_thread(self._load, request, environ)
        sessions = [self._follow(host.create(request, capsule, context)) for _ in range(count)]
        host.recorder.commit(durable=True)
        for session in sessions:
            if session.stopping is not None and session.stopping.error is not None:
                raise session.stopping.error.error()
        return [self._describe(session.log.row) for session in sessions]

    async def wait(self, session: str, timeout: float | None = None) -> Outcome:
        """The session once it has ended, or as it is after `timeout` seconds."""
        live = self._live(session)
        if live is None:
            return self._describe(self._host.journal.find(session))
        await asyncio.wait([live.ended], timeout=timeout)
        return self._describe(live.log.row, live.ended.result() if live.ended.done() else None)

    async def watch(self, session: str, cursor: int = 0, timeout: float = 0.1) -> Update:
        """As `wait`, with the progress and the lines that came after `cursor`."""
        outcome = await self.wait(session, timeout)
        live = self._host.sessions.get(outcome.session_id)
        feed = live.feed if live else self._ended.get(outcome.session_id, (Feed(), None))[0]
        return Update(outcome, feed.since(cursor), feed.cursor, feed.progress)

    async def cancel(self, session: str, force: bool = False) -> Outcome:
        """Have a session and its descendants wind down or, with `force`, kill them now."""
        live = self._live(session)
        if live is not None:
            (live.halt if force else live.cancel)()
        return await self.wait(session, 0)

    def _load(self, request: Request, environ: dict[str, str]) -> tuple[Capsule, Mapping[str, str]]:
        manifest, home = Path(request.manifest), self._host.home
        if request.capsule is None:
            capsule = load_capsule(manifest, home)
        elif request.capsule_version is None:
            raise CoveyError("E-REG-001", f"{request.capsule} needs a version", "add --capsule-version")
        else:
            capsule = load_installed(request.capsule, request.capsule_version, manifest.parent, home)
        return capsule, with_dotenv(capsule.folder, environ) if request.env_file else environ

    def _follow(self, session: Session) -> Session:
        def keep(ended: asyncio.Future[Ending]) -> None:
            ending = ended.result()
            self._ended[session.id] = (
                session.feed,
                None if ending.status == session.log.row.status else ending,
            )
            if len(self._ended) > _KEPT_FEEDS:
                del self._ended[next(iter(self._ended))]

        session.ended.add_done_callback(keep)
        return session

    def _live(self, name: str) -> Session | None:
        sessions = self._host.sessions
        return sessions.get(name) or sessions.get(self._host.journal.find(name).id)

    def _describe(self, row: Row, ending: Ending | None = None) -> Outcome:
        host = self._host
        outcome = Outcome(
            session_id=row.id,
            parent_id=row.parent,
            name=row.name,
            version=row.version,
            kind=row.kind,
            state="running" if host.owners.alive(row.owner) else "interrupted",
            workdir=row.workdir,
            records_dir=row.records_dir,
            created_ms=row.created_ms,
            pid=os.getpid() if row.owner == host.owners.me else None,
        )
        if (live := host.sessions.get(row.id)) is not None:
            outcome.state = "waiting" if live.state == "running" and not live.slot.held else live.state
            outcome.url, outcome.token_file = live.url, live.token_file
            return outcome
        ending = ending or self._ended.get(row.id, (None, None))[1]
        if ending is None and row.status is not None:
            ending = host.ending(row)
        if ending is not None:
            outcome.state, outcome.status, outcome.ended_ms = "ended", ending.status, row.ended_ms
            outcome.result, outcome.error, outcome.report = ending.result, ending.error, ending.report
        return outcome
