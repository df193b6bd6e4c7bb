"""Ray's no-op tasks: `ray_tasks.py WIDE CHAIN`. Its start-up is reported apart, and not counted in the rates."""

import json
import statistics
import sys
import time

import ray


@ray.remote
def nothing(_=None):
    return None


def rate(count, work):
    rates = []
    for _ in range(3):
        began = time.perf_counter()
        work(count)
        rates.append(count / (time.perf_counter() - began))
    return statistics.median(rates)


def wide(count):
    ray.get([nothing.remote() for _ in range(count)])


def chain(count):
    last = None
    for _ in range(count):
        last = nothing.remote(last)
    ray.get(last)


began = time.perf_counter()
ray.init(include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1")
init_secs = time.perf_counter() - began
wide(200)
figures = {
    "init_secs": init_secs,
    "wide": rate(int(sys.argv[1]), wide),
    "chain": rate(int(sys.argv[2]), chain),
}
ray.shutdown()
print(json.dumps(figures))
