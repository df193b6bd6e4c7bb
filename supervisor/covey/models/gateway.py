"""The host's one gateway worker, as the supervisor uses it."""

from __future__ import annotations

import asyncio
import itertools
import secrets
import socket
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING

from covey.models.throttle import Throttle
from covey.pool.lane import outcome_of
from covey.pool.spec import WorkerSpec
from covey.pool.ticket import Ticket
from covey_workers.gateway.contract import Chunk, Forget, Infer, Listen, Lookup, Outcomes, Route, Upstream
from covey_workers.messages import Body, Fault, FaultError

if TYPE_CHECKING:
    from covey.models.credential import Credential
    from covey.pool.worker import Worker
    from covey.supervisor import Supervisor

_FORGET_AFTER_SECS = 0.25


class Gateway:
    """`host.service(Gateway)`. Its worker holds nothing that the supervisor cannot send again."""

    def __init__(self, host: Supervisor) -> None:
        self.throttles: defaultdict[str, Throttle] = defaultdict(Throttle)
        """By endpoint."""
        self.conversation_ids = itertools.count(1)
        self._loop = asyncio.get_running_loop()
        self._listeners: dict[Ticket, Callable[[Chunk], None]] = {}
        self._routes: dict[str, Credential] = {}
        self._port: socket.socket | None = None
        self._forgotten: list[int] = []
        spec = WorkerSpec(
            kind="gateway",
            entry="covey_workers.gateway.worker",
            setup=Body(),
            results=Outcomes,
            asks=Chunk | Lookup,
            on_ask=self._asked,
            on_start=self._started,
            multiplex=True,
            keep=True,
        )
        self._lane = host.pool.lane(host, spec)
        host.on_close.append(self._close)

    @property
    def restarts(self) -> int:
        return self._lane.restarts

    async def infer(self, infer: Infer, on_chunk: Callable[[Chunk], None] | None) -> Outcomes | Fault:
        """The pool does not repeat the call if the worker dies: the caller must charge for the lost one."""
        tickets = []

        def submit(done: Callable[[Outcomes], None]) -> Ticket:
            tickets.append(self._lane.submit(infer, done))
            if on_chunk is not None:
                self._listeners[tickets[0]] = on_chunk
            return tickets[0]

        try:
            outcome: Outcomes | Fault = await outcome_of(submit)
        finally:
            for ticket in tickets:
                self._listeners.pop(ticket, None)
        return outcome

    def forget(self, conversation: int) -> None:
        if not self._forgotten:
            self._loop.call_later(_FORGET_AFTER_SECS, self._send_forgotten)
        self._forgotten.append(conversation)

    def open_route(self, credential: Credential) -> Route:
        if self._port is None:
            # Bound but never listening: it keeps the port ours, and routes good, when the worker is replaced.
            self._port = socket.socket()
            self._port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            self._port.bind(("127.0.0.1", 0))
        prefix = f"/{secrets.token_hex(24)}"
        self._routes[prefix] = credential
        return Route(f"127.0.0.1:{self._port.getsockname()[1]}", prefix)

    def close_route(self, route: Route) -> None:
        del self._routes[route.prefix]

    async def listening(self) -> Fault | None:
        """Wait until routes are served."""
        outcome = self._port and await self._lane.call(Listen(self._port.getsockname()[1]), idempotent=True)
        return outcome if isinstance(outcome, Fault) else None

    def _started(self, worker: Worker) -> None:
        if self._port is not None:
            self._lane.submit(Listen(self._port.getsockname()[1]), lambda _: None)

    def _asked(self, worker: Worker, call_id: int, question: Chunk | Lookup) -> Upstream | None:
        if isinstance(question, Chunk):
            if (ticket := worker.pending.get(call_id)) in self._listeners:
                self._listeners[ticket](question)
            return None
        if (credential := self._routes.get(question.prefix)) is None:
            raise FaultError("denied", "no such route")
        credential.setback = question.setback
        return credential.upstream()

    def _send_forgotten(self) -> None:
        conversations, self._forgotten = self._forgotten, []
        self._lane.submit(Forget(conversations), lambda _: None)

    async def _close(self) -> None:
        await self._lane.close()
        if self._port is not None:
            self._port.close()
