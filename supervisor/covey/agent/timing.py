"""Timing a model call or a tool call, for the trace and for a load test that is listening."""

from __future__ import annotations

from time import monotonic
from typing import TYPE_CHECKING

from covey.plan.probes import Probes, Timing

if TYPE_CHECKING:
    from covey.pool.worker import Worker
    from covey.session.session import Session


class Stopwatch:
    def __init__(self, session: Session, step: str, kind: str) -> None:
        self._session, self._step, self._kind = session, step, kind
        self._ready = self._started = monotonic()
        self._worker: Worker | None = None

    def start(self, worker: Worker | None) -> None:
        """The call has reached its worker."""
        self._started, self._worker = monotonic(), worker

    def stop(self, cause: str | None = None) -> int:
        """The milliseconds since it was made. `cause` is that of a failure."""
        now, worker = monotonic(), self._worker
        for listener in self._session.host.service(Probes).listeners:
            listener(
                Timing(
                    session_id=self._session.id,
                    step_id=self._step,
                    item=None,
                    kind=self._kind,
                    ok=cause is None,
                    cause=cause,
                    ready=self._ready,
                    started=self._started,
                    ended=now,
                    worker=None if worker is None else worker.id,
                    worker_born=None if worker is None else worker.born,
                    worker_ready=None if worker is None else worker.ready_at,
                )
            )
        return round((now - self._ready) * 1000)
