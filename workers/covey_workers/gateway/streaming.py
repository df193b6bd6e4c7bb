"""Passing on a reply's pieces while it arrives, without the key, even one that is split between them."""

from collections.abc import Callable

from msgspec.structs import replace

from covey_workers.gateway.contract import Chunk
from covey_workers.gateway.redaction import Redactor, redacted


class Streaming:
    def __init__(self, tell: Callable[[Chunk], None], key: str, tool_name: Callable[[str], str]) -> None:
        self._tell, self._key, self._tool_name = tell, key, tool_name
        self._redactor = Redactor(key, error=False)
        self._last = Chunk("text")

    def emit(self, chunk: Chunk) -> None:
        if chunk.kind != self._last.kind:
            self.end()
        self._last = chunk
        if chunk.kind in ("text", "thinking"):
            self._say(self._redactor.feed(chunk.text.encode()))
        else:
            self._tell(replace(chunk, text=redacted(self._tool_name(chunk.text), self._key)))

    def end(self) -> None:
        """Let go of an ending that only looked like the beginning of the key."""
        rest, self._redactor.rest = self._redactor.rest, b""
        self._say(rest)

    def _say(self, text: bytes) -> None:
        if text:
            self._tell(replace(self._last, text=text.decode()))
