"""Runs every containment case in one supervisor, in the folder given, and prints what happened as JSON."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from covey import Covey
from covey.sandbox.programs import loader_of
from covey.settings import HostPath, SandboxSettings, SessionSettings, Settings
from support.containment import CASES, PROGRAMS


def greeter():
    server = socket.create_server(("127.0.0.1", 0))

    def serve():
        while True:
            with server.accept()[0] as client:
                client.sendall(b"hello\n")

    threading.Thread(target=serve, daemon=True).start()
    return server.getsockname()[1]


def furnish(folder):
    (folder / "sub").mkdir(parents=True)
    for name in ("file", "sub/file"):
        (folder / name).write_text("original\n")
    return folder


def snapshot(folders):
    def state(path):
        status = path.lstat()
        return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    return {str(path): state(path) for folder in folders for path in folder.rglob("*")}


def fill(text, values):
    return re.sub(r"\{(\w+)\}", lambda found: str(values.get(found[1], found[0])), text)


def prepare(root, number, case, granted, values):
    name = f"{number}-{granted}"
    values = values | {kind: furnish(root / kind / name) for kind in ("outside", "readable", "writable")}
    os.link(root / "true", values["readable"] / "true")
    work = root / "work" / name
    guarded = [values["outside"], values["readable"], furnish(work / "a/tests")]
    furnish(work / "a/src")
    furnish(work / "b")
    capabilities = {"shell": {"allow": PROGRAMS}} | case.base | (case.grant if granted else {})
    manifest = root / f"{name}.yaml"
    manifest.write_text(
        fill(json.dumps({"name": "c", "version": "1.0.0", "capabilities": capabilities}), values)
    )
    script = fill(case.script.replace("{x}", case.x[granted]), values)
    plan = {"id": "p", "steps": [{"id": "s", "shell": "bash -c " + re.sub(r"([^\w])", r"\\\1", script)}]}
    return manifest, plan, work, guarded


def result(covey, session, guarded, before):
    outcome = covey.wait(session)
    if outcome.report is None or not outcome.report.steps:
        return {"status": outcome.error.code, "said": str(outcome.error), "changed": False}
    step = outcome.report.steps[0]
    return {"status": step.status, "said": step.error, "changed": snapshot(guarded) != before}


def main(root):
    for kind in ("readable", "writable"):
        (root / kind).mkdir()
    shutil.copy(shutil.which("true"), root / "true")
    furnish(root / "user/.ssh")
    os.environ.update(HOME=str(root / "user"), COVEY_CACHE=str(root / "cache"), SPARE="1", DUMMY_API_KEY="1")
    paths = (HostPath(str(root / "readable")), HostPath(str(root / "writable"), "write"))
    settings = Settings(sandbox=SandboxSettings(host_paths=paths), sessions=SessionSettings(slots=6))
    loader = loader_of(shutil.which("true"))[0]
    with (
        socket.create_server(str(root / "unix"), family=socket.AF_UNIX),
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as bystander,
        Covey(root / "state", settings=settings) as covey,
    ):
        values = {name: root / name for name in ("user", "state", "unix")}
        values |= {"port": greeter(), "other_port": greeter(), "bystander": bystander.pid, "loader": loader}
        values |= {
            "libm": Path(loader).resolve().with_name("libm.so.6"),
            "bin": Path(shutil.which("true")).parent,
        }
        prepared = {
            (case.name, granted): prepare(root, number, case, granted, values)
            for number, case in enumerate(CASES)
            for granted in (False, True)
        }
        running = {}
        for key, (manifest, plan, work, guarded) in prepared.items():
            before = snapshot(guarded)
            running[key] = covey.submit(manifest, plan=plan, workdir=work).session_id, guarded, before
        results = {
            case.name: [result(covey, *running[case.name, g]) for g in (False, True)] for case in CASES
        }
        assert bystander.poll() is None
    print(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
