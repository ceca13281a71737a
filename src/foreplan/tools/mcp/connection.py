"""The link to one MCP server.

The SDK's client must be opened and closed by one task, and in order. So each lives on a thread of
its own, and can be called and closed from any task, on any event loop.
"""

import asyncio
import logging
import tempfile
import threading
from collections.abc import Coroutine, Mapping
from concurrent.futures import Future
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, TypeVar

from foreplan.errors import ToolError, TransientError
from foreplan.tools.mcp.config import ServerConfig
from foreplan.tools.protocol import ArgumentError

if TYPE_CHECKING:
    import httpx2
    from mcp import Client
    from mcp.types import CallToolResult
    from mcp.types import Tool as Listed

Result = TypeVar("Result")

START_SECONDS = 120  # npx and uvx download a server on first use

_LOG_TAIL_CHARACTERS = 500

# Or Python would print the SDK's traceback for each banner that a server writes.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class ServerDisconnectedError(ToolError):
    """No answer came, so the call may have acted."""


class Connection:
    def __init__(self, config: ServerConfig) -> None:
        self.config = config
        self._session: _Session | None = None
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
        session = await self._open_session()
        client, tools, cursors = await session.client(), [], set()
        cursor: str | None = None
        while cursor not in cursors:  # the last page has none, and a faulty server repeats one
            cursors.add(cursor)
            page = await asyncio.wait_for(client.list_tools(cursor=cursor), START_SECONDS)
            tools += page.tools
            cursor = page.next_cursor
        return tools

    async def _call(self, tool: str, args: Mapping[str, Any], changes: bool) -> "CallToolResult":
        from mcp import MCPError, types

        lost = types.CONNECTION_CLOSED, types.INVALID_REQUEST, types.INTERNAL_ERROR
        if changes:  # one that is sent to a server that has gone would be in doubt for nothing
            await (await self._open_session()).probe()
        session = await self._open_session()
        client = await session.client()
        try:
            return await client.call_tool(tool, dict(args))
        except MCPError as error:
            said = (
                session.explain(error)
                if error.code in lost
                else self.config.without_secrets(error.message)
            )
            if error.code == types.INVALID_PARAMS:
                raise ArgumentError(said) from None
            if error.code == types.METHOD_NOT_FOUND or not -32768 <= error.code <= -32000:
                raise ToolError(said) from None
            session.is_lost |= error.code in (types.CONNECTION_CLOSED, types.INVALID_REQUEST)
        except Exception as error:
            session.is_lost, said = True, session.explain(error)
        raise ServerDisconnectedError(f"the MCP server `{self.config.name}` gave no result: {said}")

    async def _open_session(self) -> "_Session":
        """A server that has gone is started again."""
        async with self._turn:
            if self._session and (self._session.is_lost or self._session.task.done()):
                await self._session.close()
                self._session = None
            self._session = self._session or _Session(self.config)
            return self._session

    async def _shut_down(self) -> None:
        if self._session:
            await self._session.close()
        left = asyncio.all_tasks() - {asyncio.current_task()}
        for task in left:
            task.cancel()
        await asyncio.gather(*left, return_exceptions=True)


class _Session:
    """One life of a server."""

    def __init__(self, config: ServerConfig) -> None:
        self.is_lost = False
        self._config = config
        self._client: Client | None = None
        self._problem = "it was closed"
        self._refusal: int | None = None
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._has_tried, self._must_close = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._live())

    async def client(self) -> "Client":
        await self._has_tried.wait()
        if self._client is None:
            raise TransientError(
                f"cannot reach the MCP server `{self._config.name}`: {self._problem}"
            )
        return self._client

    async def probe(self) -> None:
        client = await self.client()
        try:
            await client.list_tools(cache_mode="bypass")
        except Exception:
            self.is_lost = True

    async def close(self) -> None:
        self._must_close.set()
        if not self._has_tried.is_set():
            self.task.cancel()
        await asyncio.wait([self.task])
        self._log.close()

    def explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        said = str(error) or type(error).__name__
        if self._refusal:
            said += f" (HTTP {self._refusal}; check its url and headers)"
        if not self._log.closed:
            self._log.seek(0)
            if tail := " ".join(self._config.without_secrets(self._log.read()).split()):
                said += f". It wrote: {tail[-_LOG_TAIL_CHARACTERS:]}"
        return self._config.without_secrets(said)

    async def _note_status(self, response: "httpx2.Response") -> None:
        """The SDK's errors leave it out."""
        if response.request.method == "POST":
            self._refusal = response.status_code if response.is_error else None

    async def _live(self) -> None:
        try:
            async with asyncio.timeout(START_SECONDS) as deadline, AsyncExitStack() as stack:
                self._client = await self._connect(stack)
                deadline.reschedule(None)
                self._has_tried.set()
                await self._must_close.wait()
        except Exception as error:
            self._problem = self.explain(error)
        finally:
            self._client = None
            self._has_tried.set()

    async def _connect(self, stack: AsyncExitStack) -> "Client":
        import httpx2
        from mcp import Client, StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        config = self._config
        if config.url:
            waits = httpx2.Timeout(None, connect=30)  # a call takes as long as its step may
            web = await stack.enter_async_context(
                httpx2.AsyncClient(headers=config.headers, timeout=waits)
            )
            web.event_hooks["response"].append(self._note_status)
            transport = streamable_http_client(config.url, http_client=web)
        else:
            program = StdioServerParameters(
                command=config.command, args=config.args, env=config.env, cwd=config.folder
            )
            transport = stdio_client(program, errlog=self._log)
        # A result that misses its schema is still the result of a call that has acted.
        return await stack.enter_async_context(Client(transport, validate_tool_results=False))
