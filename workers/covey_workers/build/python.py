"""From Python source to a component.

componentize-py imports the program inside wasm and snapshots it. While it does, the program can read
and write the folders on its path and nothing else, so it is given only copies in the job's folder.
"""

import os
import re
import shutil
from pathlib import Path

import componentize_py  # type: ignore[import-untyped]
import msgspec

from covey_workers.build.contract import BAD_COMPONENT, GUEST_FOLDER, About, Build, guest_files
from covey_workers.build.sections import with_about
from covey_workers.messages import FaultError
from covey_workers.workfiles import PathRefusedError, read_file

_MAX_REPORT_BYTES = 1 << 20


class _Report(msgspec.Struct):
    """What `covey_loading` leaves beside the source."""

    about: About = About()
    error: str | None = None
    hint: str | None = None


def componentize(job: Build, wit: str) -> bytes:
    if not (GUEST_FOLDER / f"{job.world}_app.py").exists():
        raise FaultError(BAD_COMPONENT, f"{job.shown}: a {job.world} cannot be written in Python")
    source, support, temp, output = (
        Path(job.folder, name) for name in ("source", "guest", "tmp", "out.wasm")
    )
    _lay_out(job, source, support)
    temp.mkdir(exist_ok=True)
    os.putenv("TMPDIR", str(temp))
    try:
        componentize_py.componentize(
            wit_path=[wit, str(GUEST_FOLDER / "wit")],
            worlds=[f"covey:guest/{job.world}@0.1.0"],
            features=[],
            all_features=False,
            world_module="wit_world",
            python_path=[str(support), str(source)],
            module_worlds=[],
            app_name=f"{job.world}_app",
            output_path=str(output),
            stub_wasi=False,
            import_interface_names=[],
            export_interface_names=[],
            full_names=False,
            intersect_world=None,
        )
    except AssertionError as error:
        report = _read_report(source)
        said = report.error or re.split(r"\n\s*Stack backtrace:", str(error))[0].strip()[-2000:]
        raise FaultError(BAD_COMPONENT, f"{job.shown} could not be built: {said}", report.hint) from error
    return with_about(output.read_bytes(), _read_report(source).about)


def _lay_out(job: Build, source: Path, support: Path) -> None:
    for settings in source.rglob("componentize-py.toml"):
        settings.unlink()  # it could name any folder of the host
    support.mkdir(exist_ok=True)
    for file in guest_files(job.world):
        shutil.copyfile(file, support / file.name)
    (source / "covey_entry.py").write_text(f"FILE = {job.entry!a}\n")


def _read_report(source: Path) -> _Report:
    try:
        return msgspec.json.decode(read_file(source, "covey_report.json", _MAX_REPORT_BYTES), type=_Report)
    except (PathRefusedError, ValueError, msgspec.DecodeError, RecursionError):
        return _Report()
