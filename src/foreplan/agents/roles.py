"""What each agent of a family may call: its own tools, sub-agents and skills."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property

from foreplan.agents.definition import Definition
from foreplan.agents.skills import Skill
from foreplan.errors import InputError, suggest
from foreplan.plan import ToolSpec
from foreplan.plan.spec import CALLBACK, RESERVED_NAMES, Callee, Schema, reaching, script_tool_name
from foreplan.tools import Tool

_RESULT: Schema = {
    "type": "object",
    "properties": {"message": {"type": "string"}, "response": {}, "status": {"type": "string"}},
    "additionalProperties": True,  # the fields of the response
}

logger = logging.getLogger("foreplan")


@dataclass(eq=False)
class Role:
    definition: Definition
    tools: Mapping[str, Tool]
    subagents: dict[str, "Role"] = field(default_factory=dict)
    skills: dict[str, Skill] = field(default_factory=dict)

    @cached_property
    def specs(self) -> dict[str, ToolSpec]:
        """All that its plans may call, but for the built-ins."""
        specs = [tool.spec for tool in self.tools.values()]
        specs += [role._as_spec(name, Callee.SUBAGENT) for name, role in self.subagents.items()]
        specs += [
            self._for_skill(s)._as_spec(name, Callee.SKILL) for name, s in self.skills.items()
        ]
        return {spec.name: spec for spec in specs}

    def delegate(self, name: str) -> "Role":
        if name in self.subagents:
            return self.subagents[name]
        return self._for_skill(self.skills[name], self.skills[name].body())

    def family(self) -> list["Role"]:
        """Itself and its sub-agents at any depth, which may call each other."""
        roles = [self]
        for role in roles:
            roles += [sub for sub in dict.fromkeys(role.subagents.values()) if sub not in roles]
        return roles

    def add(self, name: str, callee: "Role | Skill") -> None:
        names = (*self.tools, *self.subagents, *self.skills, *RESERVED_NAMES, CALLBACK.name)
        if script_tool_name(name) in map(script_tool_name, names):
            path = callee.path if isinstance(callee, Skill) else callee.definition.path
            raise InputError(f"{path} is called `{name}`, and so is something else. Rename one.")
        if isinstance(callee, Skill):
            self.skills[name] = callee
            for pattern in callee.allowed_tools or ():
                if "(" in pattern:
                    logger.warning(
                        "%s allows `%s`. A rule on arguments cannot be enforced, so it allows "
                        "nothing. Name a tool that does only that.",
                        callee.path,
                        pattern,
                    )
                elif not any(fnmatchcase(tool, pattern) for tool in self.tools):
                    near = suggest(pattern, self.tools)
                    logger.warning(
                        "%s allows `%s`, which is not given.%s", callee.path, pattern, near
                    )
        else:
            self.subagents[name] = callee

    def _for_skill(self, skill: Skill, body: str = "") -> "Role":
        """A skill has its user's tools, or those of them that it allows."""
        tools = {name: tool for name, tool in self.tools.items() if skill.allows(name)}
        own = self.definition
        definition = Definition(skill.name, skill.path, skill.description, body)
        return Role(replace(definition, temperature=own.temperature), tools)

    def _as_spec(self, name: str, kind: Callee) -> ToolSpec:
        reached = [tool.spec for role in self.family() for tool in role.tools.values()]
        own = self.definition
        return reaching(ToolSpec(name, own.description, own.signature, _RESULT, kind=kind), reached)
