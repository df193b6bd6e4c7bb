"""The actor that owns a host's sessions, and what they share: the pool, the journal and the slots."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from msgspec import msgpack

from covey.actors import LoopActor
from covey.capsule.model import Capsule
from covey.control import Control
from covey.errors import CoveyError
from covey.home import Home
from covey.ids import new_id, now_ms
from covey.pool.launch import Launch
from covey.pool.pool import Pool
from covey.records.journal import Journal, Row
from covey.records.owners import Owners
from covey.records.recorder import Recorder
from covey.records.seal import Sealer
from covey.records.trace import Trace
from covey.session.admission import Admission
from covey.session.model import Ending, Request
from covey.session.paths import records_root
from covey.session.session import Session
from covey.session.stages import kind_of
from covey.settings import Settings

T = TypeVar("T")

_FILES_PER_SESSION = 8

logger = logging.getLogger("covey")


class Supervisor(LoopActor):
    id = ""
    """As the owner of a lane: these workers belong to no session."""

    def __init__(self, home: Home, settings: Settings, launch: Launch) -> None:
        super().__init__()
        self.home, self.settings = home, settings
        home.folder()
        self.journal = Journal(home.journal)
        self.owners = Owners(home)
        self.recorder = Recorder(self.journal, lambda: self.pool.flush_soon())  # noqa: PLW0108
        self.pool: Pool = Pool(launch, settings.workers, settings.restart, self.recorder.commit)
        self.admission = Admission(min(settings.sessions.slots, self.pool.file_limit // _FILES_PER_SESSION))
        self.sessions: dict[str, Session] = {}
        self.control = Control(self)
        self.on_close: list[Callable[[], Awaitable[None]]] = []
        """Awaited last first, after the sessions have ended and while the pool still runs."""
        self._services: dict[Any, Any] = {}
        self._sealer: Sealer | None = None

    def service(self, make: Callable[[Supervisor], T]) -> T:
        """This host's one instance of `make`, made on first use."""
        if make not in self._services:
            self._services[make] = make(self)
        service: T = self._services[make]
        return service

    def create(
        self,
        request: Request,
        capsule: Capsule,
        environ: Mapping[str, str],
        parent: Session | None = None,
        key: str | None = None,
    ) -> Session:
        """Queue a new session. It is in the journal after the next commit."""
        limits = self.settings.sessions
        if len(self.sessions) >= self.admission.slots + limits.max_queued:
            hint = "wait for some to end, or raise sessions.max_queued"
            raise CoveyError("E-RUN-056", f"{limits.max_queued} sessions are queued already", hint)
        session_id = new_id("ses")
        workdirs = Path(request.workdir or capsule.folder / "workdir")
        records = records_root(self.home, workdirs) if parent is None else parent.paths.records.parent
        row = Row(
            number=None,
            id=session_id,
            parent=None if parent is None else parent.id,
            key=key,
            name=capsule.manifest.name,
            version=capsule.manifest.version,
            digest=capsule.digest,
            kind=kind_of(request, capsule),
            workdir=request.workdir or f"{workdirs}/{session_id}",
            records_dir=f"{records}/{session_id}",
            created_ms=now_ms(),
            owner=self.owners.me,
            request=msgpack.encode(request),
        )
        return self._start(row, request, capsule, environ, parent)

    def revive(
        self, row: Row, capsule: Capsule, environ: Mapping[str, str], parent: Session | None = None
    ) -> Session:
        """Carry on with a session from the journal."""
        row.owner = self.owners.me
        return self._start(row, msgpack.decode(row.request, type=Request), capsule, environ, parent)

    def ending(self, row: Row) -> Ending:
        """Of a session that has ended."""
        return msgpack.decode(self.journal.ending(row) or b"", type=Ending)

    def seal(self, trace: Trace, session_id: str) -> None:
        self._sealer = self._sealer or Sealer(self.home)
        self._sealer.seal(trace.path, session_id, trace.lines, trace.head)

    def forget(self, session: Session) -> None:
        del self.sessions[session.id]

    def fail(self, error: BaseException) -> None:
        logger.error("a worker that serves the whole host met a fault in Covey", exc_info=error)

    async def close(self) -> None:
        """Cancel what still runs, and end every process."""
        while self.sessions:
            for session in self.sessions.values():
                session.cancel()
            await asyncio.wait([session.ended for session in self.sessions.values()])
        for close in reversed(self.on_close):
            await close()
        await self.pool.close()
        self.recorder.commit()
        self.journal.close()
        self.owners.close()
        self.stop_now()

    def _start(
        self, row: Row, request: Request, capsule: Capsule, environ: Mapping[str, str], parent: Session | None
    ) -> Session:
        session = self.sessions[row.id] = Session(self, row, request, capsule, environ, parent)
        return session.started()
