"""What the file of an agent or a skill forbids, apart from the tools that it does not list."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from foreplan.plan import Effect, ToolSpec
from foreplan.plan.spec import RESERVED_NAMES, SUBGOAL


@dataclass(frozen=True)
class Policy:
    """The restrictions of one file. They only ever take tools away, or add approvals.

    Attributes:
        denied: The entries of `disallowedTools`.
        hooked: The matchers of its hooks on tool calls. Hooks are not run, so the tools that they
            would guard are not given.
        read_only_by: The key that limits it to reads, if there is one.
        approves_writes: Whether each write waits for a person.
        exempt: The tools whose writes need not wait.
        asks_caller: Whether it may put a question to the agent that called it.
        asks_person: Whether it may put one to a person.
        is_manual: Whether only a person may start it, so that a model's use waits for approval.
    """

    denied: tuple[str, ...] = ()
    hooked: tuple[str, ...] = ()
    read_only_by: str | None = None
    approves_writes: bool = False
    exempt: tuple[str, ...] = ()
    asks_caller: bool = True
    asks_person: bool = True
    is_manual: bool = False

    def denies(self, tool: str) -> bool:
        """Return whether `disallowedTools` has a tool. A rule on its arguments denies it all."""
        return any(_may_mean(entry, tool) for entry in self.denied)

    @property
    def denied_built_ins(self) -> list[str]:
        """The built-ins that it forbids. With any goes `subgoal`, whose plan could call them."""
        names = [name for name in RESERVED_NAMES if self.denies(name)]
        return [*names, SUBGOAL] if names or not self.asks_person else []

    def withholds(self, spec: ToolSpec) -> str | None:
        """Return why a tool is not given, or `None` if it may be."""
        if self.denies(spec.name):
            return "they are disallowed"
        if self.read_only_by and spec.effect is not Effect.READ:
            return f"they can write, and it has {self.read_only_by}"
        if any(_hook_matches(matcher, spec.name) for matcher in self.hooked):
            return "it has hooks on their calls, and hooks are not run"
        return None

    def needs_approval(self, spec: ToolSpec) -> bool:
        """Return whether each call of a tool must wait for a person."""
        is_write = spec.effect is not Effect.READ
        return self.approves_writes and is_write and spec.name not in self.exempt


def _may_mean(entry: str, tool: str) -> bool:
    """Return whether an entry may mean a tool, in any case and under Claude Code's MCP names."""
    pattern, name = (
        re.sub(r"[ .:]", "_", text.lower()) for text in (entry.partition("(")[0].strip(), tool)
    )
    patterns = [pattern]
    if pattern.startswith("mcp__plugin_"):  # mcp__plugin_PLUGIN_SERVER__TOOL
        owner, separator, rest = pattern.removeprefix("mcp__").partition("__")
        patterns += (f"mcp__{owner[n.end() :]}{separator}{rest}" for n in re.finditer("_", owner))
    patterns += [f"{each}__*" for each in patterns if each.startswith("mcp__")]
    return any(fnmatchcase(name, each) for each in patterns)


def _hook_matches(matcher: str, tool: str) -> bool:
    """Match as Claude Code does: a list of names, or else a regular expression."""
    if re.fullmatch(r"[\w\s|,-]+", matcher):
        return any(_may_mean(name, tool) for name in re.split("[|,]", matcher))
    try:
        is_found = re.search(matcher, tool, re.IGNORECASE) is not None
    except re.error:  # such as `*`
        return True
    return is_found or any(_may_mean(part.replace(".*", "*"), tool) for part in matcher.split("|"))
