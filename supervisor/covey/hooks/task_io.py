"""The text of the task in scope, which `murmur:task-io/read` serves in byte windows."""

from typing import Literal

from covey_workers.hook.contract import InputForm, IoError

Subject = InputForm | Literal["output"]


class TaskIoError(Exception):
    """A read that the guest gets back as an `io-error` value."""

    def __init__(self, case: IoError) -> None:
        super().__init__(case)
        self.case: IoError = case


class TaskIo:
    """The session's one copy of the task and its result. Only the window asked for leaves it."""

    def __init__(self) -> None:
        self._texts: dict[Subject, str | bytes] = {}

    def begin_attempt(self, original: str, as_given: str) -> None:
        """Put a task in scope. The last attempt's output goes, so no hook judges a stale result."""
        self._texts = {"original": original, "as-given": as_given}

    def record_output(self, text: str) -> None:
        """Keep the attempt's result. With no task in scope there is nothing it could belong to."""
        if self._texts:
            self._texts["output"] = text

    def end_task(self) -> None:
        """Take the task out of scope."""
        self._texts = {}

    def encoded(self, subject: Subject) -> bytes:
        """The UTF-8 of `subject`, encoded on first use so that unread text costs nothing."""
        if not self._texts:
            raise TaskIoError("no-task")
        text = self._texts.get(subject)
        if text is None:
            raise TaskIoError("no-output")
        if isinstance(text, str):
            text = self._texts[subject] = text.encode(errors="replace")
        return text


def window(text: bytes, offset: int, max_bytes: int) -> str:
    """The longest run of whole characters that starts at `offset` and fits in `max_bytes`."""
    if offset > len(text) or _inside_character(text, offset):
        raise TaskIoError("out-of-range")
    end = min(offset + max_bytes, len(text))
    while _inside_character(text, end):
        end -= 1
    return text[offset:end].decode()


def _inside_character(text: bytes, index: int) -> bool:
    return index < len(text) and text[index] & 0b1100_0000 == 0b1000_0000
