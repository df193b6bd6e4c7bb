import json
import os
import signal
from pathlib import Path

import pytest

from support import wat
from support.waiting import events, eventually

COUNTING = wat.tool(
    f"(if (i32.eqz (call $mkdir {wat.at('once')})) (then unreachable)) (call $data {wat.text('first')})",
    wat.FILES,
)
"""It traps if it is run twice."""
INVOKE_THEN_HOLD = wat.script(
    f"(call $invoke {wat.text('once')} {wat.text('{}')}) {wat.answer(wat.GOT)}"
    + wat.touch("started")
    + wat.wait_for("release"),
    wat.FILES,
    wat.CLOCK,
    wat.INVOKE,
)


def test_a_script_turns_its_task_into_a_result(covey, project):
    project(wat.capsule(script=wat.SCRIPT_ECHO))
    ready = covey.json("run", "--task", "héllo")
    for folder in ("workdir", "records_dir"):
        assert Path(ready[folder], "out/result.txt").read_text() == "héllo"


def test_without_a_task_the_work_folders_is_taken(supervisor, project):
    folder = project(wat.capsule(script=wat.SCRIPT_ECHO) | {"work/input.txt": "\ufefffrom a file"})
    assert supervisor.run(folder, workdir=folder / "work").result == "from a file"


def test_the_result_of_an_earlier_run_is_not_this_ones(supervisor, project):
    folder = project(wat.capsule(script=wat.SCRIPT_NOTHING) | {"work/out/result.txt": "stale"})
    outcome = supervisor.run(folder, workdir=folder / "work")
    assert (outcome.status, outcome.result) == ("ok", None)


@pytest.mark.parametrize(
    ("script", "said"),
    [(wat.SCRIPT_TRAP, "unreachable"), (wat.script("(loop (br 0))"), "timed out")],
    ids=len,
)
def test_a_trap_or_a_limit_ends_it_as_trapped(supervisor, project, script, said):
    outcome = supervisor.run(
        project(wat.capsule(script=script, capabilities={"limits": {"deadline_seconds": 1}}))
    )
    assert (outcome.status, outcome.error.code) == ("trapped", "E-RUN-001")
    assert said in outcome.error.message


def test_a_script_invokes_a_tool_and_the_call_is_traced(supervisor, project):
    folder = project(wat.capsule(script=wat.script_invoking("echo"), tools={"echo": wat.ECHO}))
    outcome = supervisor.run(folder, task='{"a": 1}')
    assert outcome.result == '{"a": 1}'
    (call,) = events(outcome, "tool_call")
    assert (call["tool_name"], call["status"], "output" in call) == ("echo", "ok", False)
    assert events(outcome, "session_end")[0]["total_tool_calls"] == 1


def test_a_script_invokes_a_command(supervisor, project):
    folder = project(
        wat.capsule(script=wat.script_invoking("echo"), capabilities={"shell": {"allow": ["echo"]}})
    )
    outcome = supervisor.run(folder, task='{"command": "hi"}')
    assert (outcome.result, events(outcome, "shell")[0]["exit_code"]) == ("hi\n", 0)


def test_an_undeclared_tool_is_an_error_value(supervisor, project):
    outcome = supervisor.run(project(wat.capsule(script=wat.script_invoking("rm"))), task="{}")
    assert outcome.result == "tool 'rm' is not declared in manifest allowlist"


def test_a_child_is_told_of_its_parent_and_a_root_is_not(supervisor, project):
    kid = {"name": "kid", "runtime": "capsule", "source": "kid", "local_source": True}
    folder = project(
        wat.capsule(artifacts=[kid], capabilities={"spawn": {"allow": ["kid"]}})
        | wat.capsule("kid", script=wat.script_env("MURMUR_SPAWNER"), folder="kid")
    )
    outcome = supervisor.run(
        folder, plan={"id": "p", "steps": [{"id": "a", "capsule": "kid", "input": "go"}]}
    )
    handle = json.loads(outcome.report.step("a").output)
    assert list(handle) == ["url", "session_id", "context_id", "delegation_id"]
    assert handle["session_id"] == outcome.session_id
    assert handle["delegation_id"] == events(outcome, "delegation_start")[0]["delegation_id"]
    assert supervisor.run(folder / "kid").result == ""


@pytest.mark.parametrize("idempotent", [False, True])
def test_after_its_workers_death_only_an_idempotent_script_goes_on(supervisor, project, idempotent):
    folder = project(wat.capsule(script=INVOKE_THEN_HOLD, tools={"once": COUNTING}, idempotent=idempotent))
    session = supervisor.submit(folder, workdir=folder / "work")
    eventually((folder / "work/started").exists)
    (folder / "work/started").unlink()
    os.kill(next(each.pid for each in supervisor.workers() if each.kind == "capsule"), signal.SIGKILL)
    if idempotent:
        eventually((folder / "work/started").exists)
        (folder / "work/release").touch()
    check_ending(supervisor.wait(session.session_id), idempotent)


@pytest.mark.parametrize("idempotent", [False, True])
def test_after_the_supervisors_death_only_an_idempotent_script_goes_on(
    covey, supervisor, project, idempotent
):
    folder = project(wat.capsule(script=INVOKE_THEN_HOLD, tools={"once": COUNTING}, idempotent=idempotent))
    with covey.start("run", "--json", "--workdir", "work") as first:
        session_id = json.loads(first.stdout.readline())["session_id"]
        eventually((folder / "work/started").exists)
        first.kill()
    (folder / "work/release").touch()
    supervisor.resume(session_id)
    check_ending(supervisor.wait(session_id), idempotent)


def check_ending(outcome, idempotent):
    assert len(events(outcome, "tool_call")) == 1
    if idempotent:
        assert (outcome.status, outcome.result) == ("ok", "first")
    else:
        assert (outcome.status, outcome.error.message.partition(":")[0]) == ("failed", "interrupted")
