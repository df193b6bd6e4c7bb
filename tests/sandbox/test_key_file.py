"""A `.env` in the work folder that holds a gateway's key."""

import subprocess
import sys
from pathlib import Path

import pytest

from support import hosts, wat
from support.plans import bash, plan

COVEY = Path(sys.executable).with_name("covey")
DRIVER = {
    "name": "covey/openai",
    "runtime": "driver",
    "gateway": {"endpoint": "http://127.0.0.1:9", "api_key": "${MINE}"},
}


@pytest.fixture
def parent(project):
    """It has no gateway itself: the key is its child's."""
    kid = {"name": "kid", "runtime": "capsule", "source": "kid"}
    grants = {"shell": {"allow": ["bash"]}, "spawn": {"allow": ["kid"]}}
    project(wat.capsule("kid", artifacts=[DRIVER], script=wat.SCRIPT_ECHO, folder="kid"))
    project(wat.capsule(tools={"read": wat.read(".env")}, artifacts=[kid], capabilities=grants))
    return project({"plan.json": plan({"tool": "read"}, bash("printf %s $(< .env)"))})


@pytest.mark.skipif("hosts.unavailable(('root', 'with'))")
@pytest.mark.parametrize(("text", "seen"), [("MINE=dummy", ""), ("OTHER=1", "OTHER=1")])
def test_it_is_empty_to_tools_and_commands_only_if_it_sets_a_key(supervisor, parent, text, seen):
    (parent / ".env").write_text(text)
    report = supervisor.run_plan(parent / "plan.json", parent, workdir=parent)
    assert [step.output for step in report.steps] == [seen, seen]
    assert (parent / ".env").read_text() == text


@pytest.mark.skipif("hosts.unavailable(('root', 'without'))")
def test_a_host_that_cannot_hide_it_refuses_the_launch(home, parent):
    (parent / ".env").write_text("MINE=dummy")
    command = hosts.on_host(("root", "without"), COVEY, "plan", "run", "plan.json", "--workdir", ".")
    done = subprocess.run(command, cwd=parent, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "move the key to the environment" in done.stderr
