"""One model call, the same for a built-in driver and a wasm one."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from covey_workers.gateway.contract import Chunk
from covey_workers.gateway.protocol import Failure, Message, Reply, ToolSpec

if TYPE_CHECKING:
    from covey.session.session import Session


class Retry(Struct, frozen=True):
    """An attempt failed and another will follow, in the fields of the trace's `inference_retry` event."""

    attempt: int
    max_retries: int
    reason: Literal["status", "connection", "driver"]
    error: str
    delay_ms: int
    provider_status: int | None
    retry_after_ms: int | None
    lost: bool
    """The provider may have done the work, so the attempt is charged in full."""


class Model:
    """A session's model: `session.part(Model)`. Building it raises `CoveyError` if it cannot be used."""

    name: str
    max_tokens: int
    context_window: int | None
    max_input_tokens: int | None
    credential_source: str
    driver_config: dict[str, Any] | None

    def __init__(self, session: Session) -> None:
        self._session = session

    async def stage(self) -> None:
        """Get the driver ready, so that a broken one refuses the launch."""

    async def call(
        self,
        messages: Sequence[Message],
        *,
        system: str = "",
        tools: Sequence[ToolSpec] = (),
        context: str | None = None,
        model: str | None = None,
        max_tokens: int | None = None,
        driver_config: Mapping[str, Any] | None = None,
        on_retry: Callable[[Retry], Awaitable[None]] | None = None,
        on_chunk: Callable[[Chunk], None] | None = None,
    ) -> Reply | Failure:
        """Send the whole conversation and return the whole answer, retrying as the manifest says."""
        raise NotImplementedError

    def forget(self, context: str) -> None:
        """Free what is remembered of a conversation that will not go on."""
