"""Parses an agent's Markdown file and its JSON sidecar into an `AgentDefinition`.

It reads agent_framework's files, whose template is the front matter's `user_prompt_template` or
follows the instructions after a `---` line, and Claude Code's sub-agents. `name` and `role` are
synonyms of `id` and `description`.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from foreplan._util.files import find_file, read_json
from foreplan._util.frontmatter import Entry, Keys, Section, read_json_entry, read_markdown
from foreplan._util.text import normalize_nfc
from foreplan.agents.files import dialects, restrictions
from foreplan.agents.files.definition import AgentDefinition, Parameter
from foreplan.agents.files.dialects import Dialect
from foreplan.agents.files.policy import Policy
from foreplan.agents.files.templates import Template
from foreplan.agents.output_types import output_schema_problem
from foreplan.engine import Turns
from foreplan.errors import InputError
from foreplan.models import ModelSettings
from foreplan.models.resolve import provider_of
from foreplan.models.settings import REASONING_EFFORTS
from foreplan.plan.schemas.validation import mismatches
from foreplan.plan.spec import Schema

STEP_SECONDS = 300
"""The default timeout of a plan step in an agent file."""

_SIDECAR_KEYS = (
    *dialects.MODEL_KEYS,
    *("planning", "behavior", "behaviors", "can_query_caller", "can_use_host_interaction"),
)
_IMPORTANT_KEYS = (
    *("tools", "skills", "subagents", "parameters", "planning", "description", "hooks"),
    *("user_prompt_template", "ref_resolution", "disallowedTools", "permissionMode", "maxTurns"),
)
_PLANNING_KEYS = (
    *("enabled", "parallel_execution", "max_steps", "max_plan_revisions"),
    *("reflect_after_each_batch", "step_timeout_seconds", "ref_resolution"),
)
_PARAMETER_KEYS = ("name", "description", "required", "type", "default")
_COMMA_OUTSIDE_RULE = re.compile(r",(?![^()]*\))")
_EXCEPTION_WORD = re.compile(r"(?i)(?:^|\s)(?:except|excluding|but|not?|without|never)\s")
_TYPES = {
    **{name: name for name in ("string", "integer", "number", "boolean", "array", "object", "any")},
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}


def read_agent_file(path: Path) -> AgentDefinition:
    """Read an agent file, and the sidecar of the same name if there is one.

    Raises:
        InputError: Either file is invalid. The message has the file and the line.
    """
    sidecar_path = find_file(path.parent, f"{path.stem}.json")
    front_matter, body, dialect = _read(path, has_sidecar=bool(sidecar_path))
    keys = front_matter.keys(dialects.KEYS, and_others=dialect is not Dialect.OWN)
    sidecar = read_json_entry(sidecar_path) if sidecar_path else Entry(path, 1, "")
    settings, notices = sidecar.keys(_SIDECAR_KEYS), list[str]()

    notices += _unknown_keys(keys, dialect)

    prompt, template = body, None
    if written := keys["user_prompt_template"]:
        template = written.section()
    else:
        prompt, template = dialects.split_body(body, dialect, notices)
    if not (prompt.text.strip() or front_matter):
        front_matter.refuse("the file is empty. Write the agent's instructions in it.")
    keys["response_mode"].choice(("decision", "text", "json_object"), "decision")
    if keys["mcpServers"].items():
        notices.append(
            "`mcpServers` starts no server and gives no tool. Name the servers with --mcp, and "
            "list `mcp__SERVER` under `tools`."
        )
    lists = [_tools(keys[key]) for key in ("tools", restrictions.ALLOWED) if key in keys]
    tools = lists[0] if lists else {}
    return AgentDefinition(
        id=checked_name(keys["id"] or keys["name"], path.stem),
        path=path,
        description=(keys["description"] or keys["role"]).text().strip(),
        instructions=prompt.text.strip(),
        template=Template(path, template) if template and template.text.strip() else None,
        parameters={
            name: _parameter(entry) for name, entry in _by_name(keys["parameters"]).items()
        },
        tools=tools,
        untrusted=tuple(
            name
            for listed in lists
            for name, entry in listed.items()
            if entry.is_mapping
            and entry.keys(("untrusted",), and_others=True)["untrusted"].flag(False)
        ),
        also_allowed=tuple(lists[1]) if lists[1:] else None,
        terminal_tools=tuple(_by_name(keys["terminal_tools"])),
        policy=_policy(keys, settings, notices),
        subagents=_enabled_by_name(keys["subagents"]),
        skills=_enabled_by_name(keys["skills"]),
        turns=_turns(keys, settings),
        model=_model(keys, settings, dialect, notices),
        model_settings=_model_settings(keys) | _model_settings(settings),
        is_foreign=dialect is not Dialect.OWN,
        omits_tools=not (keys["tools"] or keys[restrictions.ALLOWED]),
        notices=tuple(notices),
        output_schema=_output_schema(keys["output_schema"]),
        signals={name: _signal(name, entry) for name, entry in _by_name(keys["signals"]).items()},
    )


def _read(path: Path, *, has_sidecar: bool) -> tuple[Entry, Section, Dialect]:
    front_matter, body = read_markdown(path, has_prose=True)
    keys = front_matter.keys(dialects.KEYS, and_others=True)
    dialect = dialects.dialect_of(path, keys, has_sidecar=has_sidecar)
    if dialect is Dialect.OWN:  # which must be valid YAML
        front_matter, body = read_markdown(path)
    return front_matter, body, dialect


def _unknown_keys(keys: Keys, dialect: Dialect) -> list[str]:
    """Return a notice of other programs' keys, and refuse a typo of one that matters."""
    unknown = sorted(keys.keys() - dialects.KEYS)
    for key in unknown:
        if near := get_close_matches(key, _IMPORTANT_KEYS, n=1, cutoff=0.85):
            keys[key].refuse(f"there is no key `{key}`. Did you mean `{near[0]}`?")
    is_unexpected = unknown and dialect is Dialect.EITHER
    return [f"These keys are ignored: {', '.join(unknown)}."] if is_unexpected else []


def _tools(listed: Entry) -> dict[str, Entry]:
    """Return the enabled entries of a list of tools. `Bash(*)` is `Bash`."""
    tools: dict[str, Entry] = {}
    for written, entry in _enabled_by_name(listed, "untrusted").items():
        if _EXCEPTION_WORD.search(written.partition("(")[0]):  # the names after it would be allowed
            entry.refuse(f"`{written}` is no tool. List the exceptions under `disallowedTools`.")
        tools |= dict.fromkeys(_tool_names(written, entry), entry)
    return tools


def _tool_names(written: str, entry: Entry) -> Iterator[str]:
    """Split an entry at spaces only if each part is plainly a tool. A name may have spaces."""
    parts = list(restrictions.split_tools(entry, written))
    names = (part.partition("(")[0] for part in parts)
    are_tools = all(name in dialects.HOST_TOOLS or name.startswith("mcp__") for name in names)
    yield from parts if are_tools or (len(parts) == 1 and "(" in written) else [written]


def _policy(keys: Keys, settings: Keys, notices: list[str]) -> Policy:
    for behavior in *settings["behavior"].items(), *settings["behaviors"].items():
        if behavior.text().strip():
            behavior.refuse(
                f"the behavior `{behavior.text()}` is agent_framework code, which may guard the "
                "agent and cannot run here. Move its checks into tools, and take it out."
            )
    policy = restrictions.read_policy(keys, dialects.KEYS, notices)
    return replace(
        policy,
        asks_caller=settings["can_query_caller"].flag(True),
        asks_person=policy.asks_person and settings["can_use_host_interaction"].flag(True),
    )


def _model(keys: Keys, settings: Keys, dialect: Dialect, notices: list[str]) -> str | None:
    """Return the model that the files name, or `None` for the parent's."""
    written = (settings["model"] or keys["model"]).text()
    name, *fallbacks = (part.strip() for part in written.split(","))
    provider = (settings["provider"] or keys["provider"]).text().strip().lower()
    if not name or (not settings["model"] and dialects.is_model_alias(name)):
        if provider:
            notices.append(f"It names no model of the provider `{provider}`, which is not used.")
        return None
    if any(fallbacks):
        notices.append(f"Of its models only the first, `{name}`, is used.")
    if provider and not name.startswith(f"{provider}:"):
        if provider_of(f"{provider}:{name}"):
            return f"{provider}:{name}"
        notices.append(f"There is no provider `{provider}` here.")
    elif dialect is not Dialect.OWN and not provider_of(name):  # a name that only its host knows
        notices.append(f"Its model `{name}` is not used. To use it, write PROVIDER:NAME.")
        return None
    return name


def _model_settings(keys: Keys) -> ModelSettings:
    settings = ModelSettings()
    for key, entry in keys.items():
        given: dict[str, Any] = {}
        if entry and key == "temperature":
            given[key] = entry.number(0)
        elif entry and key == "context_tokens":
            given[key] = entry.count(0)
        elif entry and key in ("reasoning_effort", "effort"):
            given["reasoning_effort"] = entry.choice(REASONING_EFFORTS, "")
        try:
            settings |= ModelSettings(**given)
        except InputError as error:
            entry.refuse(str(error))
    return settings


def _turns(keys: Keys, settings: Keys) -> Turns:
    turns = _with_ref_resolution(Turns(step_seconds=STEP_SECONDS), keys)
    turns = replace(turns, max_steps=keys["maxTurns"].count(turns.max_steps))
    turns = _with_planning(_with_planning(turns, keys["planning"]), settings["planning"])
    return replace(turns, max_steps=min(turns.max_steps, keys["maxTurns"].count(turns.max_steps)))


def callable_name(name: str) -> str:
    """Replace spaces and punctuation in a name with dashes, so that a plan can call it."""
    return re.sub(r"[^\w.-]+", "-", normalize_nfc(name)).strip("-")


def checked_name(entry: Entry, fallback: str) -> str:
    """Return the callable name that an entry holds, or else that of `fallback`."""
    name = callable_name(entry.text(fallback))
    return name or entry.refuse(f"{entry.name} must have a letter or a digit in it.")


def _with_planning(turns: Turns, block: Entry) -> Turns:
    """Apply a `planning` setting, which is a boolean or a mapping."""
    if block and not block.is_mapping and not block.is_list:
        return replace(turns, plans=block.flag(turns.plans))
    keys = block.keys(_PLANNING_KEYS)
    planned = replace(
        turns,
        plans=keys["enabled"].flag(turns.plans),
        parallel=keys["parallel_execution"].flag(turns.parallel),
        reflects=keys["reflect_after_each_batch"].flag(turns.reflects),
        max_steps=keys["max_steps"].count(turns.max_steps),
        max_plans=keys["max_plan_revisions"].count(turns.max_plans),
        step_seconds=keys["step_timeout_seconds"].number(turns.step_seconds or 0) or None,
    )
    return _with_ref_resolution(planned, keys)


def _with_ref_resolution(turns: Turns, keys: Keys) -> Turns:
    if not (entry := keys["ref_resolution"]):
        return turns
    is_lenient = entry.choice(("lenient", "strict"), "lenient") == "lenient"
    return replace(turns, lenient=is_lenient, lenient_writes=is_lenient)


def _by_name(entry: Entry) -> dict[str, Entry]:
    """Return the entries by name, from a mapping, a list of names, or a list of `{name: ...}`."""
    if entry.is_mapping:
        return entry.keys()
    found: dict[str, Entry] = {}
    for item in entry.items():
        if not item.is_mapping:
            names = filter(str.strip, _COMMA_OUTSIDE_RULE.split(item.text()))
            found |= {name.strip(): replace(item, node=None) for name in names}
        elif name := item.keys()["name"] or item.keys()["id"]:
            found[name.text()] = item
        else:
            item.refuse(f"{item.name} needs a `name`. Write `- name: ...`, or just the name.")
    return found


def _enabled_by_name(entry: Entry, *more_keys: str) -> dict[str, Entry]:
    def is_enabled(settings: Entry) -> bool:
        if settings.is_mapping:
            known = "name", "id", "description", "enabled", *more_keys
            return settings.keys(known)["enabled"].flag(True)
        if settings.text().lower() in more_keys:  # it would only enable the tool
            settings.refuse(f"write this as `{{{settings.text().lower()}: true}}`.")
        return settings.text().lower() not in ("false", "no", "off", "0", "deny")

    return {name: settings for name, settings in _by_name(entry).items() if is_enabled(settings)}


def _output_schema(entry: Entry) -> Schema:
    """Read a JSON Schema that is written out, or is in a file beside the agent's."""
    if not entry:
        return {}
    schema: Schema = entry.value()
    if not (entry.is_mapping or entry.is_list):
        if not (path := entry.path.parent / entry.text()).is_file():
            entry.refuse(f"there is no file {path}. Name a JSON Schema file, or write one out.")
        schema, _ = read_json(path)
    if problem := output_schema_problem(schema):
        entry.refuse(f"{entry.name} is not a valid JSON Schema: {problem}")
    return schema


def _signal(name: str, entry: Entry) -> Schema:
    """Return the schema of a signal's value, with the signal's description."""
    description, kind = entry, "any"
    if entry.is_mapping:
        keys = entry.keys(("name", "description", "type"))
        description, kind = keys["description"], _TYPES[keys["type"].choice(_TYPES, "any")]
    if not (text := description.text().strip()):
        entry.refuse(f"the signal `{name}` needs a description. Write `{name}: what has happened`.")
    return {"description": text} | ({} if kind == "any" else {"type": kind})


def _parameter(entry: Entry) -> Parameter:
    if not entry.is_mapping:
        return Parameter({"type": "string", "description": entry.text()}, is_required=True)
    keys = entry.keys(_PARAMETER_KEYS)
    kind = _TYPES[keys["type"].choice(_TYPES, "string")]
    schema: Schema = {} if kind == "any" else {"type": kind}
    schema["description"] = keys["description"].text()
    if default := keys["default"]:
        schema["default"] = default.text() if kind == "string" else default.value()
        if problems := mismatches(schema["default"], schema):
            default.refuse(f"the default does not fit the type: {problems[0]}.")
    return Parameter(schema, keys["required"].flag(True) and "default" not in keys)
