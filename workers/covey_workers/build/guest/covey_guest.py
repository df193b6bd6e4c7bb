"""What a Python tool, script or hook can ask of Covey. A plain function needs none of it."""

import json
import os
from dataclasses import dataclass, field
from typing import Any

from componentize_py_types import Err
from covey_fetch import FetchError, Response, fetch
from covey_signature import to_text

__all__ = [
    "FetchError",
    "Response",
    "Result",
    "ToolError",
    "config",
    "emit",
    "fetch",
    "invoke",
    "request_input",
]


class ToolError(Exception):
    """A tool failed. Raise it to fail with just this message."""


@dataclass
class Result:
    """Return this from a tool to give more than data."""

    data: Any = None
    summary: str | None = None
    passed: bool = True
    data_path: str | None = None
    truncated: bool = False
    metadata: dict[str, str] = field(default_factory=dict)
    attachments: dict[str, str] = field(default_factory=dict)
    """The media type of each image, by its path in the work folder."""


def config() -> dict[str, Any]:
    """The `config:` of this artifact's entry."""
    return json.loads(os.environ.get("MURMUR_ARTIFACT_CONFIG", "{}"))


def invoke(tool: str, /, **arguments: Any) -> str:
    """In a script: call one of the capsule's tools and return its data. Raises `ToolError` unless it passes."""
    from wit_world.imports import invoke, run

    try:
        result = invoke.invoke(tool, run.ToolInput(to_text(arguments), None))
    except Err as error:
        raise ToolError(error.value) from None
    if result.status != run.Status.PASSED:
        raise ToolError(f"{tool}: {result.summary or result.data or 'it failed'}")
    return result.summary or "" if result.data is None else result.data


def emit(chunk: str) -> None:
    """In a tool or driver: show progress to whoever watches the task."""
    from wit_world.imports import events

    events.emit_chunk(chunk)


def request_input(prompt: str) -> str:
    """In a tool: ask whoever sent the agent's task, and wait for the answer."""
    from wit_world.imports import task

    return task.request_input(prompt)
