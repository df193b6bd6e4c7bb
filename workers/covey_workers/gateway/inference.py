"""One attempt at a model call through a built-in driver."""

import time
from collections.abc import AsyncIterator, Callable

import aiohttp
from msgspec.structs import replace

from covey_workers.gateway import setbacks
from covey_workers.gateway.contract import Answered, Chunk, Forgotten, Infer, Setback
from covey_workers.gateway.conversation import Conversation
from covey_workers.gateway.drivers import Reader, checked
from covey_workers.gateway.events import EventParser
from covey_workers.gateway.outbound import NETWORK_ERRORS, Outbound, unreachable
from covey_workers.gateway.protocol import Failure, Reply
from covey_workers.gateway.redaction import error_text, redacted
from covey_workers.gateway.setbacks import SetbackError

MAX_RESPONSE_BYTES = 60 << 20

# Whatever a provider or a hook's message holds, it must fail one call and not the worker that all share.
_DATA_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Inference:
    def __init__(self, outbound: Outbound, tell: Callable[[Chunk], None]) -> None:
        self.conversations: dict[int, Conversation] = {}
        self._outbound, self._tell = outbound, tell

    async def attempt(self, infer: Infer) -> Answered | Setback | Forgotten:
        conversation = self.conversations.pop(infer.conversation, None)
        if infer.revision == 0:
            conversation = Conversation(infer.dialect)
        if conversation is None or conversation.revision != infer.revision:
            return Forgotten()
        try:
            conversation.update(infer)
        except _DATA_ERRORS as error:
            return Setback(Failure("driver_failed", f"the conversation cannot be encoded: {error!r}"))
        if infer.conversation:
            self.conversations[infer.conversation] = conversation
        infer.messages.clear()
        try:
            return Answered(await self._exchange(infer, conversation))
        except SetbackError as error:
            setback = error.setback
        except NETWORK_ERRORS as error:
            setback = unreachable(error, infer.upstream)
        except _DATA_ERRORS as error:
            setback = setbacks.malformed(f"the response is not in the {infer.dialect} protocol: {error}")
        setback.failure.error = error_text(setback.failure.error, infer.upstream.key)
        return setback

    async def _exchange(self, infer: Infer, conversation: Conversation) -> Reply:
        key, driver = infer.upstream.key, conversation.driver

        def emit(chunk: Chunk) -> None:
            self._tell(replace(chunk, text=redacted(chunk.text, key)))

        reader = driver.reader(emit if infer.chunks else None)
        headers = {"content-type": "application/json"} | driver.HEADERS | conversation.options.headers
        response = await self._outbound.send(
            infer.upstream,
            "POST",
            conversation.url,
            headers,
            conversation.body(goes_on=bool(infer.conversation)),
            infer.timeout_secs,
        )
        async with response:
            await _read(response, reader)
        if (reply := reader.reply()) is None:
            raise SetbackError(setbacks.broken("the response ended before the reply did"))
        reply.content = redacted(checked(reply).content, key)
        return reply


async def _read(response: aiohttp.ClientResponse, reader: Reader) -> None:
    if response.status == 200 and response.content_type == "text/event-stream":
        parser = EventParser()
        async for piece in _pieces(response):
            for data in parser.feed(piece):
                reader.event(data)
        return
    body = b"".join([piece async for piece in _pieces(response)])
    if response.status != 200:
        raise SetbackError(setbacks.refusal(response.status, response.headers, body, time.time()))
    reader.whole(body)


async def _pieces(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    size = 0
    async for piece in response.content.iter_any():
        if (size := size + len(piece)) > MAX_RESPONSE_BYTES:
            raise SetbackError(
                setbacks.malformed(f"the response is over the limit of {MAX_RESPONSE_BYTES} bytes")
            )
        yield piece
