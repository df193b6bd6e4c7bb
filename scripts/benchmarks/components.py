"""What a wasm tool costs: an idle worker, and a large payload."""

import psutil

from covey import Covey
from support import wat
from support.waiting import eventually

MIB = 1 << 20


def run(bench):
    bench.fresh_home()
    count = bench.size(200, 20)
    tools = {f"t{n}": wat.ECHO for n in range(count)}
    folder = bench.folder(wat.capsule(tools=tools | {"hold": wat.hold()}))
    with Covey(daemon=False) as covey:
        session = covey.submit(folder, plan=_each_then_hold(tools), workdir=folder / "work")
        eventually((folder / "work/started").exists)
        workers = {worker.name: psutil.Process(worker.pid) for worker in covey.workers()}
        shares = [workers[name].memory_full_info().pss for name in tools]
        bench.figure(f"memory of each of {count} component workers", sum(shares) / count / MIB, "MB PSS")
        covey.cancel(session.session_id)
        folder = bench.folder(wat.capsule(tools={"t0": wat.ECHO}))
        large = {"id": "p", "steps": [{"id": "a", "tool": "t0", "input": {"text": "x" * (10 * MIB)}}]}
        seconds = bench.seconds(lambda: covey.run_plan(large, folder))
        bench.figure("a plan that sends 10 MB through a tool and back", seconds * 1000, "ms")


def _each_then_hold(tools):
    steps = [{"id": name, "tool": name} for name in tools]
    return {"id": "p", "steps": [*steps, {"id": "hold", "tool": "hold", "depends_on": list(tools)}]}
