"""One server's entry in an MCP configuration, in the spellings of the common hosts.

Keys are first translated to one spelling each, then validated and expanded. A key of another host
is ignored, unless it looks like a typo or like a restriction.
"""

import io
import json
import os
import re
import shlex
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, NoReturn
from urllib.parse import urlsplit

from foreplan._util.files import read_text
from foreplan._util.http import is_http_url
from foreplan._util.text import is_lifted, looks_restrictive
from foreplan.errors import InputError
from foreplan.tools.mcp.variables import Variables, project_folder
from foreplan.tools.redaction import Credential, Redactor, find_credentials

Transport = Literal["stdio", "http", "sse"]

_TRANSPORTS: dict[str, Transport] = {
    **dict.fromkeys(("stdio", "local"), "stdio"),
    **dict.fromkeys(("http", "https", "remote", "url", "streamable", "streamablehttp"), "http"),
    **dict.fromkeys(("httpstream", "httpstreaming", "httpstreamable"), "http"),
    "sse": "sse",
}
_SYNONYMS = {
    **dict.fromkeys(("transport", "transportType"), "type"),
    **dict.fromkeys(("serverUrl", "serverURL", "httpUrl", "baseUrl"), "url"),
    **dict.fromkeys(("workingDirectory", "working_directory"), "cwd"),
    "environment": "env",
    "http_headers": "headers",
    "auth": "oauth",
}
_COMMON_KEYS = (
    *("type", "command", "args", "env", "cwd", "url", "headers"),
    *("disabled", "untrusted", "includeTools", "excludeTools", "disabledTools"),
)
_ALLOW_LISTS = (
    *("tools", "includeTools", "allowedTools", "enabledTools"),
    *("include_tools", "allowed_tools", "enabled_tools"),
)
_DENY_LISTS = (
    *("excludeTools", "excludedTools", "disabledTools", "disallowedTools", "blockedTools"),
    *("exclude_tools", "disabled_tools"),
)
_APPROVAL_KEYS = "default_tools_approval_mode", "approval_mode"
_APPROVAL_MODES = "auto", "approve", "prompt", "writes"
"""Codex's values. Its `approve` means that a call needs no approval."""
_AUTO_APPROVALS = "alwaysAllow", "autoApprove"
"""These only lift a host's own prompts. They lift no approval here."""
_MAX_SECONDS = 3600
"""The longest `timeout` that the hosts which count it in seconds accept."""


@dataclass(frozen=True, repr=False)
class OAuthConfig:
    """A server's OAuth settings. Without a `client_id`, the client registers itself."""

    client_id: str = ""
    client_secret: str = ""
    issuer: str = ""
    scopes: list[str] | None = None
    redirect_uri: str = ""


@dataclass(frozen=True, repr=False)
class ServerConfig:
    """How to start or reach one server. It has either a `command` or a `url`.

    Attributes:
        folder: The working directory of the command.
        variables: The environment variables and inputs that the entry uses, with their values.
        oauth: How to sign in if the server asks for that, or `None` not to.
        timeout: The seconds that a call may take, if the entry says.
        start_timeout: The seconds that the server may take to start, likewise.
        untrusted: The names or patterns of the tools whose results are untrusted.
        allow_lists: Lists of such patterns. A tool is offered only if it is on each.
        denied: The patterns of the tools that are not offered.
        asked: The patterns of the tools whose calls wait for approval.
        asks_writes: Whether every write does.
        tokens: The access tokens that have been sent so far, which must be masked.
    """

    name: str
    folder: Path
    transport: Transport = "stdio"
    command: str = ""
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    oauth: OAuthConfig | None = None
    timeout: float | None = None
    start_timeout: float | None = None
    untrusted: list[str] = field(default_factory=list)
    allow_lists: list[list[str]] = field(default_factory=list)
    denied: list[str] = field(default_factory=list)
    asked: list[str] = field(default_factory=list)
    asks_writes: bool = False
    tokens: set[str] = field(default_factory=set)

    @property
    def credentials(self) -> list[Credential]:
        """The secrets in the server's variables, environment, headers, options and URLs."""
        given = *self.variables.items(), *self.env.items(), *self.headers.items()
        options = re.findall(r"(?m)^--([\w-]+)[=\n](.+)", "\n".join(self.args))
        addresses = [("url", text) for text in (self.url, *self.args)]
        client = [("client_secret", self.oauth.client_secret)] if self.oauth else []
        named = *given, *options, *addresses, *client
        return [found for name, value in named for found in find_credentials(name, value)]

    def redact(self, text: str) -> str:
        """Mask the server's secrets in an error message, which will be journaled."""
        tokens = [Credential("token", token) for token in self.tokens.copy()]
        return Redactor([*self.credentials, *tokens]).redact(text)

    def offers(self, tool: str) -> bool:
        """Return whether the configuration lets plans call one of the server's tools."""
        is_allowed = all(self.is_listed(tool, patterns) for patterns in self.allow_lists)
        # A rule on arguments, such as `run(rm *)`, cannot be enforced, so it denies every call.
        return is_allowed and not self.is_listed(tool, (p.partition("(")[0] for p in self.denied))

    def needs_approval(self, tool: str, *, is_write: bool = True) -> bool:
        """Return whether the configuration has a person approve each call of a tool."""
        is_asked = self.is_listed(tool, (pattern.partition("(")[0] for pattern in self.asked))
        return is_asked or (is_write and self.asks_writes)

    def is_listed(self, tool: str, patterns: Iterable[str]) -> bool:
        """Return whether a pattern matches a tool's own name, or the name that a host gives it."""
        names = [tool]
        for server in self.name, re.sub(r"[^\w-]", "_", self.name):
            names += f"{server}_{tool}", f"{server}__{tool}", f"mcp_{server}_{tool}"
            names += f"mcp__{server}__{tool}", f"mcp__{server}"
        return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)


def is_server(settings: Any) -> bool:
    """Return whether a value looks like a server's entry."""
    keys = {_SYNONYMS.get(key, key) for key in settings} if isinstance(settings, dict) else set()
    return bool(keys & {"command", "url", "type"})


class ServerEntry:
    """One server's unvalidated settings, with the file's text for locating errors."""

    def __init__(self, path: Path, text: str, name: str, settings: Any, variables: Variables):
        self.name = name
        self._path, self._text, self._variables = path, text, variables
        self._used: dict[str, str] = {}
        if not isinstance(settings, dict):
            self._refuse('must be an object, with a "command" or a "url".')
        self._settings = _in_one_spelling(settings)
        self._by_tool: dict[str, dict[str, Any]] = {}
        tools = self._settings.get("tools")
        if isinstance(tools, dict) and all(isinstance(each, dict) for each in tools.values()):
            self._by_tool = self._settings.pop("tools")  # Codex's settings, and not a list

    @property
    def is_disabled(self) -> bool:
        """Whether the entry is switched off."""
        is_on = self._flag("enabled", True) and self._flag("isActive", True)
        return self._flag("disabled", False) or not is_on

    def config(self, denied: list[str], asked: list[str]) -> ServerConfig:
        """Validate the settings and expand their placeholders, or raise `InputError`.

        Args:
            denied: The patterns of the tools that the whole file denies.
            asked: The patterns of those whose calls it has a person approve.
        """
        self._require_known_keys()
        transport = self._transport()
        is_marked = self._settings.get("untrusted", False)
        mode = self._approval_mode(self._settings)
        prompted = (tool for tool, each in self._by_tool.items() if self._approval_mode(each))
        off = (tool for tool, each in self._by_tool.items() if each.get("enabled") is False)
        return ServerConfig(
            self.name,
            self._location("cwd") or project_folder(self._path),
            transport,
            **(self._program() if transport == "stdio" else self._endpoint()),
            variables=self._used,
            timeout=self._number("tool_timeout_sec") or self._timeout(),
            start_timeout=self._number("startup_timeout_sec"),
            untrusted=["*"] * is_marked if isinstance(is_marked, bool) else self._list("untrusted"),
            allow_lists=[self._tools(key) for key in _ALLOW_LISTS if key in self._settings],
            denied=[*denied, *off, *(name for key in _DENY_LISTS for name in self._tools(key))],
            asked=["*"] if mode == "prompt" else [*asked, *prompted],
            asks_writes=mode == "writes",
        )

    def _require_known_keys(self) -> None:
        of_tools = (item for each in self._by_tool.values() for item in each.items())
        for key, value in *self._settings.items(), *of_tools:
            if key in (
                *_COMMON_KEYS,
                *_ALLOW_LISTS,
                *_DENY_LISTS,
                *_AUTO_APPROVALS,
                *_APPROVAL_KEYS,
            ):
                continue
            if match := get_close_matches(key.lower(), _COMMON_KEYS, n=1, cutoff=0.85):
                self._refuse(f'has no setting "{key}". Did you mean "{match[0]}"?', key)
            if key == "headersHelper":
                self._refuse('has a "headersHelper", which is not run. Use "headers".', key)
            is_off = value in ([], {}, "") or is_lifted(key, value)
            if (looks_restrictive(key) or key == "readOnly") and not is_off:
                self._refuse(
                    f'has "{key}", which cannot be enforced. Choose its tools with '
                    '"includeTools" or "excludeTools" instead.',
                    key,
                )

    def _approval_mode(self, settings: dict[str, Any]) -> str | None:
        """Return "prompt" or "writes" if a server's or a tool's settings ask for approvals."""
        key = next(filter(settings.__contains__, _APPROVAL_KEYS), "")
        if (mode := settings.get(key, "auto")) not in _APPROVAL_MODES:
            self._refuse(f'needs one of {", ".join(_APPROVAL_MODES)} for "{key}".', key)
        return mode if mode in ("prompt", "writes") else None

    def _transport(self) -> Transport:
        written = self._string("type")
        transport = _TRANSPORTS.get(re.sub(r"[\W_]", "", written).lower())
        if written and not transport:
            self._refuse(f'has the type "{written}". Use "stdio", "http" or "sse".', "type")
        has_command, has_url = (bool(self._settings.get(key)) for key in ("command", "url"))
        if has_command == has_url and not (transport and has_command):
            self._refuse('needs either a "command" or a "url".')
        if not has_url or (has_command and transport == "stdio"):
            return "stdio"
        return "sse" if transport == "sse" else "http"

    def _program(self) -> dict[str, Any]:
        command, args = self._path_text("command"), self._list("args")
        folder = self._location("cwd") or project_folder(self._path)
        is_line = " " in command and "\\" not in command
        if is_line and not (shutil.which(command) or shutil.which(folder / command)):
            command, *args = *self._split(), *args  # as Cursor does
        env = self._env_file() | self._map("env")
        env |= {name: os.environ[name] for name in self._list("env_vars") if name in os.environ}
        return {"command": os.path.expanduser(command), "args": args, "env": env}  # noqa: PTH111

    def _split(self) -> list[str]:
        """Split a command line, before its placeholders bring in spaces or quotes."""
        try:
            words = shlex.split(self._settings["command"])
        except ValueError:
            words = []
        if not words:
            self._refuse('has an unclosed quote or no program in "command".', "command")
        return [self._expand(word, "command") for word in words]

    def _env_file(self) -> dict[str, str]:
        if not (file := self._location("envFile")):
            return {}
        from dotenv import dotenv_values

        try:
            values = dotenv_values(stream=io.StringIO(read_text(file)), interpolate=False)
        except InputError as error:
            self._refuse(f'needs its "envFile": {error}', "envFile")
        return {name: value for name, value in values.items() if value is not None}

    def _endpoint(self) -> dict[str, Any]:
        if not is_http_url(url := self._string("url")):
            self._refuse("needs a url such as https://example.com/mcp.", "url")
        headers = self._map("headers")
        for header, name in self._map("env_http_headers").items():
            headers |= {header: os.environ[name]} if os.environ.get(name) else {}
        if name := self._string("bearer_token_env_var"):
            headers["Authorization"] = self._expand(f"Bearer ${{{name}}}", "bearer_token_env_var")
        has_login = "authorization" in map(str.lower, headers) or "@" in urlsplit(url).netloc
        return {"url": url, "headers": headers, "oauth": None if has_login else self._oauth()}

    def _oauth(self) -> OAuthConfig | None:
        written = self._settings.get("oauth")
        settings = written if isinstance(written, dict) else {}
        if written is False or settings.get("enabled") is False:
            return None
        keys = {key.replace("_", "").lower(): value for key, value in settings.items()}

        def text(key: str) -> str:
            value = keys.get(key) or ""
            parts = value if isinstance(value, list) else [value]
            return " ".join(self._expand(part, "oauth") for part in parts)

        port = text("callbackport")
        if port and not (port.isdecimal() and int(port) < 2**16):
            self._refuse('needs a port number for "callbackPort".', "callbackPort")
        metadata = text("authservermetadataurl")
        scopes = text("scopes") or text("scope") or " ".join(self._list("oauthScopes"))
        return OAuthConfig(
            text("clientid"),
            text("clientsecret"),
            text("issuer") or re.sub(r"/\.well-known/[\w-]+", "", metadata),
            scopes.split() or self._list("scopes") or None,
            text("redirecturi") or (port and f"http://localhost:{port}/callback"),
        )

    def _timeout(self) -> float | None:
        """Return `timeout` in seconds. Cline and Roo Code count those, others milliseconds."""
        if (number := self._number("timeout")) is None:
            return None
        is_clines = any(key in self._settings for key in _AUTO_APPROVALS)
        return number if number < 1000 or (is_clines and number <= _MAX_SECONDS) else number / 1000

    def _tools(self, key: str) -> list[str]:
        if isinstance(listed := self._settings.get(key), str):
            return [name.strip() for name in listed.split(",")]
        if listed and isinstance(listed, list) and all(isinstance(t, dict) for t in listed):
            return [str(tool.get("name")) for tool in listed if tool.get("enabled") is not False]
        return self._list(key)

    def _flag(self, key: str, default: bool) -> bool:
        if not isinstance(value := self._settings.get(key, default), bool):
            self._refuse(f'needs true or false for "{key}".', key)
        return value

    def _number(self, key: str) -> float | None:
        value = self._settings.get(key, 0)
        if not re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", str(value)):
            self._refuse(f'needs a positive number for "{key}".', key)
        return float(value) or None

    def _string(self, key: str) -> str:
        if not isinstance(value := self._settings.get(key, ""), str):
            self._refuse(f'needs a string for "{key}".', key)
        return self._expand(value, key)

    def _list(self, key: str) -> list[str]:
        if not isinstance(value := self._settings.get(key, []), list) or not _are_plain(value):
            self._refuse(f'needs a list of strings for "{key}".', key)
        return [self._expand(part, key) for part in value]

    def _map(self, key: str) -> dict[str, str]:
        value = self._settings.get(key) or {}
        if not isinstance(value, dict) or not _are_plain(filter(None, value.values())):
            self._refuse(f'needs an object of strings for "{key}".', key)
        return {name: self._expand(part, key) for name, part in value.items() if part is not None}

    def _path_text(self, key: str) -> str:
        if re.search(r"[\0\b\f\n\r\t]", text := self._string(key)):  # as in `C:\new\tools`
            self._refuse(f'has a lone backslash in "{key}". Write each twice.', key)
        return text

    def _location(self, key: str) -> Path | None:
        try:
            text = self._path_text(key)
            return project_folder(self._path) / Path(text).expanduser() if text else None
        except RuntimeError:
            self._refuse("names a home directory that does not exist. Write the path out.", key)

    def _expand(self, value: object, key: str) -> str:
        if not isinstance(value, str):
            return json.dumps(value)
        try:
            return self._variables.expand(value, self._used)
        except InputError as error:
            self._refuse(str(error), key)

    def _refuse(self, problem: str, key: str = "") -> NoReturn:
        quote = "" if self._path.suffix.lower() == ".toml" else '"'
        start = max(self._text.find(f"{quote}{self.name}{quote}"), 0)
        place = max(self._text.find(f"{quote}{key}{quote}", start), start) if key else start
        line = self._text.count("\n", 0, place) + 1
        raise InputError(f"{self._path}, line {line}: the server `{self.name}` {problem}") from None


def _in_one_spelling(written: dict[str, Any]) -> dict[str, Any]:
    """Return the settings under their usual keys, which win over a synonym, and without nulls."""
    settings = {key: value for key, value in written.items() if value is not None}
    if isinstance(settings.get("transport"), dict):
        settings = settings.pop("transport") | settings
    match settings.get("command"):
        case {"path": program}:  # Zed
            settings |= settings["command"] | {"command": program}
        case [program, *args] if isinstance(more := settings.get("args", []), list):  # OpenCode
            settings |= {"command": program, "args": [*args, *more]}
    usual = {key: value for key, value in settings.items() if key not in _SYNONYMS}
    return {_SYNONYMS[key]: value for key, value in settings.items() if key in _SYNONYMS} | usual


def _are_plain(values: Iterable[Any]) -> bool:
    return all(isinstance(value, str | int | float) for value in values)
