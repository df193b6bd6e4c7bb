"""The spare that waits to become the next worker of its kind."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from support import wat
from support.waiting import eventually, gone, running

HOLD = {"id": "p", "steps": [{"id": "hold", "tool": "hold", "idempotent": True}]}


@pytest.fixture
def held(supervisor, project):
    """A session whose one call waits, with that call's worker and the spare beside it."""
    session = supervisor.submit(project(wat.capsule(tools={"hold": wat.hold()})), plan=HOLD)
    eventually(Path(session.workdir, "started").exists)
    worker = psutil.Process(_worker_pid(supervisor))
    (spare,) = eventually(lambda: running("covey-spare", worker.ppid()))
    return session, worker, spare


def _worker_pid(supervisor):
    return next((each.pid for each in supervisor.workers() if each.name == "hold"), None)


def _finish(supervisor, session):
    Path(session.workdir, "release").touch()
    return supervisor.wait(session.session_id).status


def test_a_spare_replaces_a_killed_worker_and_is_confined_like_it(supervisor, held):
    session, worker, spare = held
    started = Path(session.workdir, "started")
    started.unlink()
    worker.kill()
    eventually(started.exists)
    assert (_worker_pid(supervisor), spare.name()) == (spare.pid, "covey-component")
    assert "Seccomp:\t2" in Path(f"/proc/{spare.pid}/status").read_text()
    assert not _private_files(spare.pid) & _private_files(spare.ppid())
    assert _finish(supervisor, session) == "ok"


def _private_files(pid):
    files = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            files.add(os.readlink(link))
    return {file for file in files if file.startswith(("socket:", "pipe:"))}


def test_a_spare_has_one_thread_as_confining_it_needs(held):
    spare = held[2]
    eventually(lambda: spare.status() == psutil.STATUS_SLEEPING)
    assert spare.num_threads() == 1


def test_a_killed_spare_is_done_without(supervisor, held):
    session, worker, spare = held
    os.kill(spare.pid, signal.SIGKILL)
    worker.kill()
    eventually(lambda: _worker_pid(supervisor) not in (None, worker.pid, spare.pid))
    assert _finish(supervisor, session) == "ok"


def test_a_spare_ends_with_its_supervisor(supervisor, held):
    supervisor.close()
    assert gone(held[2])
