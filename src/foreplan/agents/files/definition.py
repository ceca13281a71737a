"""The data model of an agent: its definition, its skills, and what it may call.

An `AgentDefinition` is what an agent file says. A `LoadedAgent` is that definition with its names
resolved to tools, sub-agents and skills. An agent without a file has both too, with defaults.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foreplan._util.text import closest_match, suggest
from foreplan.agents.files.policy import Policy
from foreplan.engine import Turns
from foreplan.errors import InputError
from foreplan.models import ModelSettings
from foreplan.plan import ToolSpec
from foreplan.plan.schemas.types import describe, inline_refs
from foreplan.plan.schemas.validation import coerce, mismatches, parse_user_input
from foreplan.plan.signals import declared_wait
from foreplan.plan.spec import Callee, Schema, with_effects_of
from foreplan.plan.values.display import as_text
from foreplan.plan.values.preview import preview_budget, preview_or_warn
from foreplan.plan.values.secrets import with_references
from foreplan.plan.values.types import Unrepresentable, original_text
from foreplan.tools import Tool

if TYPE_CHECKING:  # an agent without a file does not import the readers
    from foreplan._util.frontmatter import Entry
    from foreplan.agents.files.bundled_files import SkillFileReader
    from foreplan.agents.files.templates import Template

GOAL = "goal"
"""The name of the goal in a template, and in a parent agent's call."""

_SHORT_CHARACTERS = 200

Warn = Callable[[str], object]


@dataclass(frozen=True)
class Parameter:
    """An input that an agent file declares."""

    schema: Schema
    """Its JSON Schema, including the description and any default."""
    is_required: bool


@dataclass(frozen=True)
class AgentDefinition:
    """The contents of an agent file and its sidecar. The defaults describe the plain tool loop.

    Attributes:
        id: The name by which other agents call it.
        path: The file, or `None` for an agent without one.
        description: What it does, as shown to a calling agent.
        instructions: The system prompt.
        template: The template of the first user message.
        parameters: The declared inputs, by name.
        tools: The listed tool names or patterns, each with its location in the file.
        untrusted: Those of the names or patterns that are marked `untrusted`.
        also_allowed: A second list of tools, if it has one. A tool must be on both.
        terminal_tools: The tools whose call ends the run, with its arguments as the result.
        policy: What else it forbids.
        subagents: The listed sub-agents, likewise.
        skills: The listed skills, likewise.
        signals: The schema and the description of each signal that its plans may wait for.
        turns: The planning settings.
        output_schema: The JSON Schema of the final message's response, which is then the output.
        model: The model that it names.
        model_settings: The temperature, reasoning effort and context size that it sets.
        is_foreign: Whether it may have been written for Claude Code, where a listed tool or skill
            need not exist.
        omits_tools: Whether it has no list of tools, not even an empty one.
        notices: What its user should know about the parts that have no effect here.
    """

    id: str = "loop"
    path: Path | None = None
    description: str = ""
    instructions: str = ""
    template: "Template | None" = None
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    tools: Mapping[str, "Entry"] = field(default_factory=dict)
    subagents: Mapping[str, "Entry"] = field(default_factory=dict)
    skills: Mapping[str, "Entry"] = field(default_factory=dict)
    turns: Turns = field(default_factory=Turns)
    model: str | None = None
    model_settings: ModelSettings = field(default_factory=ModelSettings)
    untrusted: tuple[str, ...] = ()
    output_schema: Schema = field(default_factory=dict)
    signals: Mapping[str, Schema] = field(default_factory=dict)
    also_allowed: tuple[str, ...] | None = None
    terminal_tools: tuple[str, ...] = ()
    policy: Policy = field(default_factory=Policy)
    is_foreign: bool = False
    omits_tools: bool = False
    notices: tuple[str, ...] = ()

    def turn_policy(self, planning_override: bool | None) -> Turns:
        """Return the turn settings for a run, with planning turned on or off by any override."""
        plans = self.turns.plans if planning_override is None else planning_override
        seconds = self.turns.step_seconds if plans else None
        return replace(self.turns, plans=plans, step_seconds=seconds)

    @property
    def input_names(self) -> list[str]:
        """The names of the inputs that the agent declares, or that its template uses."""
        used = self.template.names if self.template else ()
        return list(dict.fromkeys([*self.parameters, *used]))

    @property
    def defaults(self) -> dict[str, Any]:
        """The default value of each input that has one."""
        schemas = {name: parameter.schema for name, parameter in self.parameters.items()}
        return {name: schema["default"] for name, schema in schemas.items() if "default" in schema}

    @property
    def signature(self) -> Schema:
        """The JSON Schema of the agent's arguments when it is called as a sub-agent or MCP tool."""
        if not self.input_names:
            goal = {GOAL: {"type": "string", "description": "What is to be done."}}
            return {"type": "object", "properties": goal, "additionalProperties": True}
        declared = {name: parameter.schema for name, parameter in self.parameters.items()}
        return {
            "type": "object",
            "properties": {name: declared.get(name, {}) for name in self.input_names},
            "required": [name for name, wanted in self.parameters.items() if wanted.is_required],
            "additionalProperties": False,
        }

    @property
    def result_schema(self) -> Schema:
        """The JSON Schema of the agent's result when it is called as a sub-agent."""
        text, response = {"type": "string"}, inline_refs(self.output_schema)
        return {
            "type": "object",
            "properties": {"message": text, "response": response, "status": text},
            "additionalProperties": True,  # the fields of the response
        }

    def split_arguments(self, args: Mapping[str, Any]) -> tuple[str | None, dict[str, Any]]:
        """Split the arguments of a call to this agent into the goal and the inputs."""
        if GOAL in self.parameters or args.get(GOAL) is None:
            return None, dict(args)
        inputs = {name: value for name, value in args.items() if name != GOAL}
        return as_text(with_references(args[GOAL])), inputs

    def validate_inputs(self, goal: str | None, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the inputs, converted to their declared types and with defaults filled in.

        If exactly one required input is missing and the goal fits its type, the goal supplies it.

        Raises:
            InputError: An input is missing or has the wrong type, or there is no task at all.
        """
        inputs = {k: v for k, v in given.items() if v is not None or k not in self.parameters}
        missing = [n for n, p in self.parameters.items() if p.is_required and n not in inputs]
        if goal and len(missing) == 1 and not mismatches(goal, self.parameters[missing[0]].schema):
            inputs[missing.pop()] = goal
        undeclared = [name for name in inputs if name not in self.input_names]
        if missing:
            near = closest_match(missing[0], undeclared)
            remedy = f"Is it misspelled as `{near}`?" if near else "Give it."
            raise InputError(f"the agent `{self.id}` needs the input `{missing[0]}`. {remedy}")
        if not (goal or inputs or self.template or self.instructions):
            raise InputError("there is no goal and no input. Say what is to be done.")
        return self.defaults | {name: self._convert(name, value) for name, value in inputs.items()}

    def first_message(
        self,
        goal: str | None,
        inputs: Mapping[str, Any],
        context_tokens: int,
        warn: Warn = lambda message: None,
        on_cut: Warn = lambda message: None,
    ) -> str:
        """Render the first user message, from the template or else from the goal and inputs.

        Args:
            goal: The goal, which is appended if the template does not already state it.
            inputs: The validated inputs.
            context_tokens: The model's context size. Long inputs are truncated to fit it.
            warn: Called for a placeholder without a value, or an input that the template omits.
            on_cut: Called for each input that is truncated.

        Raises:
            InputError: A placeholder has no value, and references are strict.
        """
        long_inputs = sum(len(as_text(value)) > _SHORT_CHARACTERS for value in inputs.values())
        share = 2 * preview_budget(context_tokens) // max(long_inputs, 1)
        show = partial(self._format_input, share=share, warn=warn, on_cut=on_cut)
        if not (template := self.template):
            lines = [
                f"{name}: {show(name, value)}" for name, value in inputs.items() if value != goal
            ]
            parts = [goal, "\n".join(["Inputs:", *lines]) if lines else None]
        else:
            self._warn_of_unused(inputs, template, warn)
            is_stated = GOAL in template.names or goal in map(inputs.get, template.names)
            parts = [
                template.render({GOAL: goal} | dict(inputs), show),
                None if is_stated else goal,
            ]
        return "\n\n".join(filter(None, parts)) or "Begin."

    def _format_input(self, name: str, value: Any, share: int, warn: Warn, on_cut: Warn) -> str:
        if value is None and name not in self.parameters:
            if not self.turns.lenient:
                raise InputError(f"the template of `{self.id}` needs the input `{name}`.")
            warn(f"{{{{{name}}}}} in the template of `{self.id}` has no value.")
        text = "" if value is None else as_text(with_references(value))
        return preview_or_warn(text, share, f"The agent `{self.id}` saw the input `{name}`", on_cut)

    def _warn_of_unused(self, inputs: Mapping[str, Any], template: "Template", warn: Warn) -> None:
        """Warn of inputs that the template omits, unless declared or usable by a plan."""
        for name in inputs.keys() - template.names:
            is_referred_to = f"{{{{{name}}}}}" in self.instructions
            is_known = name in self.parameters and not is_referred_to
            if not is_known and not (is_referred_to and self.turns.plans):
                near = suggest(
                    name, set(self.input_names) - {name}, "The system prompt is not a template."
                )
                warn(f"The template of `{self.id}` leaves out `{name}`.{near}")

    def _convert(self, name: str, value: Any) -> Any:
        """Convert an input to its type. From a shell, `order=1042` may be a string."""
        schema = self.parameters[name].schema if name in self.parameters else {}
        if schema.get("type") == "string" and not isinstance(value, bytes | Unrepresentable):
            return as_text(value)
        value = (
            parse_user_input(value, schema)
            if "type" in schema and isinstance(value, str)
            else value
        )
        if "type" in schema and (isinstance(value, bytes) or original_text(value) is not None):
            value = coerce(value, schema)
        if problems := mismatches(value, schema):
            wanted = f"the input `{name}` of `{self.id}` must be {describe(schema)}"
            raise InputError(f"{wanted}: {'; '.join(problems)}")
        return value


@dataclass(frozen=True)
class Skill:
    """A `SKILL.md` file. A model sees only the description until it invokes the skill."""

    name: str
    description: str
    path: Path
    allow_lists: tuple[tuple[str, ...], ...]
    """Lists of tool names, patterns, and rules such as `Bash(git *)`. A tool must be on each."""
    policy: Policy = field(default_factory=Policy)
    notices: tuple[str, ...] = ()

    def allows(self, tool: ToolSpec) -> bool:
        """Return whether the skill may call a tool.

        A rule that restricts a tool's arguments cannot be enforced, so it allows no tool.
        """
        is_listed = all(
            any(fnmatchcase(tool.name, entry) for entry in allowed if "(" not in entry)
            for allowed in self.allow_lists
        )
        return is_listed and not self.policy.withholds(tool)

    def needs_own_run(self, tools: Iterable[Tool]) -> bool:
        """Return whether a tool loop with these tools would escape the skill's restrictions."""
        specs, policy = (tool.spec for tool in tools), self.policy
        is_restricted = any(policy.withholds(spec) or policy.needs_approval(spec) for spec in specs)
        return policy.is_manual or is_restricted or bool(policy.denied_built_ins)

    def body(self) -> str:
        """Read the skill's instructions from its file."""
        from foreplan._util.frontmatter import read_markdown

        return read_markdown(self.path, has_prose=True)[1].text.strip()


@dataclass(eq=False)
class LoadedAgent:
    """An agent's definition, together with the tools, sub-agents and skills that it may call.

    Instances compare by identity, because sub-agents may refer to each other in a cycle.
    """

    definition: AgentDefinition
    tools: Mapping[str, Tool]
    subagents: dict[str, "LoadedAgent"] = field(default_factory=dict)
    skills: dict[str, Skill] = field(default_factory=dict)
    untrusted: set[str] = field(default_factory=set)
    """The tools that any of the agent files loaded with it marks as untrusted."""
    approved: set[str] = field(default_factory=set)
    """The tools whose calls its file has a person approve."""
    bundled: dict[str, Skill] = field(default_factory=dict)
    """The skills whose instructions it follows itself, and whose files it may therefore read."""

    @cached_property
    def specs(self) -> dict[str, ToolSpec]:
        """The specs of everything that its plans may call, except the built-in tools."""
        specs = [self._marked(tool.spec) for tool in self.tools.values()]
        specs += [agent._as_spec(name, Callee.SUBAGENT) for name, agent in self.subagents.items()]
        for name, skill in self.skills.items():
            kind = Callee.SKILL if name in self.bundled else Callee.SUBAGENT
            specs.append(self._for_skill(skill)._as_spec(name, kind))
        return {spec.name: spec for spec in (*specs, *self._waits)}

    @property
    def _waits(self) -> list[ToolSpec]:
        """Its `wait_for`, if it declares any signal."""
        return [declared_wait(signals)] if (signals := self.definition.signals) else []

    @cached_property
    def file_readers(self) -> dict[str, "SkillFileReader"]:
        """The built-in tool that reads its skills' files, by its name, if they have any."""
        if not self.bundled:
            return {}
        from foreplan.agents.files.bundled_files import reader_for

        return {reader.spec.name: reader} if (reader := reader_for(self)) else {}

    def skill_instructions(self, skill: Skill) -> str:
        """Return a skill's instructions, and the names of the files that come with them."""
        files = (reader.describe(skill.name) for reader in self.file_readers.values())
        return "\n\n".join(filter(None, [skill.body(), *files]))

    def delegate(self, name: str) -> "LoadedAgent":
        """Return the agent that serves a call to one of its sub-agents or skills."""
        if name in self.subagents:
            return self.subagents[name]
        agent = self._for_skill(skill := self.skills[name])
        agent.definition = replace(agent.definition, instructions=agent.skill_instructions(skill))
        return agent

    def all_agents(self) -> list["LoadedAgent"]:
        """Return this agent and its sub-agents at any depth, each once."""
        agents = [self]
        for agent in agents:
            agents += [sub for sub in dict.fromkeys(agent.subagents.values()) if sub not in agents]
        return agents

    def _marked(self, spec: ToolSpec) -> ToolSpec:
        if spec.name in self.approved:
            spec = replace(spec, approve=True, has_predicate=False)
        return replace(spec, untrusted=True) if spec.name in self.untrusted else spec

    def _for_skill(self, skill: Skill) -> "LoadedAgent":
        """Return a skill as an agent, which has those of this agent's tools that it allows."""
        own = self.definition
        tools = {
            name: tool
            for name, tool in self.tools.items()
            if skill.allows(tool.spec) and name not in own.terminal_tools
        }
        policy = replace(
            own.policy,
            denied=(*own.policy.denied, *skill.policy.denied),
            asks_caller=True,
            asks_person=own.policy.asks_person and skill.policy.asks_person,
            is_manual=skill.policy.is_manual,
        )
        definition = AgentDefinition(
            skill.name,
            skill.path,
            skill.description,
            model_settings=own.model_settings,
            policy=policy,
        )
        approved = {name for name, tool in tools.items() if skill.policy.needs_approval(tool.spec)}
        return LoadedAgent(
            definition,
            tools,
            untrusted=self.untrusted,
            approved=self.approved | approved,
            bundled={skill.name: skill},
        )

    def _as_spec(self, name: str, kind: Callee) -> ToolSpec:
        """Describe this agent as a tool, whose effects are those of every tool it can reach."""
        reached = [tool.spec for agent in self.all_agents() for tool in agent.tools.values()]
        reached += [spec for agent in self.all_agents() for spec in agent._waits]
        own = self.definition
        spec = ToolSpec(name, own.description, own.signature, own.result_schema, kind=kind)
        return replace(with_effects_of(spec, reached), approve=own.policy.is_manual)
