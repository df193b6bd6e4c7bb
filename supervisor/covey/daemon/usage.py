"""Each worker's memory and CPU, for an operator who asks."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import psutil

from covey.daemon.views import WorkerInfo

if TYPE_CHECKING:
    from covey.supervisor import Supervisor


class Usage:
    def __init__(self, host: Supervisor) -> None:
        self._cpu: dict[str, tuple[float, float]] = {}

    async def fill_in(self, workers: list[WorkerInfo]) -> None:
        await asyncio.to_thread(self._sample, workers)

    def _sample(self, workers: list[WorkerInfo]) -> None:
        now, cpu = time.monotonic(), {}
        for worker in workers:
            if worker.pid is not None:
                with suppress(psutil.Error):
                    process = psutil.Process(worker.pid)
                    worker.memory_bytes = process.memory_info().rss
                    used = sum(process.cpu_times()[:4])
                    then, before = self._cpu.get(worker.worker_id, (now - worker.uptime_secs, 0))
                    worker.cpu_percent = round(100 * (used - before) / max(now - then, 0.1), 1)
                    cpu[worker.worker_id] = now, used
        self._cpu = cpu
