"""The client of one MCP server. It lives exactly as long as that server does."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from covey_workers.async_link import AsyncLink
from covey_workers.link import Boot
from covey_workers.mcp.contract import Broken, CallTool, ListTools
from covey_workers.messages import Body
from covey_workers.sandbox.confine import confine_worker
from covey_workers.sandbox.contract import WorkerJail

if TYPE_CHECKING:
    from covey_workers.mcp.client import Connection


def main(boot: Boot) -> None:
    confine_worker(boot, boot.setup(WorkerJail))
    asyncio.run(_serve(boot))


async def _serve(boot: Boot) -> None:
    link = AsyncLink(boot)
    connected: asyncio.Future[Connection] = asyncio.Future()

    async def handle(request: ListTools | CallTool) -> Body:
        connection = await asyncio.shield(connected)
        return await (connection.tools() if isinstance(request, ListTools) else connection.call(request))

    async with asyncio.TaskGroup() as group:
        group.create_task(link.serve(ListTools | CallTool, handle))
        await asyncio.sleep(0)  # report ready first, so that the server starts while the slow import runs
        from covey_workers.mcp.client import connect

        try:
            async with connect(link) as connection:
                connected.set_result(connection)
                await asyncio.Future()
        except* Exception as errors:
            link.tell(Broken(f"the connection failed: {_first(errors)}"))


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
