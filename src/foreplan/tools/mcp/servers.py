"""The servers of one `.mcp.json`, started together and stopped together."""

import asyncio
import atexit
import os
from collections.abc import Iterable
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Self

from foreplan.errors import ToolError
from foreplan.threads import in_thread
from foreplan.tools.mcp.config import read_config
from foreplan.tools.mcp.connection import Connection
from foreplan.tools.mcp.remote import McpTool
from foreplan.tools.protocol import Tool

if TYPE_CHECKING:
    from mcp.types import Tool as Listed


class McpServers:
    """Use it in a `with` or `async with` block, inside which `tools` work.

    Args:
        file: The configuration. Its commands are run, so name only a file that you trust.
        only: The servers to start. By default all that are not disabled.
    """

    def __init__(self, file: str | os.PathLike[str], only: Iterable[str] | None = None) -> None:
        self.tools: list[Tool] = []
        self._file = Path(file)
        names = [only] if isinstance(only, str) else None if only is None else list(only)
        self._configs = [] if names == [] else read_config(self._file, names)
        self._connections: list[Connection] = []

    def __enter__(self) -> Self:
        self._connections = [Connection(config) for config in self._configs]
        atexit.register(self.close)
        try:
            listings = [connection.list_tools() for connection in self._connections]
            self.tools = [
                tool
                for connection, listing in zip(self._connections, listings, strict=True)
                for tool in self._tools_of(connection, listing)
            ]
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        try:
            return await in_thread(self.__enter__, name="mcp start")
        except asyncio.CancelledError:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        await in_thread(self.close, name="mcp stop")

    def close(self) -> None:
        atexit.unregister(self.close)
        connections, self._connections = self._connections, []
        for connection in connections:
            connection.close()

    def _tools_of(self, connection: Connection, listing: "Future[list[Listed]]") -> list[Tool]:
        config = connection.config
        try:
            by_name = {listed.name: listed for listed in listing.result()}
        except Exception as error:
            said = config.without_secrets(str(error) or type(error).__name__).rstrip(".")
            raise ToolError(f"{said}. Check the entry `{config.name}` in {self._file}.") from None
        return [McpTool(connection, listed) for listed in by_name.values()]
