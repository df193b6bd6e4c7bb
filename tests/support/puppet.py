"""A worker that does as it is told, for testing the pool."""

import os
import subprocess
import sys
import time
from pathlib import Path

from covey_workers.messages import Body, FaultError


class Setup(Body):
    refuse: bool = False
    die: bool = False


class Do(Body):
    action: str = "echo"
    text: str = ""


class Did(Body):
    text: str
    pid: int


def main(boot):
    setup = boot.setup(Setup)
    if setup.refuse:
        raise FaultError("E-TEST", "will not start")
    if setup.die:
        sys.exit("no good")
    link = boot.connect()

    def handle(do):
        text = ACTIONS[do.action](link, do.text)
        return Did(text, int(os.readlink("/proc/self")))

    link.serve(Do, handle)


def _crash_once(link, mark):
    if not Path(mark).exists():
        Path(mark).touch()
        os._exit(3)
    return "second time"


def _meet(link, text):
    """Returns only once `count` calls are in the folder at the same time."""
    folder, count = text.rsplit(":", 1)
    Path(folder, os.readlink("/proc/self")).touch()
    while len(os.listdir(folder)) < int(count):
        time.sleep(0.002)
    return "met"


def _leave_orphan(link, text):
    subprocess.Popen(["/bin/sleep", "600"], start_new_session=True)
    return ""


def _append(link, path):
    with open(path, "a") as file:
        file.write("x")
    return ""


ACTIONS = {
    "echo": lambda link, text: text,
    "ask": lambda link, text: link.ask(Do("question", text), Did).text,
    "crash": lambda link, text: print(text, file=sys.stderr, flush=True) or os._exit(1),
    "crash_once": _crash_once,
    "hang": lambda link, text: (text and Path(text).touch()) or time.sleep(600),
    "meet": _meet,
    "orphan": _leave_orphan,
    "append": _append,
    "garbage": lambda link, text: link._socket.send(b"\xc1") or time.sleep(600),
    "huge": lambda link, text: "x" * (70 << 20),
    "files": lambda link, text: " ".join(sorted(os.listdir("/proc/self/fd"))),
    "environ": lambda link, text: " ".join(os.environ),
}
