"""Parses an agent's Markdown file and its JSON sidecar into an `AgentDefinition`.

Two dialects are accepted. In one, the template is the front matter's `user_prompt_template`. In the
other, it follows the instructions after a `---` line. `name` and `role` are synonyms of `id` and
`description`.
"""

import re
from dataclasses import replace
from pathlib import Path

from foreplan._util.files import find_file, read_json
from foreplan._util.frontmatter import Entry, Keys, read_json_entry, read_markdown
from foreplan._util.text import normalize_nfc
from foreplan.agents.files.definition import AgentDefinition, Parameter
from foreplan.agents.files.templates import Template
from foreplan.agents.output_types import output_schema_problem
from foreplan.engine import Turns
from foreplan.models import ModelSettings
from foreplan.plan.schemas.validation import mismatches
from foreplan.plan.spec import Schema

STEP_SECONDS = 300
"""The default timeout of a plan step in an agent file."""

_KEYS = (
    *("id", "name", "role", "description", "parameters", "tools", "subagents", "skills"),
    *("signals", "planning", "ref_resolution", "user_prompt_template", "output_schema"),
)
_PLANNING_KEYS = (
    *("enabled", "parallel_execution", "max_steps", "max_plan_revisions"),
    *("reflect_after_each_batch", "step_timeout_seconds", "ref_resolution"),
)
_PARAMETER_KEYS = ("name", "description", "required", "type", "default")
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
    front_matter, body = read_markdown(path)
    sidecar_name = f"{path.stem}.json"
    for misplaced in filter(None, map(front_matter.keys().get, ("model", "temperature"))):
        misplaced.refuse(f"{misplaced.name} belongs in {sidecar_name}, beside this file.")
    keys = front_matter.keys(_KEYS)
    sidecar_path = find_file(path.parent, sidecar_name)
    sidecar = read_json_entry(sidecar_path) if sidecar_path else Entry(path, 1, "")
    settings = sidecar.keys(("model", "temperature", "planning"))

    prompt, template = body, None
    if written := keys["user_prompt_template"]:
        template = written.section()
    else:
        prompt, template = body.split()
    if not (prompt.text.strip() or front_matter):
        front_matter.refuse("the file is empty. Write the agent's instructions in it.")
    turns = _with_ref_resolution(Turns(step_seconds=STEP_SECONDS), keys)
    tools = _enabled_by_name(keys["tools"], "untrusted")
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
            for name, entry in tools.items()
            if entry.is_mapping and entry.keys()["untrusted"].flag(False)
        ),
        output_schema=_output_schema(keys["output_schema"]),
        subagents=_enabled_by_name(keys["subagents"]),
        skills=_enabled_by_name(keys["skills"]),
        signals={name: _signal(name, entry) for name, entry in _by_name(keys["signals"]).items()},
        turns=_with_planning(_with_planning(turns, keys["planning"]), settings["planning"]),
        model=settings["model"].text() or None,
        model_settings=ModelSettings(
            temperature=settings["temperature"].number(0) if settings["temperature"] else None
        ),
    )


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
            names = filter(str.strip, item.text().split(","))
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
        return settings.text().lower() not in ("false", "no", "off")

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
