"""A session's tools for its harness: the part of MCP's Streamable HTTP that a server of tools needs."""

from typing import Any

import msgspec
from aiohttp import web

from covey_workers.gateway.protocol import Block
from covey_workers.http import rpc
from covey_workers.http.contract import Called, CallTool, ListTools, Tools
from covey_workers.http.rpc import Caller, Rpc
from covey_workers.messages import FaultError

_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26")
_NO_METHOD, _BAD_PARAMS = -32601, -32602


class _Call(msgspec.Struct):
    name: str
    arguments: dict[str, Any] | None = None


async def serve(caller: Caller) -> web.StreamResponse:
    if caller.request.method != "POST":
        return web.Response(status=405, headers={"Allow": "POST"})
    call = await rpc.read(caller.request)
    if not isinstance(call, Rpc):
        return call
    if call.id is None:
        return web.Response(status=202)
    try:
        result = await _result(caller, call)
    except (FaultError, msgspec.ValidationError) as error:
        return rpc.respond(rpc.failure(call.id, _BAD_PARAMS, str(error)))
    if result is None:
        return rpc.respond(rpc.failure(call.id, _NO_METHOD, "the bridge serves only tools"))
    return rpc.respond(rpc.success(call.id, result))


async def _result(caller: Caller, call: Rpc) -> dict[str, Any] | None:
    match call.method:
        case "initialize":
            wanted = call.params.get("protocolVersion")
            return {
                "protocolVersion": wanted if wanted in _VERSIONS else _VERSIONS[0],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "covey", "version": "1"},
            }
        case "ping":
            return {}
        case "tools/list":
            listed: Tools = await caller.ask(ListTools())
            tools = [
                {"name": tool.name, "description": tool.description or "", "inputSchema": tool.parameters}
                for tool in listed.tools
            ]
            return {"tools": tools}
        case "tools/call":
            given = msgspec.convert(call.params, _Call)
            called: Called = await caller.ask(CallTool(given.name, given.arguments or {}))
            return {"content": list(map(_content, called.content)), "isError": called.is_error}
    return None


def _content(block: Block) -> dict[str, Any]:
    if block["type"] != "image":
        return block
    return {"type": "image", "data": block["source"]["data"], "mimeType": block["source"]["media_type"]}
