"""The one Python tool that these tests build, as each takes many seconds."""

import os
import socket
import sys
from pathlib import Path
from typing import Annotated, Literal

from covey_guest import Result, ToolError, config, emit, fetch, request_input

AT_BUILD = {
    "environ": sorted(os.environ),
    "files": sorted(path.name for root in sys.path if root[1:].isdigit() for path in Path(root).iterdir()),
    "host": [path for path in ("/etc/passwd", "/tmp", "/proc/self", "/0/../etc") if os.path.exists(path)],
}
CALLS = []


def run(action: Annotated[str, "What to do"], text: str = "", times: Literal[1, 2] = 1):
    """Does as it is told."""
    CALLS.append(action)
    return ACTIONS[action](text * times)


def late_imports(text):
    import statistics

    from vendored import shout

    return f"{shout(text)} {statistics.median([1, 2, 9])}"


def get(url):
    response = fetch(url)
    return [response.status, response.text]


def connect(port):
    with socket.socket() as raw:
        raw.connect(("127.0.0.1", int(port)))


def refuse(text):
    raise ToolError(text)


ACTIONS = {
    "state": lambda _: {"calls": CALLS, "config": config(), "build": AT_BUILD},
    "late": late_imports,
    "get": get,
    "post": lambda url: fetch(url, body="é" * 50_000, headers={"X-Probe": "1"}).text,
    "connect": connect,
    "raise": int,
    "refuse": refuse,
    "hog": lambda size: len(bytearray(int(size))),
    "print": lambda text: print(text) or emit(text),
    "ask": request_input,
    "rich": lambda text: Result({"a": 1}, text, metadata={"state_effect": "read"}),
}
