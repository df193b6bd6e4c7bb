"""Hooks that were not written in Python."""

import pytest

from covey import CoveyError
from support import wat
from support.waiting import events
from support.wat_hook import wat_hook_entry

PLAN = {"id": "plan", "steps": [{"id": "one", "tool": "echo"}]}
POLICY = {"binding": "on-tool-call", "commit_policy": "deny"}


def test_a_policy_hook_gates_the_calls_of_a_script(supervisor, project):
    guard = wat_hook_entry(project, "guard", {"on-tool-call": ("deny", "no tools")}, **POLICY)
    files = wat.capsule(script=wat.script_invoking("echo"), tools={"echo": wat.ECHO}, artifacts=[guard])
    outcome = supervisor.run(project(files), task="{}")
    assert [(event["target"], event["reason"]) for event in events(outcome, "call_denied")] == [
        ("echo", "no tools")
    ]


def test_a_policy_that_answers_with_another_arm_refuses(supervisor, project):
    guard = wat_hook_entry(project, "guard", {"on-tool-call": ("artifact", "{}")}, **POLICY)
    report = supervisor.run_plan(PLAN, project(wat.capsule(tools={"echo": wat.ECHO}, artifacts=[guard])))
    assert "not a decision" in report.steps[0].error


def test_a_hook_may_lack_the_task_events_but_no_other(supervisor, project):
    entry = wat_hook_entry(project, "partial", omit=["on-stage", "on-task-start", "on-task-end"])
    folder = project(wat.capsule(tools={"echo": wat.ECHO}, artifacts=[entry]))
    assert supervisor.run_plan(PLAN, folder).completed
    wat_hook_entry(project, "partial", omit=["on-shell"])
    with pytest.raises(CoveyError, match="does not export on-shell"):
        supervisor.run_plan(PLAN, folder)


def test_an_output_that_its_event_does_not_honour_is_dropped_and_traced(supervisor, project, stub):
    answers = {"on-session-start": ("reopen-task", "again"), "on-inference": ("artifact", "[]")}
    manifest = stub("done").manifest(artifacts=[wat_hook_entry(project, "odd", answers)])
    outcome = supervisor.run(project({"murmur.yaml": manifest}), task="go")
    assert outcome.result == "done"
    dropped = [(event["event"], event["arm"]) for event in events(outcome, "hook_dispatch_error")]
    assert dropped == [("on-session-start", "reopen-task"), ("on-inference", "artifact")]


def test_a_resumed_session_keeps_its_policy_and_says_that_the_state_is_fresh(supervisor, project):
    guard = wat_hook_entry(project, "guard", {"on-tool-call": ("deny", "no tools")}, **POLICY)
    report = supervisor.run_plan(PLAN, project(wat.capsule(tools={"echo": wat.ECHO}, artifacts=[guard])))
    supervisor.resume(report.session_id)
    assert "no tools" in supervisor.wait(report.session_id).report.steps[0].error
    assert len(events(report, "call_denied")) == 2
    assert [event["cause"] for event in events(report, "hook_restarted")] == ["its session was resumed"]
