"""What a hook written in Python can import: the task, the conversation, the model and its own config."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from componentize_py_types import Err
from covey_guest import config
from covey_loading import plain
from wit_world.imports import inference, lifecycle, tokens
from wit_world.imports import murmur_conversation_read as conversation_read
from wit_world.imports import murmur_task_io_read as task_io

__all__ = [
    "HookError",
    "Message",
    "config",
    "conversation",
    "count_tokens",
    "infer",
    "task_input",
    "task_output",
]

_TOOL_MARK = "__murmur_tool_msg__"
_WINDOW_BYTES = 1 << 20
_PAGE = 100


class HookError(Exception):
    """The host refused, or could not do, what the hook asked."""


@dataclass
class Message:
    """`content` is text, or a list of blocks such as `{"type": "text", "text": ...}`."""

    role: str
    content: str | list[dict[str, Any]]
    tool_call_id: str | None = None
    is_error: bool = False
    id: str | None = None
    source_id: str | None = None
    inserted_by: str | None = None

    @property
    def blocks(self) -> list[dict[str, Any]]:
        return [{"type": "text", "text": self.content}] if isinstance(self.content, str) else self.content

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self.blocks if block["type"] == "text")

    @classmethod
    def from_wit(cls, message: lifecycle.Message) -> "Message":
        content, call_id, is_error = json.loads(message.content), None, False
        if message.role == "tool":
            content, call_id, is_error = content["body"], content["tool_call_id"], content["is_error"]
        mark = message.inserted_by and message.inserted_by.name.lower().replace("_", "-")
        return cls(message.role, content, call_id, is_error, message.id, message.source_id, mark)

    def to_wit(self) -> lifecycle.Message:
        content: Any = self.blocks
        if self.role == "tool":
            content = {
                _TOOL_MARK: True,
                "tool_call_id": self.tool_call_id,
                "is_error": self.is_error,
                "body": content,
            }
        source_id = None if self.source_id is None else str(self.source_id)
        return lifecycle.Message(
            self.role, plain(json.dumps(content, ensure_ascii=False)), self.id, source_id, None
        )


def task_input(*, original: bool = False) -> str | None:
    """The task as this attempt got it or, with `original`, without reopen feedback. None outside a task."""
    form = task_io.TaskInputForm.ORIGINAL if original else task_io.TaskInputForm.AS_GIVEN
    return _whole(lambda offset: task_io.read_input(form, offset, _WINDOW_BYTES))


def task_output() -> str | None:
    """This attempt's result, or None while there is none."""
    return _whole(lambda offset: task_io.read_output(offset, _WINDOW_BYTES))


def conversation() -> Iterator[Message]:
    """The record of the current context, newest first."""
    cursor = None
    while True:
        try:
            page = conversation_read.read_messages(cursor, _PAGE)
        except Err as error:
            raise (
                _not_granted("conversation") if error.value == "not-granted" else HookError(error.value)
            ) from None
        yield from map(Message.from_wit, page.messages)
        if (cursor := page.next_cursor) is None:
            return


def infer(
    prompt: str | list[Message], *, system: str | None = None, model: str | None = None
) -> inference.InferenceResponse:
    """One call of the capsule's model. The answer has `text`, `model_used`, `input_tokens` and `output_tokens`."""
    messages = [Message("user", prompt)] if isinstance(prompt, str) else prompt
    sent = [lifecycle.Message(message.role, plain(message.text), None, None, None) for message in messages]
    try:
        return inference.run_inference(inference.InferenceRequest(sent, system, model))
    except Err as error:
        raise HookError(error.value) from None


def count_tokens(text: str) -> int:
    """By cl100k_base."""
    return tokens.count(plain(text))


def _whole(read) -> str | None:
    pieces, offset = [], 0
    try:
        while piece := read(offset):
            pieces.append(piece)
            offset += len(piece.encode())
    except Err as error:
        if error.value is task_io.IoError.NOT_GRANTED:
            raise _not_granted("task_io") from None
        return None
    return "".join(pieces)


def _not_granted(grant: str) -> HookError:
    return HookError(f"not granted: add `capabilities: {{{grant}: {{read: true}}}}` to the hook's entry")
