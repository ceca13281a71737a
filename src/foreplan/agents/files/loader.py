"""Loads an agent, finding the files of the sub-agents and skills that it lists."""

import logging
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import chain, islice
from pathlib import Path

from foreplan._util.files import find_file
from foreplan._util.frontmatter import Entry
from foreplan._util.text import closest_match, suggest
from foreplan.agents.files.definition import AgentDefinition, LoadedAgent, Skill
from foreplan.agents.files.dialects import HOST_TOOLS
from foreplan.agents.files.parser import callable_name, read_agent_file
from foreplan.agents.files.policy import Policy
from foreplan.agents.files.skills import read_skill, skill_files, skills_in
from foreplan.errors import InputError
from foreplan.plan.spec import CALLBACK, RESERVED_NAMES, script_tool_name
from foreplan.tools import Tool

_UNENFORCEABLE_RULE = (
    "It allows `{}`. A rule on arguments cannot be enforced, so it allows nothing. Name a tool "
    "that does only that."
)

logger = logging.getLogger("foreplan")


class AgentLoader:
    """Reads agent files, and resolves the tools, sub-agents and skills that they list.

    Args:
        tools: All available tools. Each agent file gets only those that it lists.
        skill_folders: Where to look for skills, before the folders near each agent file.
    """

    def __init__(self, tools: Mapping[str, Tool], skill_folders: Iterable[Path]) -> None:
        self._tools = tools
        self._skills = [skill for folder in skill_folders for skill in skills_in(folder)]
        self._loaded: dict[Path, LoadedAgent] = {}

    def load(self, file: Path | None, subagents: Iterable[Path]) -> LoadedAgent:
        """Load the top-level agent.

        Args:
            file: Its agent file. Without one, the agent gets every tool and every skill.
            subagents: The files of sub-agents to add to those that it lists.

        Raises:
            InputError: A file is invalid, a listed name cannot be found, or two names collide.
        """
        agent = self._load_file(file) if file else LoadedAgent(AgentDefinition(), self._tools)
        for skill in () if file else self._skills:
            _add_skill(agent, skill.name, skill)
        for sub in map(self._load_file, subagents):
            if sub not in agent.subagents.values():
                _add_subagent(agent, sub.definition.id, sub)
        marked = [pattern for each in agent.all_agents() for pattern in each.definition.untrusted]
        for member in agent.all_agents():  # a tool's results are the same whoever calls it
            member.untrusted = {n for n in member.tools if any(_matches(n, p) for p in marked)}
            _require_policy_reaches(member)
        is_silent = agent.definition.omits_tools and not agent.definition.is_foreign
        if is_silent and self._tools and not any(member.tools for member in agent.all_agents()):
            logger.warning("%s lists no tools, so it gets none. Name them under `tools`.", file)
        return agent

    def _load_file(self, path: Path) -> LoadedAgent:
        """Load an agent file once. It is cached before its sub-agents load, so cycles end."""
        if (real := path.resolve()) not in self._loaded:
            definition = read_agent_file(path)
            notices = list(definition.notices)
            tools = self._tools_for(definition, notices)
            approved = {
                n for n, tool in tools.items() if definition.policy.needs_approval(tool.spec)
            }
            self._loaded[real] = agent = LoadedAgent(definition, tools, approved=approved)
            for name, entry in definition.subagents.items():
                sub = self._load_file(_find_agent_file(name, entry, path.parent))
                _add_subagent(agent, sub.definition.id if _is_path(name) else name, sub)
            for name, entry in definition.skills.items():
                self._add_listed_skill(agent, name, entry)
            _report(path, notices)
        return self._loaded[real]

    def _add_listed_skill(self, agent: LoadedAgent, written: str, entry: Entry) -> None:
        if not agent.definition.is_foreign:
            name = callable_name(written)
            _add_skill(agent, name, self._find_skill(name, entry))
            return
        *groups, last = re.split("[:/]", written)  # a plugin or a folder may come first
        try:
            skill = self._find_skill(callable_name(last), entry, *map(callable_name, groups))
        except InputError as error:
            logger.warning("A skill is left out. %s", error)
        else:
            _add_skill(agent, callable_name(last), skill)

    def _tools_for(self, definition: AgentDefinition, notices: list[str]) -> dict[str, Tool]:
        """Return the tools that a file lists and does not forbid."""
        policy = definition.policy
        listed = {name: self._tools[name] for name in self._listed_names(definition, notices)}
        notices += *_withheld(policy, listed), *_misspelled_denials(policy, self._tools)
        tools = {name: tool for name, tool in listed.items() if not policy.withholds(tool.spec)}
        for name in definition.terminal_tools:
            from foreplan.agents.files.turn_rules import TerminalTool

            tools[name] = TerminalTool(
                name, self._tools[name].spec if name in self._tools else None
            )
        return tools

    def _listed_names(self, definition: AgentDefinition, notices: list[str]) -> list[str]:
        listed, missing = [], []
        for pattern, entry in definition.tools.items():
            names = self._matching(pattern)
            listed += names
            if names or pattern in definition.terminal_tools:
                continue
            name, is_rule, _ = pattern.partition("(")
            is_hosts = name in HOST_TOOLS
            if not (is_hosts or definition.is_foreign):
                flag = "--mcp .mcp.json" if pattern.startswith("mcp__") else "--tools or --docs"
                hint = suggest(pattern, self._tools, f"Give it with tools=[...], or {flag}.")
                entry.refuse(f"there is no tool `{pattern}`.{hint}")
            if is_rule and name in self._tools:
                notices.append(_UNENFORCEABLE_RULE.format(pattern))
            else:
                may_be_typo = not (is_hosts or name.startswith("mcp__"))
                near = may_be_typo and closest_match(name, self._tools)
                missing.append(f"{pattern} (did you mean `{near}`?)" if near else pattern)
        if missing:
            notices.append(f"These tools are not given, and are left out: {', '.join(missing)}.")
        if definition.omits_tools and definition.is_foreign:
            notices.append(
                "It lists no tools. In Claude Code that means all, and here it means none. Name "
                "them under `tools`, or write `tools: []`."
            )
        if (also := definition.also_allowed) is None:
            return listed
        allowed = {name for pattern in also for name in self._matching(pattern)}
        return [name for name in listed if name in allowed]

    def _matching(self, pattern: str) -> list[str]:
        """Return the tools that match a name or a pattern, or else those of `mcp__SERVER`."""
        names = [name for name in self._tools if _matches(name, pattern)]
        is_server = pattern.startswith("mcp__") and pattern.count("__") == 1
        return names or [n for n in self._tools if is_server and n.startswith(f"{pattern}__")]

    def _find_skill(self, name: str, entry: Entry, *groups: str) -> Skill:
        """Find a skill by its own or its folder's name, among those given or near the file."""
        folder = entry.path.parent
        above = (each.parent for each in folder.absolute().parents if each.name == "agents")
        roots = folder, folder.absolute().parent, *islice(above, 1)
        homes = [root / "skills" for root in roots]
        homes += [home.joinpath(*groups) for home in homes if groups and ".." not in groups]
        nearby = skill_files([folder, *homes])
        skills = {skill.path.parent.name: skill for skill in self._skills}
        skills |= {skill.name: skill for skill in self._skills}
        errors = []
        for file in nearby:
            if name not in skills and file.parent.name == name:
                return read_skill(file)
            try:
                skills.setdefault((skill := read_skill(file)).name, skill)
            except InputError as error:  # only matters if the wanted skill is not found
                errors.append(f" One skill cannot be read: {error}")
        if name not in skills:
            remedy = f"Put it in {folder / 'skills' / name / 'SKILL.md'}, or name --skills."
            hint = errors[0] if errors else suggest(name, skills, remedy)
            entry.refuse(f"there is no skill `{name}`.{hint}")
        return skills[name]


def _matches(tool: str, pattern: str) -> bool:
    return tool == pattern or fnmatchcase(tool, pattern)


def _report(path: Path, notices: list[str]) -> None:
    for notice in notices:
        logger.warning("%s: %s", path, notice)


def _withheld(policy: Policy, tools: Mapping[str, Tool]) -> list[str]:
    """Return a notice of the tools that are taken away although the file does not name them."""
    by_reason: dict[str, list[str]] = {}
    for name, tool in tools.items():
        if not policy.denies(name) and (reason := policy.withholds(tool.spec)):
            by_reason.setdefault(reason, []).append(name)
    return [
        f"These tools are left out, as {reason}: {', '.join(names)}."
        for reason, names in by_reason.items()
    ]


def _misspelled_denials(policy: Policy, tools: Mapping[str, Tool]) -> list[str]:
    names = (entry.partition("(")[0] for entry in policy.denied)
    nearest = ((name, closest_match(name, tools)) for name in names if name not in HOST_TOOLS)
    return [
        f"It disallows `{name}`. Did you mean `{near}`?"
        for name, near in nearest
        if near and not policy.denies(near)
    ]


def _require_policy_reaches(agent: LoadedAgent) -> None:
    """Refuse an agent that could get around its own restrictions by calling another."""
    policy, path = agent.definition.policy, agent.definition.path
    for kinds, names in (("Agent", "Task"), agent.subagents), ((), agent.skills):
        for name in names:
            if any(map(policy.denies, (name, *kinds))):
                raise InputError(f"{path} both lists and disallows `{name}`. Take one out.")
    for other in agent.all_agents()[1:]:
        for name, spec in ((name, tool.spec) for name, tool in other.tools.items()):
            is_unapproved = policy.needs_approval(spec) and name not in other.approved
            if policy.withholds(spec) or is_unapproved:
                raise InputError(
                    f"{path} restricts `{name}`, but its sub-agent {other.definition.path} does "
                    "not. Give that file the same restriction."
                )


def _add_subagent(parent: LoadedAgent, name: str, subagent: LoadedAgent) -> None:
    _require_unused(parent, name, subagent.definition.path)
    parent.subagents[name] = subagent


def _add_skill(agent: LoadedAgent, name: str, skill: Skill) -> None:
    """Give an agent a skill, and warn of entries in its lists of tools that have no effect."""
    _require_unused(agent, name, skill.path)
    agent.skills[name] = skill
    if not skill.needs_own_run(agent.tools.values()):
        agent.bundled[name] = skill
    notices = [*skill.notices, *_misspelled_denials(skill.policy, agent.tools)]
    for pattern in dict.fromkeys(chain(*skill.allow_lists)):
        if "(" in pattern:
            notices.append(_UNENFORCEABLE_RULE.format(pattern))
        elif not any(fnmatchcase(tool, pattern) for tool in agent.tools):
            notices.append(
                f"It allows `{pattern}`, which is not given.{suggest(pattern, agent.tools)}"
            )
    _report(skill.path, [*notices, *_withheld(skill.policy, agent.tools)])


def _require_unused(agent: LoadedAgent, name: str, path: Path | None) -> None:
    taken = (*agent.tools, *agent.subagents, *agent.skills, *RESERVED_NAMES, CALLBACK.name)
    if script_tool_name(name) in map(script_tool_name, taken):
        raise InputError(f"{path} is called `{name}`, and so is something else. Rename one.")


def _is_path(name: str) -> bool:
    return name.lower().endswith(".md") or "/" in name or "\\" in name


def _find_agent_file(name: str, entry: Entry, folder: Path) -> Path:
    """Find a sub-agent's file by its path, its file name, or the id inside a sibling file."""
    written = name.replace("\\", "/")
    if path := find_file(folder, f"{written}.md") or find_file(folder, written):
        return path
    siblings = {file.stem: file for file in folder.iterdir() if file.suffix.lower() == ".md"}
    for file in sorted(siblings.values()):
        with suppress(InputError):  # not every Markdown file is an agent file
            siblings.setdefault(read_agent_file(file).id, file)
    if name not in siblings:
        hint = suggest(name, siblings, f"Put it in {folder / written.removesuffix('.md')}.md.")
        entry.refuse(f"there is no agent `{name}`.{hint}")
    return siblings[name]
