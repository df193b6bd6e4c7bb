"""Puts a shell worker, and so every command that it starts, in a jail."""

from covey_workers.link import Boot
from covey_workers.sandbox.contract import Jail
from covey_workers.sandbox.warden import Warden


class Cell:
    def __init__(self, boot: Boot, jail: Jail | None, logs: str) -> None:
        self.warden = Warden(logs)

    def lock(self) -> None:
        """Call it once the worker has connected."""
