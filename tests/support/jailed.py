"""A confined worker that runs Python, as a guest that had got out of wasm could."""

import os
import socket

from covey_workers.messages import ToolResult
from covey_workers.sandbox.confine import confine_worker
from covey_workers.sandbox.contract import WorkerJail


def main(boot):
    confine_worker(boot, boot.setup(WorkerJail))
    boot.connect().serve(ToolResult, attempt)


def attempt(request):
    try:
        exec(request.summary, {"os": os, "socket": socket})
    except PermissionError:
        return ToolResult("failed")
    return ToolResult("passed")
