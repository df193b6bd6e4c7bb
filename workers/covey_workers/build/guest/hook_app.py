"""A hook made of plain functions, each named after its event."""

import json
import sys
import traceback
from typing import Any

from componentize_py_types import Err
from covey_hook import Message
from covey_loading import ProgramError, describe_error, load, plain, report, reporting
from hook_handlers import handlers_of
from wit_world import exports
from wit_world.imports import lifecycle


def _messages(given: list[Message | dict[str, Any]]) -> list[lifecycle.Message]:
    return [(Message(**item) if isinstance(item, dict) else item).to_wit() for item in given]


def _manifests(given: dict[str, str | dict[str, Any]]) -> list[lifecycle.ToolManifest]:
    texts = {name: text if isinstance(text, str) else json.dumps(text) for name, text in given.items()}
    return [lifecycle.ToolManifest(plain(name), plain(text)) for name, text in texts.items()]


# What each handler may return besides None, the arm that this becomes, and how.
_ANSWERS = {
    "on_stage": (dict, lifecycle.HookOutput_WriteManifests, _manifests),
    "on_session_start": None,
    "on_task_start": (list, lifecycle.HookOutput_SeedContext, _messages),
    "on_inference": (dict, lifecycle.HookOutput_Artifact, json.dumps),
    "on_tool_call": (str, lifecycle.HookOutput_Deny, plain),
    "on_shell": (str, lifecycle.HookOutput_Deny, plain),
    "on_compaction": (list, lifecycle.HookOutput_ReplaceContext, _messages),
    "on_task_end": (str, lifecycle.HookOutput_ReopenTask, plain),
    "on_session_end": None,
}


def _output(name: str, answer: Any) -> lifecycle.HookOutput:
    if answer is None:
        return lifecycle.HookOutput_None_()
    kind, arm, convert = _ANSWERS[name] or (type(None), None, None)
    if not isinstance(answer, kind):
        wanted = "None" if arm is None else f"None or a {kind.__name__}"
        raise TypeError(f"`{name}` returned {type(answer).__name__}, not {wanted}")
    return arm(convert(answer))


def _export(name: str) -> Any:
    def handle(_: object, event: Any) -> lifecycle.HookOutput:
        try:
            if name == "on_compaction":
                event.messages = [Message.from_wit(message) for message in event.messages]
            return _output(name, _handlers[name](event) if name in _handlers else None)
        except MemoryError:
            raise  # the trap lets the host name the limit
        except (Exception, SystemExit) as error:
            raise Err(f"{describe_error(error)}\n{plain(traceback.format_exc())}") from None
        finally:
            sys.stdout.flush()

    return handle


_module = load()
with reporting():
    try:
        _handlers = handlers_of(vars(_module), list(_ANSWERS))
    except TypeError as error:
        raise ProgramError(str(error)) from None
    report(about={"handlers": [name.replace("_", "-") for name in _handlers]})

Lifecycle = type("Lifecycle", (exports.Lifecycle,), {name: _export(name) for name in _ANSWERS})
