"""The `Plan` type, and format detection for plan text."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from foreplan._util.files import read_text, write_text
from foreplan.errors import Diagnostic, PlanError
from foreplan.plan.expressions import Expr
from foreplan.plan.formats.json_form import read_document, read_json, write_document
from foreplan.plan.formats.replies import find_plan, is_json
from foreplan.plan.graph import TaskGraph, build_graph, structural_diagnostics, topological_order
from foreplan.plan.script import Symbols, read_script, write_script
from foreplan.plan.spec import ToolSpec, with_built_ins
from foreplan.plan.steps import LoopStep, ParseResult, ReturnStep, Step
from foreplan.plan.syntax.parser import JSON_FACTOR, require_within_size_limit


@dataclass(frozen=True)
class Plan:
    """An immutable program of tool calls: a list of steps and an output expression.

    Two plans are equal if their `steps`, `output` and `ordered` are. `str(plan)` is its script.

    Attributes:
        steps: The top-level steps.
        output: The expression for the run's result, if there is one.
        ordered: Whether side effects happen in the order of `steps`, as in a script. Otherwise only
            data and stated dependencies order them.
        script: The original source with its comments, if the plan was parsed from a script.
        output_line: The source line of `output`.
        guesses: For a script parsed without its tools, whether each name was assumed to be a tool.
            The checker parses the script again if a guess was wrong.
        by_weak_model: Whether `Agent.plan` had SmolLM write it. This is not saved, because a plan
            file counts as written by a person.
        thread: The conversation for which `Agent.plan` had a model write it. Nor is this saved.

    Examples:
        >>> plan = Plan.parse('city = locate(user="ada")\\nreturn weather(city=city)')
        >>> plan.graph().batches()
        [['city'], ['weather']]
    """

    steps: tuple[Step, ...] = ()
    output: Expr | None = None
    ordered: bool = False
    script: str | None = field(default=None, compare=False, repr=False)
    output_line: int | None = field(default=None, compare=False, repr=False)
    guesses: Mapping[str, bool] = field(default_factory=dict, compare=False, repr=False)
    by_weak_model: bool = field(default=False, compare=False, repr=False, kw_only=True)
    thread: str | None = field(default=None, compare=False, repr=False, kw_only=True)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a plan, detecting its format.

        This validates syntax and structure. Use a `Checker` to validate it against tools.

        Args:
            text: A script, plan JSON, a numbered list or a table. It may be wrapped in prose or a
                code fence, as in a model's reply.

        Returns:
            The plan.

        Raises:
            PlanError: If the text holds no plan, or a malformed one.
        """
        return cls._from_parsed(*parse_any(text))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a plan from a file, in any format that `parse` accepts.

        Args:
            path: The file.

        Returns:
            The plan.

        Raises:
            InputError: If the file cannot be read.
            PlanError: If it holds no plan, or a malformed one.
        """
        return cls.parse(read_text(Path(path)))

    @classmethod
    def from_dict(cls, document: dict[str, Any]) -> Self:
        """Build a plan from decoded plan JSON. Version 1 is migrated.

        Args:
            document: The JSON document, such as the result of `to_dict`.

        Returns:
            The plan.

        Raises:
            PlanError: If the document is malformed.
        """
        return cls._from_parsed(read_document(document), None)

    @classmethod
    def _from_parsed(cls, parsed: ParseResult, script: str | None) -> Self:
        if diagnostics := [
            *parsed.diagnostics,
            *structural_diagnostics(parsed.steps, parsed.ordered, parsed.unparsed),
        ]:
            raise PlanError(diagnostics)
        steps, output = parsed.steps, parsed.output
        return cls(steps, output, parsed.ordered, script, parsed.output_line, parsed.guesses)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plan to a file.

        Args:
            path: The file. It gets JSON if its name ends in `.json`, and otherwise a script.

        Raises:
            InputError: If the file cannot be written.
        """
        target = Path(path)
        write_text(target, self.to_json() if target.suffix.lower() == ".json" else self.to_script())

    def to_dict(self) -> dict[str, Any]:
        """Return the plan as a JSON document, which `from_dict` reads back."""
        return write_document(self.steps, self.output, self.ordered)

    def to_json(self) -> str:
        """Return the plan as indented JSON text."""
        return json.dumps(self.to_dict(), indent=2, ensure_ascii=False) + "\n"

    def to_script(self) -> str:
        """Return the plan as Python: the original source if there is one, or else generated."""
        if self.script is not None:
            return self.script
        return write_script(self.steps if self.ordered else _as_script(self.steps), self.output)

    def graph(self, specs: Iterable[ToolSpec] = ()) -> TaskGraph:
        """Build the task graph.

        Args:
            specs: The tools that the plan calls. Without them, the graph lacks the edges that keep
                side effects in order.

        Returns:
            The graph of the top-level steps.
        """
        return build_graph(self.steps, with_built_ins(specs), ordered=self.ordered)

    def __str__(self) -> str:
        return self.to_script()


def parse_any(text: str, symbols: Symbols | None = None) -> tuple[ParseResult, str | None]:
    """Parse like `parse_plan`, but also accept a list or a table.

    In the reply of a model that was asked for code, those are prose, so planners do not use this.
    """
    # Imported on first use, since the outline parser's patterns are slow to compile.
    from foreplan.plan.formats.outline import lower_outline
    from foreplan.plan.formats.outline_parser import is_outline, read_outline

    try:
        if not is_outline(text := _normalize(text)):
            return parse_plan(text, symbols)
        return lower_outline(read_outline(text)), None
    except PlanError as error:
        return ParseResult(diagnostics=error.faults), None


def has_return(plan: Plan) -> bool:
    """Return whether a plan has an output or a `return` step."""
    return bool(plan.output) or any(isinstance(step, ReturnStep) for step in plan.steps)


def parse_plan(text: str, symbols: Symbols | None = None) -> tuple[ParseResult, str | None]:
    """Parse a script or plan JSON, which may be wrapped in prose. Errors become diagnostics.

    Returns:
        The parse result, and the script's source, or `None` for JSON.
    """
    try:
        text = _normalize(text)
    except PlanError as error:
        return ParseResult(diagnostics=error.faults), None
    parsed, script = _parse_bare(text, symbols)
    if not parsed.diagnostics and (parsed.steps or parsed.output):
        return parsed, script
    if parsed.steps and script:  # it is Python throughout, so no part of it is prose
        return parsed, script
    try:
        found = find_plan(text)
    except PlanError as error:
        return ParseResult(diagnostics=error.faults), None
    if found is None:
        missing = Diagnostic(
            "there is no plan here. Write lines such as `name = tool(argument=value)`."
        )
        return replace(
            parsed, diagnostics=parsed.diagnostics if is_json(text) else (missing,)
        ), None
    # Lines are numbered as in the whole text, which is what a person sees in an editor.
    padding = "\n" * text.count("\n", 0, max(text.rfind(found.rstrip()), 0))
    parsed, script = _parse_bare(padding + found, symbols)
    return parsed, script and found


def _normalize(text: str) -> str:
    text = text.removeprefix("\N{BYTE ORDER MARK}").replace("\r\n", "\n")
    require_within_size_limit(text, JSON_FACTOR if is_json(text) else 1)
    return text


def _parse_bare(text: str, symbols: Symbols | None) -> tuple[ParseResult, str | None]:
    if is_json(text):
        return read_json(text), None
    return read_script(text, symbols), text.rstrip() + "\n"


def _as_script(steps: Iterable[Step]) -> tuple[Step, ...]:
    """Sort unordered steps, and give each its own `try`, since they do not stop each other."""
    listed = []
    for step in topological_order(list(steps)):
        if isinstance(step, LoopStep):
            step = replace(step, steps=_as_script(step.steps))
        listed.append(replace(step, tries=(*step.tries[:-1], step.id)) if step.tries else step)
    return tuple(listed)
