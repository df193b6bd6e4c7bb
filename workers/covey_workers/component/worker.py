"""The worker of a tool, a driver or a script capsule."""

import os
from contextlib import suppress

from covey_workers.component.contract import (
    CAPSULE,
    RESULT_FILE,
    GuestSetup,
    HostValue,
    RunScript,
    RunTool,
    ScriptEnded,
)
from covey_workers.component.guest import Guest
from covey_workers.component.rehearsal import rehearse as rehearse
from covey_workers.component.tool import MAX_DATA_PATH_BYTES, ToolRunner
from covey_workers.link import Boot, decoder
from covey_workers.messages import FaultError
from covey_workers.workfiles import PathRefusedError, read_file

for _kind in (GuestSetup, RunTool, RunScript, HostValue):
    decoder(_kind)  # made once in the spawner, these save each worker 400 KB


def main(boot: Boot) -> None:
    setup = boot.setup(GuestSetup)
    guest = Guest.start(boot, setup)
    if setup.world == "capsule":
        guest.link.serve(RunScript, lambda _: _run_script(guest))
    else:
        runner = ToolRunner(guest)
        guest.link.serve(RunTool, runner.run, runner.move)


def _run_script(guest: Guest) -> ScriptEnded:
    folder = guest.wasi.folders["."]
    before = _stamp(folder)
    guest.instantiate().call(CAPSULE, "run")
    guest.close()
    if _stamp(folder) in (None, before):
        return ScriptEnded()
    try:
        return ScriptEnded(read_file(folder, RESULT_FILE, MAX_DATA_PATH_BYTES).decode(errors="replace"))
    except PathRefusedError as error:
        raise FaultError("E-IO-003", f"{RESULT_FILE} of {guest.setup.label} was not read: {error}") from error


def _stamp(folder: int) -> tuple[int, ...] | None:
    """Tells this run's result from one that an earlier run left in the same work folder."""
    with suppress(OSError):
        found = os.stat(RESULT_FILE, dir_fd=folder, follow_symlinks=False)
        return found.st_ino, found.st_size, found.st_ctime_ns
    return None
