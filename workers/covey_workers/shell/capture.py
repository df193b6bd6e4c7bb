"""A command's output: the first bytes of each stream, and a count of them all."""

import os
from contextlib import suppress

from covey_workers.shell.contract import LOG_BYTES


class Capture:
    """Shows the first `limit` bytes, and keeps enough beyond them for the full-output log."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.total = 0
        self.kept = bytearray()

    def push(self, chunk: bytes) -> None:
        self.total += len(chunk)
        self.kept += chunk[: LOG_BYTES - len(self.kept)]

    @property
    def text(self) -> str:
        return self.kept[: self.limit].decode(errors="replace")

    @property
    def truncated(self) -> bool:
        return self.total > self.limit


class LiveLog:
    """Both streams as they come. When it is full it starts again, so that it always ends with the latest."""

    def __init__(self, file: int) -> None:
        self.file = file
        self._size = self._dropped = 0

    def push(self, chunk: bytes) -> None:
        with suppress(OSError):  # a full disk must not end the command
            if self._size + len(chunk) > LOG_BYTES:
                self._dropped, self._size = self._dropped + self._size, 0
                os.ftruncate(self.file, 0)
                os.write(self.file, b"[%d earlier bytes dropped]\n" % self._dropped)
            self._size += os.write(self.file, chunk)


def write_log(file: int, command: str, code: int, stdout: Capture, stderr: Capture) -> None:
    with open(file, "wb") as log:
        log.write(f"Command: {command}\nExit code: {code}\n".encode())
        for title, capture in ((b"Stdout", stdout), (b"Stderr", stderr)):
            log.writelines([b"\n%s:\n" % title, capture.kept, b"\n"])
            if dropped := capture.total - len(capture.kept):
                log.write(b"[%d more bytes dropped]\n" % dropped)
