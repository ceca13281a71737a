"""The connection to one MCP server.

The SDK's client must be opened and closed by the same task, and several clients in reverse order.
So each `Connection` has its own thread and event loop, and can be called and closed from any task
on any loop. It has one `Session` at a time, and replaces a lost one at the next call.
"""

import asyncio
import logging
import tempfile
import threading
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, TextIO, TypeVar, cast

from foreplan.errors import ToolError, TransientError
from foreplan.plan.values.secrets import MASK
from foreplan.tools.mcp.entries import ServerConfig, Transport
from foreplan.tools.mcp.exchange import Exchange, NoAnswerError
from foreplan.tools.redaction import Credential, Redactor

if TYPE_CHECKING:
    import httpx2
    from mcp import Client
    from mcp.types import CallToolResult
    from mcp.types import Tool as ListedTool

Result = TypeVar("Result")

START_SECONDS = 120  # npx and uvx download a server on first use
SILENT_SECONDS = 600
"""How long a call may go without a result or a progress report, unless its server has a timeout."""

_WRONG_TRANSPORT_STATUSES = 400, 404, 405, 406
_CLOSE_SECONDS = 10
_LOG_TAIL_CHARACTERS = 500

# Otherwise Python prints the SDK's traceback for each banner that a server writes.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class Session:
    """One server process, or one HTTP session, and the task that owns its SDK client.

    Attributes:
        is_lost: A request has shown that the session is unusable.
    """

    def __init__(self, config: ServerConfig, open_url: Callable[[str], object] | None) -> None:
        self.is_lost = False
        self._config, self._open_url = config, open_url
        self._client: Client | None = None
        self._problem = "it was closed"
        # The server shares the file's offset. In append mode, our reads cannot move its writes.
        self._log = tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace")  # noqa: SIM115
        self._connect_finished, self._close_requested = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._run())

    async def client(self) -> "Client":
        """Wait for the handshake and return the client, or raise `TransientError`."""
        await self._connect_finished.wait()
        if self._client is None:
            raise TransientError(
                f"cannot reach the MCP server `{self._config.name}`: {self._problem}"
            )
        return self._client

    async def close(self) -> None:
        """End the session, by cancellation if it does not close in time."""
        self._close_requested.set()
        if self._connect_finished.is_set():  # the SDK's own shutdown can hang
            await asyncio.wait([self.task], timeout=_CLOSE_SECONDS)
        self.task.cancel()
        await asyncio.wait([self.task])
        self._log.close()

    def explain(self, error: BaseException, response: "httpx2.Response | None") -> str:
        """Describe an error, with its HTTP status and the end of the server's stderr, redacted."""
        from mcp.client.oauth import OAuthError

        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        detail = str(error) or type(error).__name__
        if response and response.is_error:
            advice = "" if isinstance(error, OAuthError) else "; check its url and headers"
            detail += f" (HTTP {response.status_code}{advice})"
        if not self._log.closed:
            self._log.seek(0)
            if tail := " ".join(self._config.redact(self._log.read()).split()):
                detail += f". It wrote: {tail[-_LOG_TAIL_CHARACTERS:]}"
        return self._config.redact(detail)

    async def _run(self) -> None:
        """Hold the session. Files often name the wrong HTTP transport, so both may be tried."""
        try:
            self._problem, status = await self._hold(self._config.transport)
            if status in _WRONG_TRANSPORT_STATUSES:
                other: Transport = "http" if self._config.transport == "sse" else "sse"
                problem, status = await self._hold(other)
                if status not in _WRONG_TRANSPORT_STATUSES:
                    self._problem = f"{self._problem}. Tried as {other}: {problem}"
        finally:
            self._client = None
            self._connect_finished.set()

    async def _hold(self, transport: Transport) -> tuple[str, int | None]:
        """Connect, and wait to be closed. Return why it ended, and a failed handshake's status."""
        from foreplan.tools.mcp.transports import open_client

        exchange = Exchange(self._config.start_timeout or START_SECONDS)
        log = cast("TextIO", self._log)  # on Windows it is a wrapper, with the same methods
        try:
            async with exchange.limited(), AsyncExitStack() as stack:
                self._client = await open_client(
                    self._config, transport, log, self._open_url, stack
                )
                exchange.lift_limit()
                self._connect_finished.set()
                await self._close_requested.wait()
        except Exception as error:
            response = None if self._client else exchange.response
            return self.explain(error, response), response.status_code if response else None
        return "it was closed", None


class Connection:
    """A thread-safe client for one server, which connects on first use."""

    def __init__(self, config: ServerConfig, open_url: Callable[[str], object] | None) -> None:
        self.config, self._open_url = config, open_url
        self._session: Session | None = None
        self._session_lock = asyncio.Lock()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="mcp", daemon=True)
        self._thread.start()

    def list_tools(self) -> "Future[list[ListedTool]]":
        """Start fetching all pages of the server's tool list."""
        return self._submit(self._list_tools())

    async def call(self, tool: str, args: Mapping[str, Any], *, is_write: bool) -> "CallToolResult":
        """Call a tool. A failed request raises the error that `RequestFailure` chooses."""
        if self._loop.is_closed():
            raise ToolError(f"the MCP server `{self.config.name}` has been closed. Keep it open.")
        return await asyncio.wrap_future(self._submit(self._call(tool, args, is_write)))

    def close(self) -> None:
        """End the session and stop the thread. This blocks."""
        if not self._loop.is_closed():
            self._submit(self._shut_down()).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _submit(self, coroutine: Coroutine[Any, Any, Result]) -> Future[Result]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    async def _list_tools(self) -> "list[ListedTool]":
        from mcp import MCPError, types

        session = await self._open_session()
        client, tools, cursors = await session.client(), [], set()
        cursor: str | None = None
        while cursor not in cursors:  # the last page has none, and a broken server repeats one
            cursors.add(cursor)
            try:
                async with Exchange(self.config.start_timeout or START_SECONDS).limited():
                    page = await client.list_tools(cursor=cursor)
            except NoAnswerError as error:
                raise TransientError(
                    f"the MCP server `{self.config.name}` did not list its tools: "
                    + session.explain(error, None)
                ) from None
            except MCPError as error:
                if error.code == types.METHOD_NOT_FOUND and not client.server_capabilities.tools:
                    return []  # it serves only resources or prompts
                raise
            tools += page.tools
            cursor = page.next_cursor
        return tools

    async def _call(self, tool: str, args: Mapping[str, Any], is_write: bool) -> "CallToolResult":
        if is_write:  # if it were sent to a dead server, its outcome would be unknown
            await self._probe()

        def send(client: "Client", exchange: Exchange) -> "Awaitable[CallToolResult]":
            async def on_progress(*_: object, **__: object) -> None:
                exchange.extend()

            callback = None if self.config.timeout else on_progress
            return client.call_tool(tool, dict(args), progress_callback=callback)

        result = await self._request(await self._open_session(), send, is_write=is_write)
        return self._without_tokens(result)

    def _without_tokens(self, result: "CallToolResult") -> "CallToolResult":
        """Mask any access token that a result quotes. The run knows only the other secrets."""
        if not self.config.tokens:
            return result
        tokens = Redactor(Credential("token", token) for token in self.config.tokens)
        text = result.model_dump_json(by_alias=True, exclude_unset=True)
        masked = tokens.replace(text, lambda found, quoted: MASK)
        return result if masked == text else result.model_validate_json(masked)

    async def _probe(self) -> None:
        session = await self._open_session()
        try:
            await self._request(
                session, lambda client, _: client.list_tools(cache_mode="bypass"), is_probe=True
            )
        except ToolError:
            if not session.is_lost:  # otherwise a new session's handshake will do as well
                raise

    async def _request(
        self,
        session: Session,
        request: "Callable[[Client, Exchange], Awaitable[Result]]",
        *,
        is_probe: bool = False,
        is_write: bool = False,
    ) -> Result:
        from foreplan.tools.mcp.errors import RequestFailure

        client = await session.client()
        exchange = Exchange(self.config.timeout or SILENT_SECONDS)
        try:
            async with exchange.limited():
                return await request(client, exchange)
        except Exception as error:
            failure = RequestFailure(error, exchange.response)
        session.is_lost |= failure.ends_session
        if failure.is_definitive:
            detail = self.config.redact(str(failure.error))
        else:
            detail = session.explain(failure.error, failure.response)
        raise failure.to_tool_error(self.config.name, detail, is_probe=is_probe, is_write=is_write)

    async def _open_session(self) -> Session:
        """Return the current session, or a new one if it was lost."""
        async with self._session_lock:
            if self._session and (self._session.is_lost or self._session.task.done()):
                await self._session.close()
                self._session = None
            self._session = self._session or Session(self.config, self._open_url)
            return self._session

    async def _shut_down(self) -> None:
        if self._session:
            await self._session.close()
        remaining = asyncio.all_tasks() - {asyncio.current_task()}
        for task in remaining:
            task.cancel()
        await asyncio.gather(*remaining, return_exceptions=True)
