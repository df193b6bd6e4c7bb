"""Running a plan in a project that has a tool, a program or a child for each need."""

import os
import signal

import pytest

from support import wat

TOOLS = {"echo": wat.ECHO, "fail": wat.fail("it broke")}


def plan(*steps, **keys):
    """Steps with no id are called a, b, c and so on."""
    return {"id": "p", "steps": [{"id": chr(97 + at), **step} for at, step in enumerate(steps)], **keys}


def bash(script, **keys):
    return {"shell": f"bash -c '{script}'", **keys}


def statuses(report):
    return {step.step_id: step.status for step in report.steps}


def kill_workers(supervisor, kind):
    for worker in supervisor.workers():
        if worker.kind == kind:
            os.kill(worker.pid, signal.SIGKILL)


class Runner:
    def __init__(self, supervisor, project):
        self.supervisor, self._project = supervisor, project
        self.folder = project()
        self.work = self.folder / "work"
        self.work.mkdir()

    def grant(self, tools=None, children=None, **manifest):
        """Write the manifest. Besides `tools` it has echo, fail and a few programs."""
        grants = {"shell": {"allow": ["bash", "sleep", "printf", "cat"]}, **manifest.pop("capabilities", {})}
        for name, script in (children or {}).items():
            self._project(wat.capsule(name, script=script, folder=name))
            manifest.setdefault("artifacts", []).append({"name": name, "runtime": "capsule", "source": name})
            grants.setdefault("spawn", {"allow": list(children)})
        self._project(wat.capsule(tools=TOOLS | (tools or {}), capabilities=grants, **manifest))
        return self

    def submit(self, *steps, **keys):
        if not (self.folder / "murmur.yaml").exists():
            self.grant()
        return self.supervisor.submit(self.folder, plan=plan(*steps, **keys), workdir=self.work).session_id

    def report(self, session):
        outcome = self.supervisor.wait(session)
        assert outcome.report is not None, outcome.error
        return outcome.report

    def __call__(self, *steps, **keys):
        return self.report(self.submit(*steps, **keys))


@pytest.fixture
def run(supervisor, project):
    return Runner(supervisor, project)
