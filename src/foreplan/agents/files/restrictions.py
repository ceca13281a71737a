"""Reads the keys that restrict an agent or a skill. Each is honoured or refused, never ignored."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NoReturn

from foreplan._util.frontmatter import Entry, Keys
from foreplan._util.text import is_lifted, looks_restrictive
from foreplan.agents.files.policy import Policy
from foreplan.errors import InputError
from foreplan.plan.spec import ASK_USER

ALLOWED = "allowed-tools"
DISALLOWED = "disallowed-tools"
_MANUAL = "disable-model-invocation"
KEYS = (
    ALLOWED,
    DISALLOWED,
    _MANUAL,
    "permissionMode",
    "hooks",
    "isolation",
    "readonly",
    "enabled",
    "disabled",
)

_MODES = "default", "manual", "acceptedits", "auto", "dontask", "plan", "bypasspermissions"
_FILE_EDITORS = "Edit", "MultiEdit", "NotebookEdit", "Write"
_QUESTION_TOOLS = "AskUserQuestion", ASK_USER.name
_TOOL_EVENTS = (
    *("PreToolUse", "PostToolUse", "PostToolUseFailure", "PermissionRequest", "PermissionDenied"),
)
_NOTIFICATIONS = "SessionStart", "SessionEnd", "SubagentStart", "Notification", "pre", "post"
"""Hooks that cannot block anything. The last two are common, and Claude Code does not run them."""
_MISSPELLED = re.compile(r"(dis+)?al+ow(ed)?\W?_?tools?\W*", re.IGNORECASE)
_NAME = re.compile(r"([^\s,()]*+)(\s*+\()?")
_RULE_TOKEN = re.compile(r"""\\.|"(?:\\.|[^"\\])*+"|(?<!\w)'[^']*+'|[()]""", re.DOTALL)
_UNBALANCED = "the parentheses in this list of tools do not match. Write a rule like `Bash(git *)`."


class UnusableError(InputError):
    """A file is valid, but is switched off or has a restriction that cannot be enforced."""


def read_policy(keys: Keys, known: Collection[str], notices: list[str]) -> Policy:
    """Return the restrictions in a file's front matter.

    Args:
        keys: The front matter.
        known: The keys that have a meaning in this kind of file.
        notices: Gets a message for anything that has no effect here.

    Raises:
        InputError: A restriction is invalid, or cannot be enforced.
    """
    for key, entry in keys.items():
        if key not in known:
            _require_harmless(key, entry)
    for key, is_off in ("disabled", True), ("enabled", False):
        if keys[key].flag(not is_off) is is_off:
            refuse(keys[key], f"{keys[key].name} switches this file off. Take that line out.")
    policy = Policy(_deny_list(keys[DISALLOWED]), tuple(_hooked_tools(keys["hooks"], notices)))
    mode = keys["permissionMode"].choice(_MODES, "bypasspermissions")
    limits_to_reads = {
        "permissionMode": mode in ("plan", "dontask"),
        "isolation": keys["isolation"].text("none").lower() not in ("none", "false"),
        "readonly": keys["readonly"].flag(False),
    }
    causes = (f"`{key}: {keys[key].text()}`" for key, holds in limits_to_reads.items() if holds)
    return replace(
        policy,
        read_only_by=next(causes, None),
        approves_writes=mode != "bypasspermissions",
        exempt=_FILE_EDITORS if mode == "acceptedits" else (),
        asks_person=mode != "dontask" and not any(map(policy.denies, _QUESTION_TOOLS)),
        is_manual=keys[_MANUAL].flag(False),
    )


def _require_harmless(key: str, entry: Entry) -> None:
    if found := _MISSPELLED.fullmatch(key):
        meant = DISALLOWED if found[1] else ALLOWED
        entry.refuse(f"there is no key `{key}`. Did you mean `{meant}`?")
    is_set = entry.node and entry.node.value
    if looks_restrictive(key) and is_set and not is_lifted(key, entry.value()):
        refuse(
            entry,
            f"`{key}` looks like a restriction, and cannot be enforced. List the tools under "
            f"`{ALLOWED}` or `{DISALLOWED}` instead, or take it out.",
        )


def _hooked_tools(hooks: Entry, notices: list[str]) -> Iterator[str]:
    """Yield the matcher of each hook on tool calls, and refuse another hook that can block."""
    for group in hooks.items():
        for event, listed in group.keys().items():
            if event in _TOOL_EVENTS:
                for hook in listed.items():
                    yield (hook.is_mapping and hook.keys()["matcher"].text().strip()) or "*"
            elif event in _NOTIFICATIONS:
                notices.append(f"Its `{event}` hook is not run.")
            elif listed.items():
                refuse(listed, f"a `{event}` hook can block, and hooks are not run. Take it out.")


def refuse(entry: Entry, problem: str) -> NoReturn:
    """Raise an `UnusableError` that starts with an entry's file and line."""
    raise UnusableError(f"{entry.path}, line {entry.line}: {problem}")


def allow_list(listed: Entry) -> tuple[str, ...]:
    """Return the entries of a list of allowed tools. One that could allow too much is an error."""
    entries = _tool_list(listed)
    if len(entries) > 1 and any(not entry.strip("*") for entry in entries):  # probably a bullet
        listed.refuse("a lone `*` allows every tool, and others are listed too. Keep it or them.")
    return entries


def _deny_list(listed: Entry) -> tuple[str, ...]:
    """Return each way to read a list of denied tools, since a name that is missed allows one."""
    entries = _tool_list(listed)
    whole = (part.strip() for item in listed.items() for part in item.text().split(","))
    with_spaces = (name for name in whole if name.startswith("mcp__") and "(" not in name)
    unquoted = (entry.strip("[]\"'`;") for entry in entries)
    return tuple(dict.fromkeys([*entries, *unquoted, *with_spaces]))


def _tool_list(listed: Entry) -> tuple[str, ...]:
    """Return the names and rules in a list of tools, or in a string of them."""
    return tuple(entry for item in listed.items() for entry in split_tools(item, item.text()))


def split_tools(item: Entry, written: str) -> Iterator[str]:
    """Split an item's text at spaces and commas, but not inside a rule's parentheses."""
    text, position = unicodedata.normalize("NFKC", written), 0
    while position < len(text):
        found = _NAME.match(text, position)
        assert found is not None
        name, position = found[1], found.end()
        if found[2]:
            end = _end_of_rule(text, position) or item.refuse(_UNBALANCED)
            rule, position = text[position : end - 1].strip(), end
            yield name if name and rule == "*" else f"{name}({rule})"
        elif name:
            yield name
        elif text[position] == ")":
            item.refuse(_UNBALANCED)
        else:
            position += 1


def _end_of_rule(text: str, start: int) -> int | None:
    """Return the position after a rule's closing parenthesis, skipping quotes and escapes."""
    depth = 1
    for token in _RULE_TOKEN.finditer(text, start):
        depth += (token[0] == "(") - (token[0] == ")")
        if not depth:
            return token.end()
    return None
