"""The link to one MCP server.

The SDK's client must be opened and closed by one task, and in order. So each lives on a thread of
its own, and can be called and closed from any task, on any event loop.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from foreplan.errors import ToolError
from foreplan.tools.mcp.config import ServerConfig
from foreplan.tools.mcp.session import START_SECONDS, Session, watch_responses

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import CallToolResult
    from mcp.types import Tool as Listed

Result = TypeVar("Result")


class Connection:
    def __init__(self, config: ServerConfig) -> None:
        self.config = config
        self._session: Session | None = None
        self._turn = asyncio.Lock()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="mcp", daemon=True)
        self._thread.start()

    def list_tools(self) -> "Future[list[Listed]]":
        return self._submit(self._list_tools())

    async def call(self, tool: str, args: Mapping[str, Any], *, changes: bool) -> "CallToolResult":
        if self._loop.is_closed():
            raise ToolError(f"the MCP server `{self.config.name}` has been closed. Keep it open.")
        return await asyncio.wrap_future(self._submit(self._call(tool, args, changes)))

    def close(self) -> None:
        if not self._loop.is_closed():
            self._submit(self._shut_down()).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _submit(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _list_tools(self) -> "list[Listed]":
        from mcp import MCPError, types

        session = await self._open_session()
        client, tools, cursors = await session.client(), [], set()
        cursor: str | None = None
        while cursor not in cursors:  # the last page has none, and a faulty server repeats one
            cursors.add(cursor)
            try:
                page = await asyncio.wait_for(client.list_tools(cursor=cursor), START_SECONDS)
            except MCPError as error:
                if error.code == types.METHOD_NOT_FOUND and not client.server_capabilities.tools:
                    return []  # it serves only resources or prompts
                raise
            tools += page.tools
            cursor = page.next_cursor
        return tools

    async def _call(self, tool: str, args: Mapping[str, Any], changes: bool) -> "CallToolResult":
        if changes:  # one that is sent to a server that has gone would be in doubt for nothing
            await self._probe()
        session = await self._open_session()
        return await self._ask(
            session, lambda client: client.call_tool(tool, dict(args)), changes=changes
        )

    async def _probe(self) -> None:
        session = await self._open_session()
        try:
            await self._ask(
                session, lambda client: client.list_tools(cache_mode="bypass"), is_probe=True
            )
        except ToolError:
            if not session.is_lost:  # otherwise a new session's handshake will do as well
                raise

    async def _ask(
        self,
        session: Session,
        request: "Callable[[Client], Awaitable[Result]]",
        *,
        is_probe: bool = False,
        changes: bool = False,
    ) -> Result:
        from foreplan.tools.mcp.faults import RequestFault

        client, responses = await session.client(), watch_responses()
        try:
            return await request(client)
        except Exception as error:
            fault = RequestFault(error, next(iter(responses), None))
        session.is_lost |= fault.ends_session
        if fault.is_verdict:
            said = self.config.without_secrets(str(fault.error))
        else:
            said = session.explain(fault.error, fault.response)
        raise fault.as_ours(self.config.name, said, is_probe=is_probe, changes=changes)

    async def _open_session(self) -> Session:
        """A server that has gone is started again."""
        async with self._turn:
            if self._session and (self._session.is_lost or self._session.task.done()):
                await self._session.close()
                self._session = None
            self._session = self._session or Session(self.config)
            return self._session

    async def _shut_down(self) -> None:
        if self._session:
            await self._session.close()
        left = asyncio.all_tasks() - {asyncio.current_task()}
        for task in left:
            task.cancel()
        await asyncio.gather(*left, return_exceptions=True)
