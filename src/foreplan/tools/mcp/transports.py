"""Opens an SDK client over stdio, streamable HTTP, or the older HTTP with server-sent events."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any, TextIO

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from foreplan._util.http import bypasses_proxy
from foreplan.tools.mcp.entries import ServerConfig, Transport
from foreplan.tools.mcp.exchange import CURRENT_EXCHANGE
from foreplan.tools.mcp.oauth import SignIn


async def open_client(
    config: ServerConfig,
    transport: Transport,
    log: TextIO,
    open_url: Callable[[str], object] | None,
    stack: AsyncExitStack,
) -> Client:
    """Connect to a server.

    Args:
        config: The server.
        transport: The transport to use.
        log: The file for a program's stderr.
        open_url: Shows a person the page for signing in.
        stack: Gets what must be closed to end the session.
    """
    if transport == "stdio":
        program = StdioServerParameters(
            command=config.command, args=config.args, env=config.env, cwd=config.folder
        )
        streams: Any = stdio_client(program, errlog=log)
    elif transport == "sse":
        streams = sse_client(
            config.url,
            httpx_client_factory=lambda *_, **__: _SseClient(config, open_url),
            max_sse_event_size=None,
        )
    else:
        streams = streamable_http_client(
            config.url,
            http_client=await stack.enter_async_context(_HttpClient(config, open_url)),
            max_sse_event_size=None,  # or a result of over 1 MB would be lost
            keep_open_on_network_error=True,  # or one call's error would end all the others
        )
    # A result that violates its schema must not fail a call that has already acted.
    mode = "legacy" if transport == "sse" else "auto"
    return await stack.enter_async_context(Client(streams, mode=mode, validate_tool_results=False))


class _HttpClient(httpx2.AsyncClient):
    """A client that signs in if it is asked to, and notes each response in its `Exchange`."""

    def __init__(self, config: ServerConfig, open_url: Callable[[str], object] | None) -> None:
        self._server = config
        super().__init__(
            headers=config.headers,
            auth=SignIn(config.url, config.oauth, open_url).auth if config.oauth else None,
            timeout=httpx2.Timeout(None, connect=30),  # the exchange limits the rest
            trust_env=not bypasses_proxy(config.url),
            event_hooks={"request": [self._note_request], "response": [self._note_response]},
        )

    async def _note_request(self, request: httpx2.Request) -> None:
        if self._server.oauth and (header := request.headers.get("Authorization")):
            self._server.tokens.add(header.removeprefix("Bearer "))
        if request.method == "POST" and (exchange := CURRENT_EXCHANGE.get()):
            exchange.response = None  # the 401 of an earlier attempt says nothing of this one

    async def _note_response(self, response: httpx2.Response) -> None:
        if self._is_telling(response) and (exchange := CURRENT_EXCHANGE.get()):
            exchange.response = response

    def _is_telling(self, response: httpx2.Response) -> bool:
        return response.request.method == "POST"


class _SseClient(_HttpClient):
    """A client for the older transport, where each result comes on one shared stream.

    After a POST that fails, the SDK would send nothing more, and leave the request waiting. So
    the failure goes to the request's `Exchange`, and the SDK is told that the POST was accepted.
    """

    def _is_telling(self, response: httpx2.Response) -> bool:
        return response.is_error

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.method != "POST" or not (exchange := CURRENT_EXCHANGE.get()):
            return await super().send(request, **options)
        options["stream"] = False
        try:
            response = await super().send(request, **options)
        except httpx2.HTTPError as error:
            lost = ConnectionClosedError(types.CONNECTION_CLOSED, str(error) or repr(error))
            lost.__cause__ = error
            exchange.fail(lost)
        else:
            if not response.is_error:
                return response
            kind = SessionNotFoundError if response.status_code == 404 else MCPError
            exchange.fail(kind(types.INTERNAL_ERROR, "the message was not accepted"))
        return httpx2.Response(202, request=request)
