"""The confinement of workers that run guest code."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from covey_workers.sandbox.contract import WorkerJail

if TYPE_CHECKING:
    from covey.session.session import Session


def worker_jail(
    session: Session | None,
    reads: Iterable[str | Path] = (),
    writes: Iterable[str | Path] = (),
    network: bool = False,
) -> WorkerJail:
    """For `confine_worker`. The paths must exist by the time that the worker starts."""
    readable, writable = tuple(map(os.path.realpath, reads)), tuple(map(os.path.realpath, writes))
    return WorkerJail(readable=readable, writable=writable, network=network)
