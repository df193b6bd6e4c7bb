"""Imports the user's program while its component is built. Nothing can be imported after that."""

import ast
import importlib.util
import inspect
import json
import os
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

import covey_entry
import wit_world

_ROOT = os.path.dirname(covey_entry.__file__) + "/"

# The standard library imports these only when some function first needs them.
_DEFERRED = """
    _strptime annotationlib bisect copy difflib fnmatch glob heapq linecache locale numbers pprint random
    shutil string tokenize unicodedata urllib.parse warnings weakref zlib
    encodings.ascii encodings.cp1252 encodings.cp437 encodings.idna encodings.latin_1 encodings.punycode
    encodings.raw_unicode_escape encodings.unicode_escape encodings.utf_8_sig
    encodings.utf_16 encodings.utf_16_be encodings.utf_16_le encodings.utf_32
"""


class ProgramError(Exception):
    """The program is not of a shape that Covey can call."""


def load() -> ModuleType:
    """The user's main file, and every module that it might import later."""
    name = covey_entry.FILE.removesuffix(".py")
    if name in sys.stdlib_module_names or name in sys.modules:
        name = "covey_main"
    with reporting():
        spec = importlib.util.spec_from_file_location(name, _ROOT + covey_entry.FILE)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    _import_ahead()
    return module


def entry_function(module: ModuleType) -> Callable[..., Any]:
    """`run`, else `main`, else the only public function that the file defines."""
    public = {
        name: value
        for name, value in vars(module).items()
        if inspect.isfunction(inspect.unwrap(value) if callable(value) else value)
        and not name.startswith("_")
        and value.__module__ == module.__name__
    }
    function = public.get("run") or public.get("main")
    if function is None and len(public) != 1:
        found = f"it defines {', '.join(public)}" if public else "it defines no public function"
        raise ProgramError(f"{found}; call the one to run `run`, or start the others' names with `_`")
    function = function or next(iter(public.values()))
    if inspect.iscoroutinefunction(function):
        raise ProgramError(f"`{function.__name__}` is async, but a guest has no event loop; use a plain def")
    return function


@contextmanager
def reporting() -> Iterator[None]:
    """Tell the builder why the build fails, in the user's terms."""
    try:
        yield
    except BaseException as error:
        hint = None
        if isinstance(error, ModuleNotFoundError):
            hint = "put pure-Python packages beside the program, with `pip install --target deps NAME`"
        elif not isinstance(error, ProgramError | SyntaxError):
            hint = "top-level code runs once, at build time, with no work folder; move the work into the function"
        report(error=str(error) if isinstance(error, ProgramError) else describe_error(error), hint=hint)
        raise


def report(**fields: Any) -> None:
    with open(_ROOT + "covey_report.json", "w") as file:
        json.dump(fields, file)


def describe_error(error: BaseException) -> str:
    """Its type and message, and the last line of the user's code that it passed through."""
    frames = traceback.walk_tb(error.__traceback__)
    places = [(frame.f_code.co_filename, line) for frame, line in frames]
    own = [f" ({file.removeprefix(_ROOT)}:{line})" for file, line in places if file.startswith(_ROOT)]
    return plain(f"{type(error).__name__}: {error}".removesuffix(": ") + "".join(own[-1:]))


def plain(text: str) -> str:
    """A component's strings are UTF-8, which has no lone surrogates."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _import_ahead() -> None:

    for name in _DEFERRED.split():
        with suppress(ImportError):
            importlib.import_module(name)
    for binding in pkgutil.iter_modules([f"{wit_world.__path__[0]}/imports"]):
        importlib.import_module(f"wit_world.imports.{binding.name}")
    seen: set[str] = set()
    while fresh := [name for name in list(sys.modules) if name not in seen]:
        seen.update(fresh)
        for module in map(sys.modules.get, fresh):
            if str(getattr(module, "__file__", "")).startswith(_ROOT):
                _import_named_in(module)


def _import_named_in(module: ModuleType) -> None:
    with open(module.__file__, "rb") as file:
        tree = ast.parse(file.read())
    for node in ast.walk(tree):
        with suppress(Exception, SystemExit):  # it may be optional, or for another platform
            if isinstance(node, ast.Import):
                for alias in node.names:
                    importlib.import_module(alias.name)
            elif isinstance(node, ast.ImportFrom):
                __import__(
                    node.module or "", vars(module), None, [alias.name for alias in node.names], node.level
                )
