"""What the supervisor and an MCP worker say to each other.

The server runs in the session's sandbox and the worker in one of its own, so the supervisor carries
bytes between them. It never parses them.
"""

from typing import Any

from msgspec import Struct

from covey_workers.messages import Body

MAX_MESSAGE_BYTES = 16 << 20
MAX_TOOLS = 1000


class ListTools(Body):
    """Answered with `Tools`, once the handshake is done."""


class CallTool(Body):
    """Answered with a `ToolResult`."""

    name: str
    input_json: str | None


class Listed(Struct):
    name: str
    description: str
    schema: dict[str, Any]


class Tools(Body):
    tools: list[Listed]


class Receive(Body):
    """From the worker: the server's next output. Answered with `Bytes`."""


class Bytes(Body):
    """From the worker, for the server's stdin; or to it, from the server's stdout."""

    data: bytes


class Broken(Body):
    """From the worker: the connection cannot go on."""

    cause: str
