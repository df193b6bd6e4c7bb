"""From a hook's artifact to its running worker."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from covey.capsule.grants import artifact_grant
from covey.capsule.model import Artifact
from covey.components.guests import prepare
from covey.errors import CoveyError
from covey.hooks.python_source import BAD_HOOK, defined_functions
from covey.pool.lane import Lane
from covey.pool.worker import Exit, Worker
from covey_workers.hook.contract import FUNCTIONS, LIFECYCLE, Instantiate, Output
from covey_workers.messages import Fault

if TYPE_CHECKING:
    from covey.session.session import Session

_OPTIONAL = ("on-stage", "on-task-start", "on-task-end")


@dataclass(frozen=True)
class Loaded:
    lane: Lane
    functions: frozenset[str]
    """The events that it has a handler for."""
    deadline_secs: int


async def load(session: Session, artifact: Artifact, on_exit: Callable[[Worker, Exit], None]) -> Loaded:
    """Raises `CoveyError` if the hook could never do its job."""
    guest = await prepare(session, artifact, "hook")
    functions = await _functions(artifact, guest.compiled.functions[LIFECYCLE])
    deadline = artifact_grant(session.capsule, artifact).deadline_seconds
    lane = guest.lane(
        kind="hook",
        entry="covey_workers.hook.worker",
        setup=guest.setup(env=_environment(session)),
        results=Output,
        keep=True,
        on_exit=on_exit,
    )
    result = await lane.call(Instantiate(), idempotent=True, timeout=deadline)
    if isinstance(result, Fault):
        lane.close()
        raise CoveyError(BAD_HOOK, f"hook '{artifact.bare}' cannot start: {result.message}")
    return Loaded(lane, functions, deadline)


async def _functions(artifact: Artifact, exported: list[str]) -> frozenset[str]:
    label, binding, source = f"hook '{artifact.bare}'", artifact.manifest.binding, artifact.source
    if missing := [name for name in FUNCTIONS if name not in exported and name not in _OPTIONAL]:
        raise CoveyError(
            BAD_HOOK, f"{label} does not export {', '.join(missing)}", f"rebuild it against {LIFECYCLE}"
        )
    if source is None or source.kind != "python":
        return frozenset(exported)
    defined = await asyncio.to_thread(defined_functions, source)
    if not defined or (binding and binding not in defined):
        problem = f"{source.path}: {label} has no function for {binding or 'any event'}"
        raise CoveyError(
            BAD_HOOK, problem, f"add `def {(binding or 'on-task-end').replace('-', '_')}(event):`"
        )
    return defined


def _environment(session: Session) -> dict[str, str]:
    observability = session.manifest.observability
    wanted = {"MURMUR_OTEL_ENDPOINT": observability.otel_endpoint}
    if observability.eval is not None:
        wanted["MURMUR_EVAL_CONFIG"] = msgspec.json.encode(observability.eval).decode()
        wanted["MURMUR_DATASET_ID"] = observability.eval.dataset_id
    return {name: value for name, value in wanted.items() if value}
