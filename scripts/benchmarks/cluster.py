"""What a child costs on three Ray nodes that share this machine, beside the same child on one host."""

import json
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

from benchmarks import harness
from covey import Covey
from covey.stub.running import StubProcess
from covey.stub.script import Script
from support import wat
from support.cluster import Nodes, write
from support.stub import agent_manifest

COSTS = {"wall": "time", "all": "CPU of all processes", "root": "CPU of the root's supervisor"}


def run(bench):
    if find_spec("ray") is None:
        print("  Ray is not installed")
        return
    command = [sys.executable, "-m", "benchmarks.cluster", str(bench.size(300, 12)), str(bench.size(3, 1))]
    seen = json.loads(harness.run(harness.offline(command)).splitlines()[-1])
    for cost, name in COSTS.items():
        alone, spread = seen["alone"][cost], seen["spread"][cost]
        bench.figure(f"{name} per agent child, on one host", alone, "ms")
        bench.figure(f"{name} per agent child, on three nodes", spread, "ms")
        if cost != "root":
            bench.figure(f"added {name} per child", spread - alone, "ms")
    bench.figure("joining the cluster, with a first child on each node", seen["join_secs"], "s")


def clocks():
    used = 0.0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            used += sum(process.cpu_times()[:4])  # with that of the children that it has reaped
    return {"wall": time.perf_counter(), "all": used, "root": time.process_time()}


def fan_out(covey, folder, count, **options):
    """Each cost, in milliseconds per child."""
    step = {
        "id": "all",
        "capsule": "kid",
        "for_each": ["Answer."] * count,
        "input": "$item",
        "max_parallel": 96,
    }
    before = clocks()
    report = covey.run_plan({"id": "fan", "steps": [step]}, folder, **options)
    assert report.completed, report.steps[0].error
    return {cost: 1000 * (now - before[cost]) / count for cost, now in clocks().items()}


def median_of(repeats, *arguments, **options):
    runs = [fan_out(*arguments, **options) for _ in range(repeats)]
    return {cost: statistics.median(each[cost] for each in runs) for cost in runs[0]}


def measure(count, repeats):
    with tempfile.TemporaryDirectory() as scratch, StubProcess(Script()) as stub:
        entry = {"name": "kid", "runtime": "capsule", "source": "kid"}
        parent = wat.capsule(artifacts=[entry], capabilities={"spawn": {"allow": ["kid"]}})
        folder = write(Path(scratch), parent | wat.capsule(**agent_manifest(stub.url), folder="kid"))
        with Covey(daemon=False) as covey:
            fan_out(covey, folder, 3)
            alone = median_of(repeats, covey, folder, count)
        with Nodes() as nodes, Covey(daemon=False) as covey:
            join_secs = 3 * fan_out(covey, folder, 3, cluster=nodes.address)["wall"] / 1000
            spread = median_of(repeats, covey, folder, count, cluster=nodes.address)
    return {"alone": alone, "spread": spread, "join_secs": join_secs}


if __name__ == "__main__":
    print(json.dumps(measure(*map(int, sys.argv[1:]))))
