"""Finding the component in a folder: a `.wasm`, a `.wat` or a Python program."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from covey.capsule.inputs import Inputs
from covey.capsule.source import Source
from covey.errors import CoveyError

DEPS = "deps"
"""Beside a Python program: its pure-Python dependencies, as `pip install --target` lays them out."""
REQUIREMENTS = "requirements.txt"
MAX_FILES = 10_000
MAX_DEPTH = 32


def wasm_among(names: Sequence[str], place: object, code: str) -> str | None:
    """`capsule.wasm`, else the only `*.wasm`."""
    return "capsule.wasm" if "capsule.wasm" in names else _only(names, ".wasm", place, code)


def script_in(folder: Path, inputs: Inputs) -> Source | None:
    """A script capsule's code. Other source files beside a manifest are not taken for it."""
    names = _files(folder, inputs)
    named = (name for name in ("capsule.wat", "capsule.py") if name in names)
    main = wasm_among(names, folder, "E-RUN-004") or next(named, None)
    return None if main is None else _source(folder / main, inputs)


def component_in(folder: Path, role: str, inputs: Inputs, listed: Sequence[str] = ()) -> Source:
    """The code of a tool, hook or driver. A `.wasm` among the `listed` files comes first."""
    names = _files(folder, inputs)
    main = (
        wasm_among([name for name in names if name in listed], folder, "E-BLD-003")
        or wasm_among(names, folder, "E-BLD-003")
        or next((name for name in (f"{role}.wat", f"{role}.py") if name in names), None)
        or _only(names, ".wat", folder, "E-BLD-003")
        or _only(names, ".py", folder, "E-BLD-003")
    )
    if main is None:
        raise CoveyError("E-BLD-003", f"{folder} holds no component", f"add {role}.py, one .wat or one .wasm")
    if main.endswith(".py") and (folder / REQUIREMENTS).is_file() and not (folder / DEPS).is_dir():
        inputs.warnings.append(
            f"warning[W-COV-004]: {folder / REQUIREMENTS} is not installed; run `covey install`"
        )
    return _source(folder / main, inputs)


def files_under(folder: Path, inputs: Inputs, depth: int = 0) -> Iterator[Path]:
    """Every file, without dot-files and Python's caches."""
    if depth > MAX_DEPTH:
        raise CoveyError("E-BLD-002", f"{folder} is over {MAX_DEPTH} folders deep", "look for a looping link")
    for name in inputs.names(folder):
        path = folder / name
        if path.is_file():
            yield path
        elif path.is_dir() and name != "__pycache__":
            yield from files_under(path, inputs, depth + 1)


def _files(folder: Path, inputs: Inputs) -> list[str]:
    names = inputs.names(folder)
    return [name for name in names if name.endswith((".wasm", ".wat", ".py")) and (folder / name).is_file()]


def _only(names: Sequence[str], suffix: str, place: object, code: str) -> str | None:
    found = [name for name in names if name.endswith(suffix)]
    if len(found) > 1:
        hint = "keep one, or give the main one its usual name: capsule.wasm, tool.py, hook.py"
        raise CoveyError(code, f"{place} holds several {suffix} files: {', '.join(found[:10])}", hint)
    return found[0] if found else None


def _source(main: Path, inputs: Inputs) -> Source:
    inputs.watch(main)
    if main.suffix != ".py":
        return Source.of("wasm" if main.suffix == ".wasm" else "wat", main)
    files = {}
    for count, (root, path) in enumerate(_program(main.parent, inputs)):
        if count >= MAX_FILES:
            raise CoveyError("E-BLD-002", f"the program in {main.parent} has over {MAX_FILES} files")
        files[path.relative_to(root).as_posix()] = inputs.watch(path)
    return Source.of("python", main, files)


def _program(folder: Path, inputs: Inputs) -> Iterator[tuple[Path, Path]]:
    """Each importable file with its root: the dependencies, then the folder's own modules and packages."""
    if (deps := folder / DEPS).is_dir():
        yield from ((deps, path) for path in files_under(deps, inputs))
    for name in inputs.names(folder):
        path = folder / name
        if name.endswith(".py") and path.is_file():
            yield folder, path
        elif name != "workdir" and inputs.watch(path / "__init__.py").is_file():
            yield from ((folder, file) for file in files_under(path, inputs))
