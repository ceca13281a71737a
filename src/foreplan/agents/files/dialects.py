"""Tells an agent file of this project's format from a Claude Code sub-agent.

The two look alike, and differ in three ways. In Claude Code a `---` line in the body is plain
Markdown, unknown keys are ignored, and a listed tool or skill need not exist. Many files have only
`name` and `description`, and could be either, so those get the reading that fits what they hold.
"""

import re
from enum import Enum, auto
from pathlib import Path

from foreplan._util.frontmatter import Keys, Section
from foreplan.agents.files import restrictions

_OWN_KEYS = (
    *("parameters", "subagents", "planning", "ref_resolution", "user_prompt_template"),
    *("terminal_tools", "response_mode", "signals", "output_schema"),
)
_CLAUDE_KEYS = (
    *restrictions.KEYS,
    *("maxTurns", "mcpServers", "effort", "color", "memory", "background", "initialPrompt"),
)
MODEL_KEYS = "model", "provider", "temperature", "reasoning_effort", "context_tokens"
KEYS = (
    "id",
    "name",
    "role",
    "description",
    "tools",
    "skills",
    *_OWN_KEYS,
    *MODEL_KEYS,
    *_CLAUDE_KEYS,
)

HOST_TOOLS = {
    *("Agent", "AskUserQuestion", "Bash", "BashOutput", "Edit", "ExitPlanMode", "Glob", "Grep"),
    *("KillBash", "KillShell", "LS", "LSP", "MultiEdit", "NotebookEdit", "NotebookRead"),
    *("PowerShell", "Read", "SendMessage", "Skill", "SlashCommand", "Task", "TaskCreate"),
    *("TaskGet", "TaskList", "TaskUpdate", "TodoRead", "TodoWrite", "ToolSearch", "WebFetch"),
    *("WebSearch", "Write"),
}
"""The tools that Claude Code has built in. agent_framework has some of them too."""

_MODEL_ALIAS = re.compile(
    r"(inherit|default|best|fast|auto|sonnet|opus|opusplan|haiku|fable)(\[\w+\])?", re.IGNORECASE
)
_CODE = re.compile(r"(?ms)^[ \t]*(```+|~~~+).*?^[ \t]*\1|`[^`\n]+`")
_PLACEHOLDER = re.compile(r"(?<![\\$])\{\{\s*(?:#if\s+)?[\w-]+(?:\.[\w-]+)*\s*\}\}")
_DOCUMENT_LINE = re.compile(r"(?m)^(?:#+ |---|```|\*|[-|>] )")


class Dialect(Enum):
    """The format of an agent file."""

    OWN = auto()
    CLAUDE = auto()
    EITHER = auto()


def dialect_of(path: Path, keys: Keys, *, has_sidecar: bool) -> Dialect:
    """Return the format that a file's keys and its place show."""
    if has_sidecar or "name" not in keys or any(key in keys for key in _OWN_KEYS):
        return Dialect.OWN
    folders = path.absolute().parents
    is_claudes = (
        any(key in keys for key in _CLAUDE_KEYS)
        or is_model_alias(keys["model"].text())
        or any(
            folder.name == "agents"
            and (folder.parent.name == ".claude" or (folder.parent / ".claude-plugin").is_dir())
            for folder in folders
        )
    )
    if "id" in keys or "role" in keys:
        return Dialect.EITHER if is_claudes else Dialect.OWN
    return Dialect.CLAUDE if is_claudes else Dialect.EITHER


def is_model_alias(name: str) -> bool:
    """Return whether a name is a host's word for a model, which here means the parent's."""
    return _MODEL_ALIAS.fullmatch(name.strip()) is not None


def split_body(
    body: Section, dialect: Dialect, notices: list[str]
) -> tuple[Section, Section | None]:
    """Return the instructions and any template. See `Section.split`."""
    instructions, rest = body.split()
    if not rest or dialect is Dialect.OWN:
        return instructions, rest
    has_placeholder = _PLACEHOLDER.search(_CODE.sub("", rest.text))
    if dialect is Dialect.CLAUDE:
        if has_placeholder:
            notices.append(
                f"Line {rest.line - 1} starts no template, as in Claude Code. To have one, write "
                "`id` in place of `name`."
            )
        return body, None
    is_document = _DOCUMENT_LINE.search(rest.text) or _DOCUMENT_LINE.search(instructions.text)
    is_fenced_input = _PLACEHOLDER.search(rest.text) and not re.search(r"(?m)^#+ ", rest.text)
    return (
        (instructions, rest)
        if has_placeholder or is_fenced_input or not is_document
        else (body, None)
    )
