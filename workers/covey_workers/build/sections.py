"""The custom section in which a Python tool's component carries its description and schema."""

import msgspec

from covey_workers.build.contract import About

_NAME = b"\x0bcovey:about"
_HEADER_BYTES = 8


def with_about(wasm: bytes, about: About) -> bytes:
    content = _NAME + msgspec.json.encode(about)
    size = bytes(len(content) >> shift & 0x7F | (0x80 if shift < 28 else 0) for shift in range(0, 35, 7))
    return wasm + b"\0" + size + content


def read_about(wasm: bytes) -> About:
    """Of a component that has been validated."""
    at = _HEADER_BYTES
    while at < len(wasm):
        custom = wasm[at] == 0
        size, at = _read_leb128(wasm, at + 1)
        if custom and wasm.startswith(_NAME, at):
            return msgspec.json.decode(wasm[at + len(_NAME) : at + size], type=About)
        at += size
    return About()


def _read_leb128(data: bytes, at: int) -> tuple[int, int]:
    end = next(index for index in range(at, len(data)) if data[index] < 0x80) + 1
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data[at:end])), end
