"""Reads an MCP configuration file: which servers it has, and which of them it leaves out.

Each host keeps its servers under a key of its own, and some keep them in a file with all their
other settings. Of those, only the ones that switch servers or tools off are read.
"""

import logging
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from foreplan._util.files import read_json, read_toml
from foreplan._util.text import suggest
from foreplan.errors import InputError
from foreplan.tools.mcp.entries import ServerConfig, ServerEntry, is_server
from foreplan.tools.mcp.variables import Variables

_OF_PROJECT = "projects[this folder]"
_SECTIONS = (
    *("mcpServers", "servers", "mcp.servers", "mcp.mcpServers", "amp.mcpServers"),
    *("context_servers", "mcp_servers", _OF_PROJECT),
)
_COMMENT_MARKS = "$", "_", "//"
_ALLOWED_SERVERS = "mcp.allowed", "allowMCPServers", "allowedMcpServers"
_EXCLUDED_SERVERS = (
    *("mcp.excluded", "excludeMCPServers", "disabledMcpServers", "disabledMcpjsonServers"),
    *("disabledServers", "deniedMcpServers"),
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
    document = _with_project(document)
    if (servers := _servers(path, document)) is None:
        raise InputError(f'{path} names no server. Write {{"mcpServers": {{"NAME": {{...}}}}}}.')
    for name in only or ():
        if name not in servers:
            raise InputError(f"{path} has no server `{name}`.{suggest(name, servers)}")
    if not servers:
        logger.warning("%s has an empty list of servers.", path)
    _require_rules_by_name(path, document)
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
    document, text = read_toml(path) if path.suffix.lower() == ".toml" else read_json(path)
    return document if isinstance(document, dict) else {}, text


def _with_project(document: dict[str, Any]) -> dict[str, Any]:
    """Add the servers that `~/.claude.json` has, or switches off, for the current project."""
    projects = document.get("projects")
    if not isinstance(projects, dict):
        return document
    repositories = (folder for folder in Path.cwd().parents if (folder / ".git").exists())
    folders = (folder.as_posix() for folder in (Path.cwd(), *islice(repositories, 1)))
    project = next((each for name in folders if isinstance(each := projects.get(name), dict)), {})
    off = [*_names(document, *_EXCLUDED_SERVERS), *_names(project, *_EXCLUDED_SERVERS)]
    return document | {"disabledServers": off, _OF_PROJECT: project.get("mcpServers") or None}


def _servers(path: Path, document: dict[str, Any]) -> dict[str, Any] | None:
    """Return the entries by name, from a host's section or from a bare map."""
    present = [key for key in _SECTIONS if _at(document, key) is not None]
    first, *others = [key for key in present if _at(document, key)] or present or [""]
    if others and _at(document, first):
        logger.warning(
            "%s: only the servers under `%s` are used, not `%s`.", path, first, others[0]
        )
    if (section := _at(document, first)) is None:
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
        for each in listed if isinstance(listed, list) else filter(None, [listed]):
            yield str(each.get("serverName") if isinstance(each, dict) else each)


def _require_rules_by_name(path: Path, document: dict[str, Any]) -> None:
    """Refuse a rule that picks servers by their command or address, which is not matched here."""
    for key in *_ALLOWED_SERVERS, *_EXCLUDED_SERVERS:
        listed = _at(document, key)
        rules = listed if isinstance(listed, list) else [listed]
        if any(isinstance(rule, dict) and rule.keys() != {"serverName"} for rule in rules):
            raise InputError(f'{path}: a rule in "{key}" cannot be enforced. Use "serverName".')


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
