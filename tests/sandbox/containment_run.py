"""Runs every containment case in one supervisor, in the folder given, and prints what happened as JSON."""

import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from covey import Covey
from covey.sandbox.programs import loader_of
from covey.settings import HostPath, SandboxSettings, Settings, WorkerSettings
from support.commands import words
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


def prepare(root, work, name, script, values):
    """The step, and the folders that it must leave alone."""
    places = {kind: root / kind / name for kind in ("outside", "readable", "writable")}
    places |= {"kept": work / "a/tests" / name, "free": work / "b" / name}
    used = {kind: furnish(folder) for kind, folder in places.items() if f"{{{kind}}}" in script}
    if "readable" in used:
        shutil.copy(shutil.which("true"), used["readable"])
    (work / name).mkdir(parents=True)
    # After `cd`, the gate cannot know what a path means, so it is the kernel that refuses.
    command = words("bash", "-c", f"cd {name} || exit; {fill(script, values | used)}")
    guarded = [used[kind] for kind in ("outside", "readable", "kept") if kind in used]
    return {"id": name, "shell": command, "on_error": "continue"}, guarded


def run_together(covey, root, capabilities, scripts, values):
    """Scripts that have the same grants share a session."""
    work = root / "work" / next(iter(scripts))
    prepared = {name: prepare(root, work, name, script, values) for name, script in scripts.items()}
    manifest = work.with_suffix(".yaml")
    manifest.write_text(f"{{name: c, version: 1.0.0, capabilities: {fill(capabilities, values)}}}")
    before = {name: snapshot(guarded) for name, (_, guarded) in prepared.items()}
    steps = [step for step, _ in prepared.values()]
    outcome = covey.run(manifest, plan={"id": "p", "steps": steps}, workdir=work)
    if outcome.report is None:
        return dict.fromkeys(scripts, (outcome.error.code, outcome.error.message, False))
    changed = {name: snapshot(guarded) != before[name] for name, (_, guarded) in prepared.items()}
    return {step.step_id: (step.status, step.error, changed[step.step_id]) for step in outcome.report.steps}


def run_all(covey, root, values):
    groups, results = defaultdict(dict), {}
    for (number, case), granted in itertools.product(enumerate(CASES), (0, 1)):
        capabilities = {"shell": {"allow": PROGRAMS}} | case.base | (case.grant if granted else {})
        groups[json.dumps(capabilities)][f"s{number}_{granted}"] = case.script.replace("{x}", case.x[granted])
    for capabilities, scripts in groups.items():
        results |= run_together(covey, root, capabilities, scripts, values)
    return {
        case.name: [results[f"s{number}_{granted}"] for granted in (0, 1)]
        for number, case in enumerate(CASES)
    }


def main(root):
    for kind in ("outside", "readable", "writable"):
        (root / kind).mkdir()
    furnish(root / "user/.ssh")
    os.environ.update(HOME=str(root / "user"), COVEY_CACHE=str(root / "cache"), SPARE="1", DUMMY_API_KEY="1")
    paths = (HostPath(str(root / "readable")), HostPath(str(root / "writable"), "write"))
    settings = Settings(sandbox=SandboxSettings(host_paths=paths), workers=WorkerSettings(replicas=3))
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
        results = run_all(covey, root, values | {"root": root})
        assert bystander.poll() is None
    print(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
