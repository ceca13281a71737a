"""Renders plans for people: a task graph as text or a diagram, and a script for review."""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum

from foreplan.plan.graph import TaskGraph
from foreplan.plan.plan import Plan, parse_plan
from foreplan.plan.script import Symbols
from foreplan.plan.script.writer import write_call
from foreplan.plan.spec import Effect, ToolSpec, script_tool_name
from foreplan.plan.steps import BlockStep, CallStep, LoopStep, ReturnStep, Step, ValueStep, walk
from foreplan.plan.syntax.parser import dotted_name

_LABEL_WIDTH = 72


class Drawing(StrEnum):
    """The output format of `draw`.

    Attributes:
        TEXT: The steps by depth, followed by the critical path.
        TREE: The subgoals as a numbered list. A plan without subgoals is drawn as `TEXT`.
        MERMAID: A Mermaid flowchart.
        DOT: A Graphviz digraph.
    """

    TEXT = "text"
    TREE = "tree"
    MERMAID = "mermaid"
    DOT = "dot"


def draw(graph: TaskGraph, style: Drawing | str = Drawing.TEXT) -> str:
    """Render a task graph. In a diagram, edges that only order side effects are dashed.

    Args:
        graph: The graph, from `Plan.graph`.
        style: "text", "tree", "mermaid" or "dot".

    Returns:
        The drawing, without a final newline.

    Raises:
        ValueError: If the style is unknown.
    """
    writers = {Drawing.TREE: _tree, Drawing.MERMAID: _mermaid, Drawing.DOT: _dot}
    return "\n".join(writers.get(Drawing(style), _text)(graph))


def summarize_step(step: Step) -> str:
    """Describe a step in one short line of code."""
    match step:
        case CallStep():
            text = write_call(step)
        case ValueStep():
            text = str(step.value)
        case ReturnStep():
            text = f"return {step.value}"
        case BlockStep():
            text = step.code.headline.removesuffix(":")
            if unmentioned := [tool for tool in step.tools if f"{tool}(" not in text]:
                text += f": {', '.join(unmentioned)}"
        case LoopStep():
            tools = (inner.tool for inner in walk(step.steps) if isinstance(inner, CallStep))
            text = f"[{', '.join(dict.fromkeys(tools))} for {step.variable} in {step.items}]"
    if step.when:
        text += f" if {step.when}"
    return text if len(text) <= _LABEL_WIDTH else text[: _LABEL_WIDTH - 3] + "..."


def _text(graph: TaskGraph) -> Iterator[str]:
    for number, batch in enumerate(graph.batches(), start=1):
        for index, node_id in enumerate(batch):
            node = graph.nodes[node_id]
            waits = f"  <- {', '.join(node.waits_for)}" if node.waits_for else ""
            yield f"{'' if index else number:>2}  {node_id} = {summarize_step(node.step)}{waits}"
    if graph.nodes:
        yield f"critical path: {' -> '.join(graph.critical_path())}"


def _tree(graph: TaskGraph) -> Iterator[str]:
    from foreplan.plan.formats.outline import outline_of, write_outline  # rarely needed

    outline = outline_of([node.step for node in graph.nodes.values()])
    yield from [write_outline(outline)] if outline else _text(graph)


def _mermaid(graph: TaskGraph) -> Iterator[str]:
    yield "flowchart TD"
    for name, label in _labels(graph):
        escaped = re.sub(r"[^\w =(),.\[\]+*/-]", lambda found: f"#{ord(found[0])};", label)
        yield f'    {name}["{escaped}"]'
    for earlier, later, carries_data in _edges(graph):
        yield f"    {earlier} {'-->' if carries_data else '-.->'} {later}"


def _dot(graph: TaskGraph) -> Iterator[str]:
    yield from ("digraph plan {", "    node [shape=box];")
    for name, label in _labels(graph):
        escaped = label.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
        yield f'    {name} [label="{escaped}"];'
    for earlier, later, carries_data in _edges(graph):
        yield f"    {earlier} -> {later}{'' if carries_data else ' [style=dashed]'};"
    yield "}"


def _labels(graph: TaskGraph) -> Iterator[tuple[str, str]]:
    # Nodes are numbered, because an id such as `end` is a keyword in these languages.
    for index, node in enumerate(graph.nodes.values()):
        yield f"n{index}", f"{node.id} = {summarize_step(node.step)}"


def _edges(graph: TaskGraph) -> Iterator[tuple[str, str, bool]]:
    names = {node_id: f"n{index}" for index, node_id in enumerate(graph.nodes)}
    for node in graph.nodes.values():
        for earlier in node.waits_for:
            yield names[earlier], names[node.id], earlier in node.uses


def mark_writes(plan: Plan, specs: Mapping[str, ToolSpec]) -> str:
    """Return the script with `!` before each line that calls a tool other than a read."""
    script = plan.to_script()
    reads = {script_tool_name(name) for name, spec in specs.items() if spec.effect is Effect.READ}
    known = {script_tool_name(name): spec for name, spec in specs.items()}
    symbols = Symbols(lambda name: known.get(script_tool_name(name)))
    calls = _calls(parse_plan(script, symbols)[0].steps)
    marked = {line for line, tool in calls if script_tool_name(tool) not in reads}
    lines = enumerate(script.rstrip().split("\n"), start=1)
    return "\n".join(f"{'!' if number in marked else ' '} {line}" for number, line in lines)


def _calls(steps: Iterable[Step]) -> Iterator[tuple[int | None, str]]:
    for step in walk(steps):
        if isinstance(step, CallStep):
            yield step.line, step.tool
        elif isinstance(step, BlockStep):
            for node in step.code.nodes():
                if isinstance(node, ast.expr) and (name := dotted_name(node)) in step.tools:
                    yield node.lineno, str(name)
