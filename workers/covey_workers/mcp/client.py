"""The official MCP client, over a transport that runs through the supervisor."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import msgspec
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import Client, MCPError, types
from mcp.shared.message import SessionMessage

from covey_workers.async_link import AsyncLink
from covey_workers.mcp.contract import (
    MAX_MESSAGE_BYTES,
    MAX_TOOLS,
    Broken,
    Bytes,
    CallTool,
    Listed,
    Receive,
    Tools,
)
from covey_workers.messages import Body, FaultError, ToolResult

_Incoming = SessionMessage | Exception


class Connection:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def tools(self) -> Tools:
        listed: list[Listed] = []
        cursor = None
        for _ in range(MAX_TOOLS):
            try:
                page = await self._client.list_tools(cursor=cursor)
            except (MCPError, ValueError) as error:
                raise FaultError("mcp_error", f"it did not list its tools: {error}") from error
            listed += [Listed(tool.name, tool.description or "", tool.input_schema) for tool in page.tools]
            if len(listed) > MAX_TOOLS:
                break
            if not (cursor := page.next_cursor):
                return Tools(listed)
        raise FaultError("mcp_error", f"it lists more than {MAX_TOOLS} tools")

    async def call(self, request: CallTool) -> ToolResult:
        try:
            arguments = msgspec.json.decode(request.input_json or "{}", type=dict[str, Any])
        except (msgspec.DecodeError, RecursionError) as error:
            raise FaultError(
                "bad_input", f"{request.name}: the input must be a JSON object: {error}"
            ) from error
        try:
            return tool_result(await self._client.call_tool(request.name, arguments))
        except (MCPError, ValueError, RuntimeError) as error:
            return ToolResult("error", summary=str(error))


def tool_result(result: types.CallToolResult) -> ToolResult:
    text = "\n".join(map(_text, result.content))
    if not text and result.structured_content is not None:
        text = msgspec.json.encode(result.structured_content).decode()
    return ToolResult("failed" if result.is_error else "passed", data=text or None)


def _text(block: types.ContentBlock) -> str:
    match block:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
        ):
            return text
        case types.ResourceLink(uri=uri):
            return f"[resource: {uri}]"
    return f"[{block.type} content, not shown]"


@asynccontextmanager
async def connect(link: AsyncLink) -> AsyncIterator[Connection]:
    logging.disable()  # the library logs what a server gets wrong, without bound
    async with Client(_transport(link), cache=None, validate_tool_results=False) as client:
        yield Connection(client)


@asynccontextmanager
async def _transport(
    link: AsyncLink,
) -> AsyncIterator[tuple[MemoryObjectReceiveStream[_Incoming], MemoryObjectSendStream[SessionMessage]]]:
    to_client, incoming = anyio.create_memory_object_stream[_Incoming]()
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
    async with anyio.create_task_group() as group:
        group.start_soon(_read, link, to_client)
        group.start_soon(_write, link, from_client)
        yield incoming, outgoing
        group.cancel_scope.cancel()


async def _read(link: AsyncLink, to_client: MemoryObjectSendStream[_Incoming]) -> None:
    """A line that is no message, such as a banner, is passed over."""
    line = bytearray()
    while True:
        chunk: Bytes = await link.ask(Receive(), Bytes)
        for piece in chunk.data.splitlines(keepends=True):
            line += piece
            if len(line) > MAX_MESSAGE_BYTES:
                link.tell(Broken(f"it sent a message of more than {MAX_MESSAGE_BYTES >> 20} MiB"))
                return
            if piece.endswith(b"\n"):
                text, line = line.decode("utf-8-sig", "replace"), bytearray()
                with suppress(ValueError):
                    message = types.jsonrpc_message_adapter.validate_json(text, by_name=False)
                    await to_client.send(SessionMessage(message))


async def _write(link: AsyncLink, from_client: MemoryObjectReceiveStream[SessionMessage]) -> None:
    async for item in from_client:
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"
        await link.ask(Bytes(line.encode()), Body)
