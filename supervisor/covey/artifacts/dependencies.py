"""Filling a Python program's `deps/` from its `requirements.txt`."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from covey.capsule.payload import DEPS, REQUIREMENTS
from covey.documents import read_text
from covey.errors import CoveyError

GUEST_PYTHON = "3.14"

_MARKER = ".requirements"
# Wheels only, so that no package's code runs on the host; and only those that hold no native code.
_PURE = (
    "--only-binary=:all:",
    "--platform=any",
    "--implementation=py",
    "--abi=none",
    f"--python-version={GUEST_PYTHON}",
)
_QUIET = ("--quiet", "--no-input", "--no-compile", "--disable-pip-version-check")


def fetch_dependencies(folder: Path, note: Callable[[str], None]) -> bool:
    """Whether anything changed. A `deps/` that Covey did not make is left as it is."""
    requirements, deps = folder / REQUIREMENTS, folder / DEPS
    if not requirements.is_file():
        return False
    wanted, marker = read_text(requirements), deps / _MARKER
    if deps.exists() and (not marker.is_file() or read_text(marker) == wanted):
        return False
    if find_spec("pip") is None:
        hint = f"run `{sys.executable} -m ensurepip`, or fill {deps} yourself with `pip install --target`"
        raise CoveyError("E-BLD-003", f"{requirements} needs pip, which Covey's Python lacks", hint)
    note(f"installing {requirements} into {deps}")
    with tempfile.TemporaryDirectory(dir=folder, prefix=".deps-") as scratch:
        draft = Path(scratch, "new")
        draft.mkdir()
        _pip(requirements, draft)
        (draft / _MARKER).write_bytes(wanted.encode())
        if deps.exists():
            deps.rename(Path(scratch, "old"))
        draft.rename(deps)
    return True


def _pip(requirements: Path, target: Path) -> None:
    # -P keeps the program's own modules, which are guest code, off pip's import path.
    command = [
        sys.executable,
        "-P",
        "-m",
        "pip",
        "install",
        *_PURE,
        *_QUIET,
        "--target",
        target,
        "-r",
        requirements,
    ]
    done = subprocess.run(list(map(str, command)), cwd=requirements.parent, capture_output=True, check=False)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip()[-1000:]
        hint = "a guest can use only packages that have a pure-Python wheel"
        raise CoveyError("E-BLD-003", f"pip could not install {requirements}:\n{cause}", hint)
