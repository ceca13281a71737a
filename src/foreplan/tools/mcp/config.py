"""Reads an MCP configuration file: which servers it has, and which of them it leaves out.

Each host keeps its servers under a key of its own, and some keep them in a file with all their
other settings. Of those, only the ones that switch servers or tools off are read.
"""

import logging
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from foreplan._util.files import read_json, read_unfenced
from foreplan._util.text import suggest
from foreplan.errors import InputError
from foreplan.tools.mcp.entries import ServerConfig, ServerEntry, is_server
from foreplan.tools.mcp.variables import Variables

_SECTIONS = (
    *("mcpServers", "servers", "mcp.servers", "mcp.mcpServers", "amp.mcpServers"),
    *("context_servers", "mcp_servers"),
)
_COMMENT_MARKS = "$", "_", "//"
_ALLOWED_SERVERS = "mcp.allowed", "allowMCPServers"
_EXCLUDED_SERVERS = (
    *("mcp.excluded", "excludeMCPServers", "disabledMcpServers", "disabledMcpjsonServers"),
    "disabledServers",
)
_DENIED_TOOLS = "excludeTools", "tools.exclude", "permissions.deny", "amp.tools.disable"

logger = logging.getLogger("foreplan")


def read_config(
    path: Path, only: list[str] | None = None, inputs: Mapping[str, str] | None = None
) -> list[ServerConfig]:
    """Return the servers named in `only`, or else all that are not disabled.

    Args:
        path: A JSON file, which may have comments, or a TOML file.
        only: The names of the wanted servers.
        inputs: The values of `${input:ID}` placeholders, by id.

    Raises:
        InputError: The file or a chosen entry is invalid. The message has the line.
    """
    document, text = _read(path)
    if (servers := _servers(document)) is None:
        raise InputError(f'{path} names no server. Write {{"mcpServers": {{"NAME": {{...}}}}}}.')
    for name in only or ():
        if name not in servers:
            raise InputError(f"{path} has no server `{name}`.{suggest(name, servers)}")
    if not servers:
        logger.warning("%s has an empty list of servers.", path)
    declared = document.get("inputs") or _at(document, "mcp.inputs")
    variables = Variables(path, declared, inputs or {})
    denied = [*_names(document, *_DENIED_TOOLS), *_rules(document, False, "deny")]
    asked = [*_names(document, "permissions.ask"), *_rules(document, "ask")]
    entries = (ServerEntry(path, text, name, servers[name], variables) for name in only or servers)
    return [
        entry.config(denied, asked)
        for entry in entries
        if only or not (_is_excluded(entry.name, document) or entry.is_disabled)
    ]


def _read(path: Path) -> tuple[dict[str, Any], str]:
    if path.suffix.lower() != ".toml":
        document, text = read_json(path)
        return document if isinstance(document, dict) else {}, text
    try:
        return tomllib.loads(text := read_unfenced(path)), text
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def _servers(document: dict[str, Any]) -> dict[str, Any] | None:
    """Return the entries by name, from a host's section or from a bare map."""
    sections = (found for key in _SECTIONS if (found := _at(document, key)) is not None)
    if (section := next(sections, None)) is None:
        bare = document.get("mcp"), document
        maps = (each for each in bare if isinstance(each, dict))
        empty: Any = {} if document.get("mcp") == {} else None
        section = next((each for each in maps if any(map(is_server, each.values()))), empty)
    if isinstance(section, list) and all(isinstance(s, dict) and "name" in s for s in section):
        section = {str(server["name"]): server for server in section}
    if not isinstance(section, dict):
        return None
    return {
        name: settings
        for name, settings in section.items()
        if is_server(settings) or not (name.startswith(_COMMENT_MARKS) or name == "inputs")
    }


def _at(document: dict[str, Any], key: str) -> Any:
    """Return the setting at a dotted path, which a host may also write as a single key."""
    first, _, rest = key.partition(".")
    if key not in document and isinstance(document.get(first), dict):
        return _at(document[first], rest)
    return document.get(key)


def _names(document: dict[str, Any], *keys: str) -> Iterator[str]:
    for key in keys:
        listed = _at(document, key)
        yield from map(str, listed if isinstance(listed, list) else filter(None, [listed]))


def _is_excluded(server: str, document: dict[str, Any]) -> bool:
    is_limited = any(_at(document, key) is not None for key in _ALLOWED_SERVERS)
    is_allowed = not is_limited or server in _names(document, *_ALLOWED_SERVERS)
    return not is_allowed or server in _names(document, *_EXCLUDED_SERVERS)


def _rules(document: dict[str, Any], *verdicts: object) -> Iterator[str]:
    """Yield the tool patterns to which OpenCode's `tools` or `permission` gives such a verdict."""
    for rules in document.get("tools"), document.get("permission"):
        for pattern, verdict in rules.items() if isinstance(rules, dict) else [("*", rules)]:
            by_argument = verdict.values() if isinstance(verdict, dict) else [verdict]
            if any(each in verdicts for each in by_argument):
                yield pattern
