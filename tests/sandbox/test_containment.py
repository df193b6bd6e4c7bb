import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import hosts
from support.containment import CASES


@pytest.fixture(scope="module")
def results(mode, open_folder, plain_environ):
    command = hosts.on_host(
        mode, sys.executable, Path(__file__).with_name("containment_run.py"), open_folder(mode)
    )
    done = subprocess.run(command, env=plain_environ, cwd="/", capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_an_action_is_refused_until_it_is_granted(case, mode, results):
    (refusal, refusal_said, changed), (control, control_said, _) = results[case.name]
    instead = case.without_namespaces if mode[1] == "without" else None

    assert control == {None: "success", "denied": "failed"}.get(instead, instead), control_said
    assert refusal in ("failed", instead), refusal_said
    assert not changed
