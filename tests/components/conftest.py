import pytest

from support import wat


@pytest.fixture
def run_tool(supervisor, project):
    """Runs one tool as a one-step plan in `project/work`, and returns the step."""

    def run(source, given=None, *, entry=None, step=None, environ=None, **manifest):
        folder = project(wat.capsule(tools={"probe": source}, entries={"probe": entry or {}}, **manifest))
        plan = {"id": "p", "steps": [{"id": "a", "tool": "probe", "input": given or {}, **(step or {})}]}
        options = {} if environ is None else {"environ": environ}
        return supervisor.run_plan(plan, folder, workdir=folder / "work", **options).step("a")

    return run
