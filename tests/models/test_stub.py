"""The stub, as the providers' own clients see it."""

import json
import os
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module as sdk  # each takes seconds, so only the test that needs it pays

import pytest

from covey.stub.running import StubProcess
from covey.stub.script import Script, Turn
from support.stub import call

LONG = "Grüße " * 30
RICH = {
    "text": LONG,
    "thinking": "hmm",
    "tool_calls": [{"name": "bash", "input": {"command": LONG}}, {"name": "ls"}],
    "usage": {"input_tokens": 7, "output_tokens": 5, "cached_tokens": 3},
}
HELLO = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "hello"}]}


def claude(model):
    return sdk("anthropic").Anthropic(
        base_url=model.url, api_key="k", max_retries=0, _strict_response_validation=True
    )


def gpt(model):
    return sdk("openai").OpenAI(
        base_url=f"{model.url}/v1", api_key="k", max_retries=0, _strict_response_validation=True
    )


def post(url, body=HELLO):
    request = urllib.request.Request(f"{url}/v1/chat/completions", json.dumps(body).encode())
    try:
        with urllib.request.urlopen(request) as response:
            return json.load(response)["choices"][0]["message"]["content"]
    except urllib.error.HTTPError as error:
        with error:
            return error.code


def test_the_anthropic_client_reads_whole_and_streamed_replies(stub):
    with claude(stub(RICH)) as client, client.messages.stream(**HELLO) as stream:
        replies = [client.messages.create(**HELLO), stream.get_final_message()]
    for reply in replies:
        thinking, text, first, second = reply.content
        assert (thinking.thinking, text.text, reply.stop_reason) == ("hmm", LONG, "tool_use")
        assert (first.name, first.input, second.input) == ("bash", {"command": LONG}, {})
        usage = reply.usage
        assert (usage.input_tokens, usage.output_tokens, usage.cache_read_input_tokens) == (7, 5, 3)


def test_the_openai_client_reads_whole_and_streamed_replies(stub):
    with gpt(stub(RICH)) as client:
        with client.chat.completions.stream(**HELLO, stream_options={"include_usage": True}) as stream:
            replies = [stream.get_final_completion()]
        replies.append(client.chat.completions.create(**HELLO))
    for reply in replies:
        (choice,) = reply.choices
        assert (choice.message.content, choice.finish_reason) == (LONG, "tool_calls")
        arguments = [json.loads(each.function.arguments) for each in choice.message.tool_calls]
        assert arguments == [{"command": LONG}, {}]
        assert (reply.usage.prompt_tokens, reply.usage.prompt_tokens_details.cached_tokens) == (10, 3)


def test_the_clients_raise_their_own_errors_for_faults(stub):
    faults = [{"status": 429, "retry_after_secs": 2}, {"kind": "overloaded"}]
    with claude(stub(faults=faults)) as client:
        with pytest.raises(sdk("anthropic").RateLimitError) as refused:
            client.messages.create(**HELLO)
        assert refused.value.response.headers["retry-after"] == "2"
        with pytest.raises(sdk("anthropic").APIStatusError, match="overloaded_error"):
            list(client.messages.create(**HELLO, stream=True))
    with gpt(stub(api_key="other")) as client, pytest.raises(sdk("openai").AuthenticationError):
        client.chat.completions.create(**HELLO)


def test_a_call_with_no_result_and_a_result_with_no_call_are_refused(stub):
    model = stub(call("ls"), "saw {{last}} for {{task}}")
    with claude(model) as client:
        said = client.messages.create(**HELLO).content[0]
        history = [*HELLO["messages"], {"role": "assistant", "content": [said]}]

        def answer(content):
            return client.messages.create(
                **HELLO | {"messages": [*history, {"role": "user", "content": content}]}
            )

        result = {"type": "tool_result", "tool_use_id": said.id, "content": "a.txt"}
        assert answer([result]).content[0].text == "saw a.txt for hello"
        for wrong in ("go on", [result, result], [{"type": "text", "text": "first"}, result]):
            with pytest.raises(sdk("anthropic").BadRequestError):
                answer(wrong)
    asked = {"role": "assistant", "tool_calls": [{"id": "a"}]}
    assert post(model.url, HELLO | {"messages": [asked, *HELLO["messages"]]}) == 400
    assert post(model.url, HELLO | {"messages": [{"role": "tool", "tool_call_id": "a"}]}) == 400


def test_turns_are_chosen_from_the_conversation_alone(stub):
    model = stub(
        {"text": "a{{turn}}", "repeat": 2}, "z", cases=[{"when": "child", "turns": [{"text": "kid"}]}]
    )
    exchange = [{"role": "assistant", "content": "x"}, {"role": "user", "content": "y"}]
    answers = [post(model.url, HELLO | {"messages": HELLO["messages"] + exchange * n}) for n in (3, 0, 1, 2)]
    assert answers == ["z", "a0", "a1", "z"]
    assert post(model.url, HELLO | {"messages": [{"role": "user", "content": "be a child"}]}) == "kid"


def test_holds_barriers_and_limits(stub):
    model = stub({"text": "late", "hold": True, "barrier": 2}, max_concurrent=2)
    with ThreadPoolExecutor() as pool:
        held = [pool.submit(post, model.url) for _ in range(2)]
        model.wait_held(2)
        assert post(model.url) == 429
        model.release()
        assert [each.result() for each in held] == ["late", "late"]
    slow = stub(requests_per_second=0.001, latency_ms=30)
    began = time.monotonic()
    assert [post(slow.url), post(slow.url)] == ["Done.", 429]
    assert time.monotonic() - began >= 0.03


def test_the_command_serves_a_script_from_another_process():
    with StubProcess(Script((Turn("hi"),))) as model:
        assert post(model.url) == "hi"
        assert model.stats()["answered"] == 1


def test_the_command_takes_a_closed_stdin_for_one_that_has_ended(covey):
    assert covey.json("stub-model", "--port", 0, "--until-eof", preexec_fn=lambda: os.close(0))["port"]


def test_the_command_names_a_misspelt_key(covey, project):
    project({"script.yaml": "turns:\n  - txt: hi\n"})
    assert "did you mean 'text'" in covey("stub-model", "script.yaml", code=1).stderr
