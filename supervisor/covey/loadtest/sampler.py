"""Memory and CPU of the supervisor and everything below it, read on a thread within a small CPU budget."""

import os
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

import psutil

from covey.loadtest.observed import Sample

_SHORTEST_PAUSE_SECS = 0.05
_DUTY_WHEN_BUSY, _DUTY_WHEN_IDLE = 0.01, 0.1
_IDLE_SHARE = 0.5
_BURST_WORKERS = 8
_EXACT = 6


class Sampler:
    """`apart` holds the pids of children that are no part of the test, such as the stub model."""

    def __init__(self, count_workers: Callable[[], int], apart: Collection[int] = ()) -> None:
        self._count_workers, self._apart = count_workers, apart
        self._me = psutil.Process()
        self._cores = os.sched_getaffinity(0)

    def sample_until(self, stop: threading.Event, samples: list[Sample]) -> None:
        """Add to `samples`, which has a first one. The busier the host, the longer the pauses.

        A pause is cut short when the workers have doubled, so that a short burst does not go unseen.
        """
        due, most = 0.0, 0
        while not stop.wait(_SHORTEST_PAUSE_SECS):
            if time.monotonic() >= due or self._count_workers() >= max(2 * most, most + _BURST_WORKERS):
                before = time.thread_time()
                samples.append(self.sample())
                duty = _DUTY_WHEN_IDLE if self._idle(*samples[-2:]) else _DUTY_WHEN_BUSY
                due, most = (
                    time.monotonic() + (time.thread_time() - before) / duty,
                    max(most, samples[-1].workers),
                )

    def sample(self) -> Sample:
        at, workers, own = time.monotonic(), self._count_workers(), time.process_time()
        cores = [times for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in self._cores]
        busy = sum(core.user + core.nice + core.system + core.irq + core.softirq for core in cores)
        cpu_secs, sizes = own, [(self._me.memory_info().rss, self._me)]
        for process in self._me.children(recursive=True):
            if process.pid not in self._apart:
                with suppress(psutil.Error):
                    cpu_secs += sum(process.cpu_times()[:4])  # with that of the children that it has reaped
                    sizes.append((process.memory_info().rss, process))
        memory = psutil.virtual_memory()
        return Sample(at, _proportional(sizes), workers, cpu_secs, own, busy, memory.available / memory.total)

    def _idle(self, old: Sample, new: Sample) -> bool:
        enough = _IDLE_SHARE * (new.at - old.at)
        host = (new.host_busy_secs - old.host_busy_secs) / len(self._cores)
        return host < enough and new.supervisor_cpu_secs - old.supervisor_cpu_secs < enough


def _proportional(sizes: Sequence[tuple[int, psutil.Process]]) -> int:
    """PSS, as workers share most of their pages. It is slow to read, so only that of the largest few
    processes and of an even selection of the others is read, and the rest are scaled from their RSS."""
    ordered = sorted(sizes, key=lambda size: -size[0])
    largest, rest = ordered[:_EXACT], ordered[_EXACT:]
    return sum(_scaled([size], [size]) for size in largest) + _scaled(rest, rest[:: len(rest) // _EXACT + 1])


def _scaled(sizes: Sequence[tuple[int, psutil.Process]], read: Sequence[tuple[int, psutil.Process]]) -> int:
    pss = rss = 0
    for resident, process in read:
        try:
            pss, rss = pss + process.memory_full_info().pss, rss + resident
        except psutil.AccessDenied:
            pss, rss = pss + resident, rss + resident
        except psutil.Error:
            continue
    return sum(resident for resident, _ in sizes) * pss // rss if rss else 0
