"""Identifiers: a prefix and a UUIDv7 in hex. Those made by one process sort in the order made."""

import random
import time

_random_bits = random.Random().getrandbits  # not the shared generator, which a host program may seed
_VARIANT = 1 << 63
_last = 0


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def new_id(prefix: str, ms: int | None = None) -> str:
    """Such as `ses_0198…`. The 12 bits after the time count ids within a millisecond (RFC 9562, 6.2)."""
    global _last  # noqa: PLW0603
    stamp = (ms or now_ms()) << 12
    _last = stamp = stamp if stamp > _last else _last + 1
    return f"{prefix}_{stamp >> 12:012x}7{stamp & 0xFFF:03x}{_VARIANT | _random_bits(62):x}"
