"""Selection of tools: those that are relevant to a goal, and those that relate to another tool."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest

from foreplan._util.search import TextIndex
from foreplan.plan import Checker, Effect, ToolSpec
from foreplan.plan.schemas.types import fields, kinds, result_fields
from foreplan.plan.steps import Step, tools_called

_CLAUSE_BREAK = re.compile(r"[.?!;]\s|\b(?:and|then|also|finally)\b", re.IGNORECASE)
_STOP_WORDS = re.compile(
    r"\b(?:a|an|the|of|in|on|at|to|for|and|or|is|are|be|with|by|from|that|this|it|its|as|i|me|my"
    r"|you|can|could|please|what|which|how|then|also|get|find)\b",
    re.IGNORECASE,
)


def relevant_tools(specs: Sequence[ToolSpec], query: str, limit: int) -> list[ToolSpec]:
    """Return up to `limit` tools, the most relevant first.

    Tools are ranked by full-text search on the whole query and, if they do not all fit, on each of
    its clauses, so that every part of a goal gets its best match. A quarter of the limit is first
    offered to tools that supply the ids which the best matches need.
    """
    if len(specs) < 2:
        return list(specs)
    index = TextIndex((spec.name, _search_text(spec)) for spec in specs)
    clauses = _CLAUSE_BREAK.split(query)[:20] if len(specs) > limit else []
    rankings = [index.rank(remove_stop_words(text), limit) for text in [query, *clauses]]
    merged = (n for n in chain.from_iterable(zip_longest(*rankings)) if n is not None)
    matches = [specs[position] for position in dict.fromkeys(merged)]

    best = matches[: limit * 3 // 4]
    rest = specs if len(specs) <= limit or not matches else []
    chosen = {spec.name: spec for spec in [*best, *_id_providers(best, specs), *matches, *rest]}
    return list(chosen.values())[:limit]


def _search_text(spec: ToolSpec) -> str:
    parameters = fields(spec.parameters).items()
    described = (f"{name} {schema.get('description', '')}" for name, schema in parameters)
    return " ".join([spec.description, *described, *result_fields(spec.returns)])


def _id_providers(chosen: Sequence[ToolSpec], specs: Sequence[ToolSpec]) -> Iterator[ToolSpec]:
    """Yield tools that return an id which a chosen tool requires. Goals rarely mention look-ups."""
    for spec in chosen:
        for needed in spec.parameters.get("required", []):
            if re.search(r"._id$|[a-z]I[dD]$", needed):
                providers = (other for other in specs if needed in result_fields(other.returns))
                yield from [other for other in providers if needed not in fields(other.parameters)][
                    :1
                ]


def lookup_tools_for(search: ToolSpec, specs: Sequence[ToolSpec]) -> list[ToolSpec]:
    """Return the tools that require a field of the items which a search tool lists."""
    if kinds(search.returns) - {"null"} != {"array"}:
        return []
    keys = set(result_fields(search.returns)) - fields(search.parameters).keys()
    return [spec for spec in specs if not keys.isdisjoint(spec.parameters.get("required", []))]


def can_substitute(new: ToolSpec, old: ToolSpec) -> bool:
    """Return whether a tool can replace another.

    They must have the same result type, and both read, or both write with the same required
    arguments.
    """
    if new.name == old.name or new.returns != old.returns:
        return False
    if Effect.READ in (new.effect, old.effect):
        return new.effect is old.effect
    new_required, old_required = (set(spec.parameters.get("required", [])) for spec in (new, old))
    return new_required == old_required


def remove_stop_words(text: str) -> str:
    """Remove the words of a request that say nothing about its topic."""
    return _STOP_WORDS.sub(" ", text)


def is_write_tool(tool: str, checker: Checker) -> bool:
    """Return whether a name refers to a tool that has side effects."""
    return tool in checker.known and checker.known[tool].effect is not Effect.READ


def write_tools(steps: Iterable[Step], checker: Checker) -> set[str]:
    """Return the tools with side effects that the steps may call."""
    return {tool for tool in tools_called(*steps) if is_write_tool(tool, checker)}
