"""Whether to try a model call again, and when."""

from typing import Literal

from covey.capsule.manifest import Retry as Policy
from covey_workers.gateway.contract import Setback

Stop = Literal["max_retries", "retry_after", "deadline"]


def delay_ms(policy: Policy, setback: Setback, retries: int, chance: float) -> int:
    """The wait before the next attempt, when `retries` have been made. `chance` is from 0 to 1."""
    if setback.retry_after_ms is not None:
        return setback.retry_after_ms
    return round(min(policy.max_delay_ms, policy.initial_delay_ms << retries) * (1 + chance) / 2)


def stop(policy: Policy, retries: int, delay: int, left_ms: int | None) -> Stop | None:
    """Why a failure that may pass is not retried. `left_ms` is the time to the session's deadline."""
    if retries >= policy.max_retries:
        return "max_retries"
    if delay > policy.max_delay_ms:
        return "retry_after"
    return "deadline" if left_ms is not None and delay >= left_ms else None
