"""Giving memory back once a burst of work is over."""

import asyncio
import gc

from covey.supervisor import Supervisor
from covey_workers.linux import libc

_EVERY_SECS = 1


async def tidy_when_idle(host: Supervisor) -> None:
    """Ended sessions are cycles, and an idle process allocates too little to start the collector by itself."""
    tidied_at = 0
    while True:
        await asyncio.sleep(_EVERY_SECS)
        if not host.sessions and (ended := host.tally.ended.total()) != tidied_at:
            tidied_at = ended
            gc.collect()
            host.journal.db.execute("PRAGMA shrink_memory")
            if hasattr(libc, "malloc_trim"):  # glibc's
                libc.malloc_trim(0)
