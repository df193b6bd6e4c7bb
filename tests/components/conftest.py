import pytest

from covey.session.calls import Call
from support import wat
from support.waiting import eventually


@pytest.fixture
def run_tool(supervisor, project):
    """Runs one tool as a one-step plan in `project/work`, and returns the step."""

    def run(source, given=None, *, entry=None, step=None, environ=None, **manifest):
        folder = project(wat.capsule(tools={"probe": source}, entries={"probe": entry or {}}, **manifest))
        plan = {"id": "p", "steps": [{"id": "a", "tool": "probe", "input": given or {}, **(step or {})}]}
        options = {} if environ is None else {"environ": environ}
        return supervisor.run_plan(plan, folder, workdir=folder / "work", **options).step("a")

    return run


@pytest.fixture
def call_tool(supervisor, project):
    """Calls one tool through a live session's gate, and returns the whole `ToolResult` or `Fault`."""

    def call(source, data=None):
        folder = project(wat.capsule(tools={"probe": source, "hold": wat.hold()}))
        plan = {"id": "p", "steps": [{"id": "a", "tool": "hold"}]}
        session_id = supervisor.submit(folder, plan=plan, workdir=folder / "work").session_id
        eventually((folder / "work/started").exists)
        return supervisor.embedded.run(lambda host: host.sessions[session_id].gate.call(Call("probe", data)))

    return call
