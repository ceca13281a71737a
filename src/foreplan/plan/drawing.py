"""A task graph as text, a tree, Mermaid or DOT. An edge that only keeps order is dashed."""

import re
from collections.abc import Iterator
from enum import StrEnum

from foreplan.plan.graph import TaskGraph
from foreplan.plan.outlines import outline_of, write_outline
from foreplan.plan.script.writer import write_call
from foreplan.plan.steps import BlockStep, CallStep, LoopStep, ReturnStep, Step, ValueStep, walk

_LABEL_WIDTH = 72


class Drawing(StrEnum):
    TEXT = "text"
    TREE = "tree"
    MERMAID = "mermaid"
    DOT = "dot"


def draw(graph: TaskGraph, style: Drawing | str = Drawing.TEXT) -> str:
    writers = {Drawing.TREE: _tree, Drawing.MERMAID: _mermaid, Drawing.DOT: _dot}
    return "\n".join(writers.get(Drawing(style), _text)(graph))


def summary(step: Step) -> str:
    """What the step does, in one short line."""
    match step:
        case CallStep():
            text = write_call(step)
        case ValueStep():
            text = str(step.value)
        case ReturnStep():
            text = f"return {step.value}"
        case BlockStep():
            text = step.code.headline.removesuffix(":")
            if unseen := [tool for tool in step.tools if f"{tool}(" not in text]:
                text += f": {', '.join(unseen)}"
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
            yield f"{'' if index else number:>2}  {node_id} = {summary(node.step)}{waits}"
    if graph.nodes:
        yield f"critical path: {' -> '.join(graph.critical_path())}"


def _tree(graph: TaskGraph) -> Iterator[str]:
    """A plan with no subgoals has no tree, and is drawn as text."""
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
        yield f"n{index}", f"{node.id} = {summary(node.step)}"


def _edges(graph: TaskGraph) -> Iterator[tuple[str, str, bool]]:
    names = {node_id: f"n{index}" for index, node_id in enumerate(graph.nodes)}
    for node in graph.nodes.values():
        for earlier in node.waits_for:
            yield names[earlier], names[node.id], earlier in node.uses
