"""Which conversation `--resume` goes on with, and what `context.retain` leaves of it."""

import os

from support.stub import call


def test_the_last_run_is_neither_a_refused_launch_nor_a_namesake_elsewhere(supervisor, project, stub):
    manifest = stub("{{task}}").manifest()
    folder = project({"a/murmur.yaml": manifest, "b/murmur.yaml": manifest})
    for name, task in (("a", "mine"), ("b", "theirs"), ("a", " ")):
        supervisor.run(folder / name, task=task)
    assert supervisor.run(folder / "a", task="go on", resume="@1").result == "mine"
    moved = (folder / "a").rename(folder / "moved")
    assert supervisor.run(moved, task="go on", resume="@1").result == "mine"


def test_an_empty_session_name_does_not_start_a_new_conversation(covey):
    assert "--resume" in covey("run", "--resume", "", "--task", "go on", code=2).stderr


def test_a_task_longer_than_max_messages_keeps_its_request_and_its_end(agent, stub):
    model = stub(call("session-status") | {"repeat": 3}, "done")
    agent(model)
    agent(model, driver="openai", context={"retain": {"max_messages": 5}}, options={"resume": "@1"})
    roles = [message.role for message in model.asked[4].messages]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]


def test_a_conversation_past_max_age_is_refused_rather_than_resumed_empty(agent, stub, home):
    model = stub()
    agent(model)
    os.utime(*home.root.glob("conversations/agent/*/conversation.jsonl"), (0, 0))
    outcome = agent(model, context={"retain": {"max_age": "1h"}}, options={"resume": "@1"})
    assert (outcome.status, outcome.error.code) == ("failed", "E-RUN-022")
