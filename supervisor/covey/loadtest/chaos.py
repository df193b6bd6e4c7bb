"""Killing workers on purpose."""

import asyncio
import random
from time import monotonic

from covey.loadtest.observed import Kill
from covey.pool.pool import Pool

_LOOK_AGAIN_SECS = 0.005


async def kill_workers(pool: Pool, rate: float, seed: int, kills: list[Kill]) -> None:
    """SIGKILL `rate` workers a second, until cancelled. The seed fixes the moments and the draws."""
    chance = random.Random(seed)
    struck: set[str] = set()
    due = monotonic()
    while True:
        due += chance.uniform(0.5, 1.5) / rate
        draw = chance.random()
        await asyncio.sleep(due - monotonic())
        while not (alive := [w for w in pool.workers.values() if w.state == "ready" and w.id not in struck]):
            await asyncio.sleep(_LOOK_AGAIN_SECS)
            due = monotonic()
        victim = alive[int(draw * len(alive))]
        # Not `victim.kill`, which takes its calls back first: the pool must find out as it would of a crash.
        pool.spawning.kill(victim.number)
        struck.add(victim.id)
        kills.append(Kill(monotonic(), victim.id))
