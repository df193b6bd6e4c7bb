"""The mixed sessions of the chaos test, and what must hold of each once it has ended."""

import json
from collections import Counter
from pathlib import Path

from covey.records.read import tree_traces
from covey.records.verify import verify_trace
from support import wat
from support.agents import delegate
from support.daemon import bash, lines, plan
from support.stub import Stub, call
from support.waiting import events
from support.wat_hook import wat_hook

KINDS = ("once", "chain", "family", "agent", "spender")
CEILING = 9000
_USAGE = {"input_tokens": 10, "output_tokens": 1000}
_TURNS = 4
_STEPS = 6
_PAUSE = "sleep 0.03"
# How a session may fail when its processes are killed again and again.
_EXCUSES = ("interrupted", "restarts", "worker died", "spawner died")


class Workload:
    def __init__(self, folder):
        self._folder = folder
        self.model = Stub(_answer, latency_ms=20)
        self._made = 0
        self._project = None

    def submit(self, covey, chance):
        """One session of any kind: its kind, and its acknowledgement."""
        if self._made % 25 == 0:
            self._project = self._new_project()
        kind, self._made = KINDS[self._made % len(KINDS)], self._made + 1
        name = f"{kind}-{self._made}."
        capsule = self._project / "spender" if kind == "spender" else self._project
        what = {"plan": _PLANS[kind](chance)} if kind in _PLANS else {"task": name}
        return kind, covey.submit(capsule, workdir=self._folder / "work" / name, **what)

    def check(self, kind, outcome, home):
        ran = lines(Path(outcome.workdir, "ran"))
        steps = outcome.report.steps if outcome.report else []
        for trace in tree_traces(Path(outcome.records_dir, "trace.jsonl")):
            assert (verdict := verify_trace(trace, home)).sealed, (trace, verdict)
        settled = Counter((event["step_id"], event.get("item")) for event in events(outcome, "plan_step"))
        assert max(settled.values(), default=1) == 1, f"a step was recorded twice: {settled}"
        if kind == "chain":
            assert ran == sorted(ran), f"a recorded step ran again: {ran}"
        else:
            assert len(ran) == len(set(ran)), f"a command ran twice: {ran}"
        if kind in ("once", "chain"):
            passed = {step.step_id for step in steps if step.status == "success" and step.step_id[0] == "s"}
            assert passed <= set(ran), f"a step passed without running: {ran}"
        problems = [step.error for step in steps if step.status == "failed"]
        if outcome.status not in ("ok", "spend_ceiling_reached") and not problems:
            problems = [outcome.error.message if outcome.error else str(outcome.result)]
        assert all(any(excuse in text for excuse in _EXCUSES) for text in problems), problems

    def check_model(self):
        """Each request counts as paid for, whether or not its answer arrived."""
        assert self.model.stats.invalid == 0, "a conversation had a tool call with no result"
        asked = (each.task for each in self.model.asked if "spender" in each.task)
        trees = Counter(task.partition("spender-")[2].partition(".")[0] for task in asked)
        assert max(trees.values(), default=0) * sum(_USAGE.values()) <= CEILING, trees

    def _new_project(self):
        """Its tool is one that was never compiled, so that there are build workers to kill."""
        folder = self._folder / f"project-{self._made}"
        children = [{"name": name, "runtime": "capsule", "source": name} for name in ("script", "helper")]
        grants = {"shell": {"allow": ["bash", "sleep"]}, "spawn": {"allow": ["script", "helper"]}}
        tools = {"nap": wat.sleep(0.03), "fresh": wat.constant(str(folder))}
        hook = {"name": "watch", "runtime": "hook", "source": "watch"}
        agent = self.model.manifest(artifacts=[*children, hook], capabilities=grants)
        spender = self.model.manifest(
            artifacts=[{"name": "agent", "runtime": "capsule", "source": "."}],
            capabilities={"spawn": {"allow": ["agent"]}},
            inference={"max_session_tokens": CEILING},
        )
        files = {
            **wat.capsule(tools=tools, entries={"nap": {"idempotent": True}}, **agent),
            **wat.capsule("script", script=wat.script_invoking("nap"), tools=tools, folder="script"),
            "watch/murmur.yaml": json.dumps({"name": "watch", "version": "1", "runtime": "hook"}),
            "watch/hook.wat": wat_hook(),
            "helper/murmur.yaml": json.dumps(self.model.manifest(name="helper")),
            "spender/murmur.yaml": json.dumps(spender),
        }
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        return folder


def _answer(asked):
    if "spender" in asked.task:
        return delegate("agent", asked.task, asked.task) | {"usage": _USAGE}
    if "agent" not in asked.task or asked.turn > _TURNS:
        return "Done."
    if asked.turn == 1:
        return delegate("helper", "help")
    return call("bash", command=f"echo {asked.turn} >> ran; {_PAUSE}")


def _once(chance):
    """Commands that must never run twice, as steps and as items."""
    before = [[f"s{chance.randrange(n)}"] if n else [] for n in range(_STEPS)]
    steps = [
        bash(f"s{n}", f"echo s{n} >> ran; {_PAUSE}", depends_on=before[n], on_error="continue")
        for n in range(_STEPS)
    ]
    items = {"id": "items", "shell": f"bash -c 'echo $0 >> ran; {_PAUSE}' $item", "for_each": list("abcdef")}
    return plan(*steps, items | {"max_parallel": 2, "on_error": "continue"})


def _chain(chance):
    """Each step may be run again, but not once the next has begun."""
    repeatable = chance.choice([{"idempotent": True}, {"retries": 50}])
    return plan(
        *(
            bash(f"s{n}", f"echo s{n} >> ran; {_PAUSE}", depends_on=[f"s{n - 1}"] if n else [], **repeatable)
            for n in range(_STEPS)
        )
    )


def _family(chance):
    return plan(
        {"id": "naps", "tool": "nap", "for_each": list(range(chance.randint(1, 8))), "max_parallel": 2},
        {"id": "fresh", "tool": "fresh", "retries": 50},
        {"id": "kids", "capsule": "script", "for_each": ["{}", "{}"], "input": "$item", "retries": 50},
        {"id": "helper", "capsule": "helper", "input": "help", "depends_on": ["naps"]},
    )


_PLANS = {"once": _once, "chain": _chain, "family": _family}
