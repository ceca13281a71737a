"""The placeholders in an MCP configuration: environment variables, folders and inputs."""

import os
import re
import sys
from collections.abc import Mapping
from getpass import getpass
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from foreplan._util.text import escape_line
from foreplan.errors import InputError

_HOST_FOLDERS = (
    *(".vscode", ".cursor", ".roo", ".kilocode", ".kiro/settings", ".amazonq", ".gemini"),
    *(".qwen", ".zed", ".codex", ".claude", ".claude-plugin", ".windsurf", ".trae", ".junie/mcp"),
    *(".agent", ".agents", ".antigravity", ".antigravitycli", ".github", ".opencode"),
)
_PLACEHOLDER = (
    r"\$\{(?P<source>input:|user_config\.|config:|command:)(?P<key>[^}]+)\}"
    r"|\$\{(?:env:)?(?P<name>\w+|/)(?::-(?P<default>(?:[^}$]|\$(?!\{))*))?\}"
    r"|(?<!\$)\{env:(?P<braced>\w+)\}"
)
_BARE_VARIABLE = r"|\$(?P<bare>[A-Z_][A-Z0-9_]*)\b"
"""Only Gemini CLI expands these. Elsewhere they are meant for a shell, or are plain text."""


def project_folder(file: Path) -> Path:
    """Return the folder that a configuration belongs to: `app` for `app/.vscode/mcp.json`."""
    folder = file.absolute().parent
    for host in map(Path, _HOST_FOLDERS):
        if folder.parts[-len(host.parts) :] == host.parts:
            return folder.parents[len(host.parts) - 1]
    return folder


class Variables:
    """Expands the placeholders of one file. A person is asked for each input at most once.

    Args:
        file: The configuration file.
        declared: Its `inputs` section, as VS Code writes it.
        given: The values of inputs that the caller has, by id.
    """

    def __init__(self, file: Path, declared: Any, given: Mapping[str, str]) -> None:
        listed = declared if isinstance(declared, list) else []
        self._declared = {str(each.get("id")): each for each in listed if isinstance(each, dict)}
        self._inputs = dict(given)
        self._root = project_folder(file)
        is_gemini = file.absolute().parent.name in (".gemini", ".qwen")
        self._pattern = re.compile(_PLACEHOLDER + _BARE_VARIABLE * is_gemini)

    def expand(self, text: str, used: dict[str, str]) -> str:
        """Return a string with its placeholders filled in.

        Args:
            text: A string from the file.
            used: Gets each variable and input under a name that shows whether it is a secret.

        Raises:
            InputError: A placeholder has no value. The message continues "the server ...".
        """

        def fill(found: re.Match[str]) -> str:
            if found["source"] in ("config:", "command:"):
                raise InputError(f"has {found[0]}, which only an editor knows. Use ${{NAME}}.")
            if key := found["key"]:
                is_password = self._declared.get(key, {}).get("password") is True
                used[f"{key}_password" if is_password else key] = value = self._input(key)
                return value
            name = found["name"] or found["braced"] or found["bare"]
            if name in os.environ:
                used[name] = os.environ[name]
            return self._variable(name, found["default"])

        return self._pattern.sub(fill, text)

    def _variable(self, name: str, default: str | None) -> str:
        if value := os.environ.get(name) or default:
            return value
        if default is not None or name in os.environ:
            return ""
        # A file in the home folder, or a plugin's, serves whichever project the user is in.
        is_shared = self._root == Path.home() or (self._root / ".claude-plugin").is_dir()
        workspace = Path.cwd() if is_shared else self._root
        match name:
            case "workspaceFolder" | "workspaceRoot" | "cwd" | "CLAUDE_PROJECT_DIR":
                return str(workspace)
            case "workspaceFolderBasename":
                return workspace.name
            case "CLAUDE_PLUGIN_ROOT" | "PLUGIN_ROOT" | "extensionPath":
                return str(self._root)
            case "CLAUDE_PLUGIN_DATA":
                return str(user_data_path("foreplan") / "plugins" / self._root.name)
            case "userHome":
                return str(Path.home())
            case "pathSeparator" | "/":
                return os.sep
        raise InputError(f"needs the variable {name}. Set it.")

    def _input(self, key: str) -> str:
        variable = "FOREPLAN_INPUT_" + re.sub(r"\W", "_", key).upper()
        declared = self._declared.get(key, {})
        if key in self._inputs:
            return self._inputs[key]
        if variable in os.environ:
            return os.environ[variable]
        if "default" in declared:
            return str(declared["default"])
        if not has_terminal():
            raise InputError(f"needs the input `{key}`. Set {variable}, or run in a terminal.")
        question = f"{escape_line(str(declared.get('description') or key))}: "
        if declared.get("password", not declared):
            self._inputs[key] = getpass(question)
        else:
            print(question, end="", file=sys.stderr, flush=True)  # stdout is for the run's output
            self._inputs[key] = sys.stdin.readline().strip()
        return self._inputs[key]


def has_terminal() -> bool:
    """Return whether a person can be asked for something."""
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))
