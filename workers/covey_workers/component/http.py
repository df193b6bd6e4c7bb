"""The gate on `wasi:http/outgoing-handler`."""

from typing import Any

from covey_workers.component.contract import Network
from covey_workers.component.linker import Component, drop_resource
from covey_workers.component.values import Handle


class HttpGate:
    def __init__(self, network: Network | None, gate: Component | None) -> None:
        pass

    def reset(self) -> None:
        pass

    def handle(self, context: int, request: Handle, options: Handle | None) -> tuple[str, Any]:
        drop_resource(context, request)
        return "err", ("HTTP-request-denied", None)
