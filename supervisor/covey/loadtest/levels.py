"""From the options that describe the load to its levels."""

from collections.abc import Sequence

from covey.loadtest.observed import Level

DEFAULT_RUNS = 20
DEFAULT_SECS = 10
WIDEST_SWEEP = 1024

_ROUNDS = 4


def swept(asked: Sequence[int], runs: int | None) -> Sequence[int]:
    """Several concurrencies stand for themselves, one for doubling up to it, and none for as far as can matter."""
    if len(asked) > 1:
        return asked
    widest = asked[0] if asked else min(WIDEST_SWEEP, runs or WIDEST_SWEEP)
    return sorted({widest, *(1 << power for power in range(widest.bit_length()))})


def closed(concurrencies: Sequence[int], runs: int | None, duration: float | None) -> list[Level]:
    """Unless told otherwise a level does whole rounds, as a last round that is part empty lowers its throughput."""
    return [
        Level(concurrency=width, runs=_runs(width, runs, duration), duration=duration)
        for width in concurrencies
    ]


def opened(rate: float, runs: int | None, duration: float | None) -> list[Level]:
    return [Level(rate=rate, runs=runs, duration=duration or (None if runs else DEFAULT_SECS))]


def _runs(width: int, runs: int | None, duration: float | None) -> int | None:
    if runs is None and duration is None:
        return width * max(_ROUNDS, -(-DEFAULT_RUNS // width))
    return runs
