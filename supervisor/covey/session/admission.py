"""Which sessions may run. A slot is held only by work that runs, and roots take turns at the free ones."""

import asyncio
from collections import deque


class Admission:
    def __init__(self, slots: int) -> None:
        self.slots = slots
        self.held = 0
        self.queued = 0
        self._lines: dict[str, deque[asyncio.Future[None]]] = {}  # by root; the first is served next

    async def take(self, root: str, urgent: bool) -> None:
        """Wait for a slot. An `urgent` caller, one that has begun, goes first within its own tree."""
        if self.held < self.slots and not self._lines:
            self.held += 1
            return
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        line = self._lines.setdefault(root, deque())
        (line.appendleft if urgent else line.append)(turn)
        self.queued += 1
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.give_back()
            raise
        finally:
            self.queued -= 1

    def give_back(self) -> None:
        self.held -= 1
        while self._lines and self.held < self.slots:
            root = next(iter(self._lines))
            line = self._lines.pop(root)
            turn = line.popleft()
            if line:
                self._lines[root] = line
            if not turn.cancelled():
                self.held += 1
                turn.set_result(None)


class Slot:
    """One session's hold on the host."""

    def __init__(self, admission: Admission, root: str) -> None:
        self.held = False
        self._admission, self._root = admission, root
        self._had = False

    async def take(self) -> None:
        if not self.held:
            await self._admission.take(self._root, urgent=self._had)
            if self.held:
                self._admission.give_back()  # another of the session's tasks got one meanwhile
            self.held = self._had = True

    def release(self) -> None:
        """Call it before waiting only on children, and `take` before doing anything else."""
        if self.held:
            self.held = False
            self._admission.give_back()
