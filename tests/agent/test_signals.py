import signal
import time

import pytest

from covey.cli.progress import _ECHO_SECS, caught_signals
from support.hooks import puppet
from support.waiting import events, eventually


def test_a_signal_sent_to_the_process_and_then_to_its_group_is_one_interrupt(monkeypatch):
    monkeypatch.setattr("covey.cli.progress._ECHO_SECS", 600)
    with caught_signals() as caught:
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
    assert caught == [signal.SIGTERM]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 143), (signal.SIGINT, 1)])
def test_a_second_signal_kills_a_run_whose_end_hook_hangs(covey, project, stub, home, number, code):
    model = stub({"hold": True, "text": "never"})
    project({"murmur.yaml": model.manifest(artifacts=[puppet(project, on_session_end="time.sleep(600)")])})
    run = covey.start("run", "--task", "Go")
    model.wait_held()
    (trace,) = home.root.rglob("trace.jsonl")
    run.send_signal(number)
    eventually(lambda: events(trace.parent, "task_end"))
    time.sleep(_ECHO_SECS)  # or it would count as the same signal
    run.send_signal(number)
    assert run.communicate()[0].endswith("status:  canceled\n")
    assert run.returncode == code
