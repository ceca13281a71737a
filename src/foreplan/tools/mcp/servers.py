"""`McpServers`, which starts the servers of a `.mcp.json` file, and the tools that they offer."""

import asyncio
import atexit
import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from foreplan._util.concurrency import run_in_thread
from foreplan._util.text import suggest
from foreplan.errors import NotSentError, ToolError, TransientError
from foreplan.plan import Effect, ToolSpec
from foreplan.plan.schemas.types import fields, kinds
from foreplan.plan.schemas.validation import mismatches
from foreplan.plan.values.display import as_text
from foreplan.plan.values.types import JsonDict, JsonList, JsonNumber, parse_text
from foreplan.tools.mcp.config import read_config
from foreplan.tools.mcp.connection import Connection
from foreplan.tools.mcp.schemas import current_schema
from foreplan.tools.protocol import ArgumentError, Tool, json_arguments

if TYPE_CHECKING:
    from mcp.types import CallToolResult, ToolAnnotations
    from mcp.types import Tool as ListedTool

_NO_REASON = "the tool failed, and did not say why"
_SURROGATE = re.compile("[\ud800-\udfff]")
_RESULT_KEY = "result"
"""A structured result must be an object, so servers put any other value under this key."""

logger = logging.getLogger("foreplan")


class McpServers:
    """The MCP servers of a configuration file, as a sync or async context manager.

    Entering starts the servers and lists their tools, and raises `ToolError` if one cannot be
    reached. Leaving stops them. A server that exits in between is restarted at the next call.

    Args:
        file: A `.mcp.json` file, or another host's configuration. Its commands are run, so name
            only one that you trust.
        only: The names of the servers to start. Defaults to all that are not disabled.
        inputs: The values of the file's `${input:ID}` placeholders, by id.
        open_url: Shows a person the address at which to sign in to a server, as `webbrowser.open`
            does. By default a browser is opened only if there is a terminal or `BROWSER` is set.

    Attributes:
        tools: The servers' tools, named `mcp__SERVER__TOOL`. They work only inside the block.

    Raises:
        InputError: The file cannot be read or is invalid, or lacks a server that `only` names.

    Example:
        ```python
        async with McpServers(".mcp.json") as servers:
            run = await Agent(servers.tools).run("What changed in the last commit?")
        ```
    """

    def __init__(
        self,
        file: str | os.PathLike[str],
        only: Iterable[str] | None = None,
        *,
        inputs: Mapping[str, str] | None = None,
        open_url: Callable[[str], object] | None = None,
    ) -> None:
        self.tools: list[Tool] = []
        self._file, self._open_url = Path(file), open_url
        names = [only] if isinstance(only, str) else None if only is None else list(only)
        self._configs = [] if names == [] else read_config(self._file, names, inputs)
        self._connections: list[Connection] = []

    def __enter__(self) -> Self:
        self._connections = [Connection(config, self._open_url) for config in self._configs]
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
            return await run_in_thread(self.__enter__, name="mcp start")
        except asyncio.CancelledError:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        await run_in_thread(self.close, name="mcp stop")

    def close(self) -> None:
        """Stop the servers. Calling this again does nothing."""
        atexit.unregister(self.close)
        connections, self._connections = self._connections, []
        for connection in connections:
            connection.close()

    def _tools_of(self, connection: Connection, listing: "Future[list[ListedTool]]") -> list[Tool]:
        config = connection.config
        try:
            by_name = {listed.name: listed for listed in listing.result()}
        except Exception as error:
            detail = config.redact(str(error) or type(error).__name__).rstrip(".")
            raise ToolError(f"{detail}. Check the entry `{config.name}` in {self._file}.") from None
        for pattern in config.untrusted:
            if by_name and not any(fnmatchcase(name, pattern) for name in by_name):
                hint = suggest(pattern, by_name, f"Check the entry in {self._file}.")
                raise ToolError(f"`{config.name}` has no tool `{pattern}` to mark untrusted.{hint}")
        for pattern in (name for patterns in config.allow_lists for name in patterns):
            if not any(config.is_listed(name, [pattern]) for name in by_name):
                hint = suggest(pattern, by_name)
                logger.warning("`%s` has no tool `%s` to allow.%s", config.name, pattern, hint)
        if by_name and not any(map(config.offers, by_name)):
            logger.warning("%s allows none of the tools of `%s`.", self._file, config.name)
        return [McpTool(connection, each) for name, each in by_name.items() if config.offers(name)]


class McpTool:
    """One tool of an MCP server. Its effect comes from the server's annotations."""

    def __init__(self, connection: Connection, listed: "ListedTool") -> None:
        self._connection, self._name = connection, listed.name
        self.credentials = connection.config.credentials
        returns, effect = current_schema(listed.output_schema or {}), _effect(listed.annotations)
        self._is_wrapped = list(fields(returns)) == [_RESULT_KEY]
        self.spec = ToolSpec(
            name=f"mcp__{connection.config.name}__{listed.name}",
            description=(listed.description or listed.title or "").strip(),
            parameters=current_schema(listed.input_schema),
            returns=fields(returns)[_RESULT_KEY] if self._is_wrapped else returns,
            effect=effect,
            approve=connection.config.needs_approval(
                listed.name, is_write=effect is not Effect.READ
            ),
            untrusted=any(fnmatchcase(listed.name, p) for p in connection.config.untrusted),
        )

    def validate(self, args: Mapping[str, Any]) -> None:
        """Raise `ArgumentError` unless the arguments match the tool's input schema."""
        args = self._json_arguments(args)
        if problems := mismatches(args, self.spec.parameters):
            raise ArgumentError("; ".join(problems))
        # The SDK would fail to encode it, and end the session that other calls are using.
        if _SURROGATE.search(json.dumps(args, ensure_ascii=False)):
            raise ArgumentError("an argument holds a lone surrogate, which MCP cannot carry")

    async def invoke(self, args: Mapping[str, Any]) -> Any:
        self.validate(args)
        is_write = self.spec.effect is not Effect.READ
        try:
            result = await self._connection.call(
                self._name, self._json_arguments(args), is_write=is_write
            )
        except TransientError as error:
            raise NotSentError(str(error), self.spec.name, error.retry_after) from None
        if result.is_error:
            detail = "\n".join(_texts(result)) or as_text(result.structured_content or _NO_REASON)
            raise ToolError(self._connection.config.redact(detail))
        if (structured := result.structured_content) is None:
            return _content(result, is_string=kinds(self.spec.returns) - {"null"} == {"string"})
        is_wrapped = self._is_wrapped and isinstance(structured, dict) and _RESULT_KEY in structured
        return structured[_RESULT_KEY] if is_wrapped else structured

    def _json_arguments(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """Convert arguments to JSON. As for a function, a number is accepted for a string."""
        args = json_arguments(args, self.spec)
        texts = {
            k for k, v in fields(self.spec.parameters).items() if kinds(v) - {"null"} == {"string"}
        }
        return {k: str(v) if k in texts and type(v) in (int, float) else v for k, v in args.items()}


def _effect(hints: "ToolAnnotations | None") -> Effect:
    if hints and hints.read_only_hint:
        return Effect.READ
    return Effect.IDEMPOTENT if hints and hints.idempotent_hint else Effect.WRITE


def _texts(result: "CallToolResult") -> list[str]:
    return [part.text for part in result.content if part.type == "text"]


def _parsed(text: str) -> Any:
    """Return the JSON list or object in a text part, or else the text itself."""
    value = parse_text(text) if text.lstrip().startswith(("[", "{")) else text
    return value if isinstance(value, JsonList | JsonDict) else text


def _content(result: "CallToolResult", *, is_string: bool) -> Any:
    """Convert an unstructured result. Servers send a list as one text part for each item."""
    if len(texts := _texts(result)) == len(result.content):
        whole = "\n".join(texts)
        if is_string:
            return whole
        if len(texts) < 2:
            return _parsed(whole)
        numbers = list(map(parse_text, texts))
        is_numeric = all(isinstance(number, JsonNumber) for number in numbers)
        return JsonList(numbers if is_numeric else map(_parsed, texts), whole)
    return [
        part.model_dump(mode="json", by_alias=True, exclude_none=True) for part in result.content
    ]
