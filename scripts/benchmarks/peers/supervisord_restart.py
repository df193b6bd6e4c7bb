"""Median milliseconds from the SIGKILL of a program under supervisord to the answer of its replacement.

The program is as quick to start as Python allows, and supervisord restarts it with no delay of its own choosing.
"""

import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import supervisor.supervisord

PROGRAM = """
import os, socket
door = socket.socket(socket.AF_UNIX)
door.bind("new.sock")
door.listen()
os.rename("new.sock", "door.sock")
while True:
    with door.accept()[0] as caller:
        caller.send(b"%d" % os.getpid())
"""
CONFIG = f"""
[supervisord]
nodaemon = true
silent = true
childlogdir = .
[program:worker]
command = {sys.executable} -I -S program.py
autorestart = true
startsecs = 0
"""


def answer(unless=None):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as door:
            door.connect("door.sock")
            if (pid := int(door.recv(20))) != unless:
                return pid
        time.sleep(0.001)
    raise TimeoutError("the program never answered")


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    Path("program.py").write_text(PROGRAM)
    Path("supervisord.conf").write_text(CONFIG)
    with subprocess.Popen(
        [sys.executable, "-m", supervisor.supervisord.__name__, "-c", "supervisord.conf"]
    ) as peer:
        try:
            times, pid = [], answer()
            for _ in range(int(sys.argv[1])):
                time.sleep(1.3)
                began = time.perf_counter()
                os.kill(pid, signal.SIGKILL)
                pid = answer(unless=pid)
                times.append(1000 * (time.perf_counter() - began))
        finally:
            peer.terminate()
print(statistics.median(times))
