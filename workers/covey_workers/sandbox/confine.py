"""Confines a worker that runs guest code."""

from covey_workers.link import Boot
from covey_workers.sandbox.contract import WorkerJail


def confine_worker(boot: Boot, jail: WorkerJail) -> None:
    """Call it once, with one thread, just before `boot.connect()`."""
