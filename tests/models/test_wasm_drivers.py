"""Drivers, tools and hooks that reach a provider through the credential gateway."""

import json
import os
import signal
import threading

import pytest

from support import wat, wat_http
from support.stub import agent_manifest
from support.waiting import events, eventually

KEY = "sk-test-0123456789abcdef"
AUTH = {"header": "Authorization", "value": "Bearer {key}"}
CALL = {"type": "tool_call", "id": "a", "name": "session-status", "input": {}, "novel": 1}
DONE = {"stop_reason": "end_turn", "content": [{"type": "text", "text": "done"}]}
PLAN = {"id": "p", "steps": [{"id": "a", "tool": "mine", "input": {"q": 1}}]}


def artifact(runtime, source, url, **described):
    """Its files and its entry."""
    own = {"name": "mine", "version": "1", "runtime": runtime, "upstream_auth": AUTH, **described}
    gateway = {"endpoint": f"{url}/v1/", "api_key": "${SECRET}"}
    entry = {"name": "mine", "runtime": runtime, "source": "mine", "local_source": True, "gateway": gateway}
    return {"mine/murmur.yaml": own, f"mine/{runtime}.wat": source}, entry


@pytest.fixture
def submit(supervisor, project):
    """An agent whose driver posts the driver JSON as it is, so the provider sees what the driver saw."""

    def submit(provider):
        limits = {"stub": {"max_output_tokens": 77, "context_window": 100_000}}
        files, entry = artifact("driver", wat_http.RELAY, provider.url, models=limits)
        manifest = agent_manifest("", inference={"driver": {"artifact": "mine"}}) | {"artifacts": [entry]}
        del manifest["inference"]["max_tokens"]
        folder = project({"murmur.yaml": manifest, **files})
        return supervisor.submit(folder, task="go", environ={"SECRET": KEY}).session_id

    return submit


def test_the_request_and_its_continuation_are_murmur_s(server, submit, supervisor):
    answers = iter(
        [
            (200, {"continuation_id": "c1"}, {"stop_reason": "tool_call", "content": [CALL]}),
            (400, {"transient": "true"}, {"stop_reason": "error", "error": "try again"}),
            (200, {}, {"stop_reason": "tool_call", "content": [CALL | {"id": "b"}]}),
            (200, {}, DONE),
        ]
    )
    provider = server(lambda _: next(answers))
    assert supervisor.wait(submit(provider)).result == "done"
    for request in provider.requests:
        assert (request.path, request.headers.get_all("authorization")) == (wat_http.PATH, [f"Bearer {KEY}"])
    first, second, *_ = bodies = [json.loads(request.body) for request in provider.requests]
    assert (first["max_tokens"], first["params"], first["prompt_cache_key"][:16]) == (
        77,
        {},
        "agent:1.0.0:ctx_",
    )
    assert first["messages"] == [{"role": "user", "content": [{"type": "text", "text": "go"}]}]
    sent = [(body.get("continuation_id"), len(body["messages"])) for body in bodies]
    assert sent == [(None, 1), ("c1", 2), ("c1", 2), (None, 5)]
    said, result = second["messages"]
    assert (said["content"], result["tool_call_id"], result["is_error"]) == ([CALL], "a", False)


def test_a_driver_s_call_outlasts_a_429_a_cut_and_a_killed_gateway(server, submit, supervisor):
    killed = threading.Event()
    faults = [(429, {"retry-after-ms": 10}, {}), (200, {"content-length": 999}, b'{"stop_reason":')]
    provider = server(lambda _: faults.pop(0) if faults else killed.wait() and (200, {}, DONE))
    session = submit(provider)
    eventually(lambda: len(provider.requests) == 3 or supervisor.wait(session, 0).status)
    os.kill(next(each.pid for each in supervisor.workers() if each.kind == "gateway"), signal.SIGKILL)
    killed.set()
    outcome = supervisor.wait(session)
    assert outcome.result == "done"
    retries = [(each["reason"], each.get("retry_after_ms")) for each in events(outcome, "inference_retry")]
    assert retries == [("status", 10), ("connection", None), ("driver", None)]


def test_a_rejected_key_is_final(server, submit, supervisor):
    provider = server(lambda _: (401, {"transient": "true"}, {}))
    assert (supervisor.wait(submit(provider)).error.code, len(provider.requests)) == ("E-RUN-027", 1)


def test_a_tool_gets_a_new_key_used_but_never_sees_it_or_follows_a_redirect(
    server, supervisor, project, home
):
    home.murmur.mkdir(exist_ok=True)

    def answer(request):
        (home.murmur / "config.yaml").write_text(f"credentials: {{SECRET: {KEY}}}")
        if request.headers["authorization"] == "Bearer old":
            return 401, {}, {}
        return 302, {"location": "/elsewhere"}, f"moved, {request.headers['authorization']}".encode()

    provider = server(answer)
    files, entry = artifact("tool", wat_http.RELAY, provider.url)
    report = supervisor.run_plan(
        PLAN, project(wat.capsule(artifacts=[entry]) | files), environ={"SECRET": "old"}
    )
    assert report.step("a").error == "moved, Bearer [redacted]"
    assert [(each.path, each.body) for each in provider.requests] == [(wat_http.PATH, b'{"q":1}')] * 2


def test_a_tool_with_no_gateway_of_its_own_is_refused(server, supervisor, project):
    provider = server(lambda _: (200, {}, {}))
    files, entry = artifact("tool", wat_http.RELAY, provider.url)
    folder = project(wat.capsule(tools={"other": wat_http.RELAY}, artifacts=[entry]) | files)
    plan = {"id": "p", "steps": [{"id": "a", "tool": "other"}]}
    assert supervisor.run_plan(plan, folder, environ={"SECRET": KEY}).step("a").error == "denied"
    assert provider.requests == []


def test_a_hook_has_a_gateway_too(server, stub, supervisor, project):
    provider = server(lambda _: (200, {}, {}))
    files, entry = artifact("hook", wat_http.hook(), provider.url, binding="on-session-start")
    folder = project({"murmur.yaml": stub().manifest(artifacts=[entry]), **files})
    assert supervisor.run(folder, task="go", environ={"SECRET": KEY}).status == "ok"
    (request,) = provider.requests
    assert (request.body, request.headers["authorization"]) == (b"http://127.0.0.1:9/v1", f"Bearer {KEY}")
