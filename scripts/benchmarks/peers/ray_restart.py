"""Median milliseconds from the SIGKILL of a Ray actor to the answer of its replacement."""

import os
import signal
import statistics
import sys
import time

import ray


@ray.remote(max_restarts=-1, max_task_retries=-1)
class Worker:
    def pid(self):
        return os.getpid()


ray.init(include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1")
worker = Worker.remote()
times, pid = [], ray.get(worker.pid.remote())
for _ in range(int(sys.argv[1])):
    time.sleep(1.3)
    began = time.perf_counter()
    os.kill(pid, signal.SIGKILL)
    pid = ray.get(worker.pid.remote())
    times.append(1000 * (time.perf_counter() - began))
ray.shutdown()
print(statistics.median(times))
