"""What the supervisor and the gateway worker say to each other."""

from typing import Literal

from covey_workers.messages import Body


class Chunk(Body):
    """A piece of a reply that is still arriving. A retry starts the reply afresh."""

    kind: Literal["text", "thinking", "tool_call_start", "tool_call_progress"]
    text: str = ""
    """The new text, or the tool's name at `tool_call_start`."""
    call_id: str = ""
    size: int = 0
    """At `tool_call_progress`, the bytes of the call's input so far."""


class Route(Body):
    """Where a component worker sends a guest's request for `127.0.0.1:9`. The guest never sees it."""

    authority: str
    """The gateway worker's loopback listener, spoken to in plain HTTP."""
    prefix: str
    """Put before the request's path. It is a secret that stands for one artifact's credential."""
