"""Readying the spawner's heap, so that its forks copy few of its pages."""

import ctypes
import gc
from collections import Counter
from collections.abc import Callable

from covey_workers import linux

_PAGE_BITS = 12
_MOSTLY_FREE_BYTES = 3000
_MOST_PER_SIZE = 20_000
_SMALL_SIZES = range(512, 0, -16)


def plug_holes() -> None:
    """Take the small free blocks that imports left between live objects, and never give them back.

    A worker would use those first, and so copy a page for each. Now its objects lie together on new ones.
    """
    gc.collect()  # this also empties the interpreter's lists of spare objects
    for allocate in (ctypes.pythonapi["PyObject_Malloc"], linux.libc["malloc"]):
        allocate.restype, allocate.argtypes = ctypes.c_size_t, [ctypes.c_size_t]
        for size in _SMALL_SIZES:
            _take_until_fresh_page(allocate, size)


def _take_until_fresh_page(allocate: Callable[[int], int], size: int) -> None:
    taken: Counter[int] = Counter()
    for _ in range(_MOST_PER_SIZE):
        page = allocate(size - 8) >> _PAGE_BITS  # `malloc` adds 8 bytes, and both round up to 16
        taken[page] += max(size, 32)
        if taken[page] > _MOSTLY_FREE_BYTES:
            return
