"""The shell workers of one session."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from covey.commands.environment import inherited
from covey.pool.spec import WorkerSpec
from covey.session.calls import Call, Done, Handle
from covey_workers.messages import FaultError
from covey_workers.shell.contract import CAPTURE_BYTES, Evidence, Program, Run, ShellSetup

if TYPE_CHECKING:
    from covey.session.session import Session


class Commands:
    def __init__(self, session: Session) -> None:
        self._session = session
        shell = session.manifest.capabilities.shell
        env = inherited(session.environ, shell)
        found = {name: shutil.which(name, path=env.get("PATH")) for name in shell.allow}
        self._programs = {name: Program(path, os.path.realpath(path)) for name, path in found.items() if path}
        setup = ShellSetup(
            programs=self._programs,
            environ=env,
            workdir=str(session.paths.workdir),
            logs=str(session.paths.records / "logs"),
            rlimits={},
            jail=None,
            runtime="unconfined",
        )
        self._lane = session.lane(
            WorkerSpec(
                kind="shell", entry="covey_workers.shell.worker", setup=setup, results=Evidence, replicas=32
            )
        )

    def submit(self, run: Run, call: Call, done: Done) -> Handle:
        if run.program not in self._programs:
            raise FaultError("spawn_failed", f"cannot start '{run.program}': it is not on PATH")
        return self._lane.submit(run, done, idempotent=bool(call.idempotent), on_start=call.on_start)

    def binary(self, name: str) -> str:
        """The canonical path of a listed program, or its name if it was not found."""
        return self._programs[name].canonical if name in self._programs else name

    def log_path(self, work_id: str) -> Path:
        return self._session.paths.records / "logs" / f"{work_id}.log"

    def tail(self, work_id: str, size: int = CAPTURE_BYTES) -> str:
        """The latest output of a command that was given a `work_id`."""
        try:
            with self.log_path(work_id).open("rb") as log:
                log.seek(max(0, os.fstat(log.fileno()).st_size - size))
                return log.read(size).decode(errors="replace")
        except FileNotFoundError:
            return ""
