"""A run's approvals as the page's tables, with a row for each call that waits or was decided.

Nothing here is truncated, because an approval covers all of a call.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from foreplan.engine import QuestionKind, Settlement, events
from foreplan.engine.events import Event
from foreplan.engine.questions import Decided, Question, describe_source
from foreplan.plan.schemas.types import fields
from foreplan.plan.spec import Schema, ToolSpec
from foreplan.plan.values.display import json_text
from foreplan.runtime import Run
from foreplan.runtime.batches import Table, in_plan_order, tables_of
from foreplan.viewer.arguments import Argument

Json = dict[str, Any]

_SETTLEMENTS = {
    Settlement.HAPPENED: "it happened",
    Settlement.AGAIN: "run it again",
    Settlement.SKIP: "skip it",
}


def approval_tables(run: Run, tools: Mapping[str, ToolSpec]) -> list[Json]:
    """Return a table for each tool."""
    calls: list[Question | Decided] = [*run.decisions, *run.questions]
    approvals = [call for call in calls if call.kind is QuestionKind.APPROVAL]
    rows = in_plan_order(sorted(approvals, key=lambda call: call.number or 0))
    return [_table(table, tools.get(table.tool)) for table in tables_of(rows)]


def other_decisions(run: Run, history: Iterable[Event]) -> list[Json]:
    """Return the decisions on every other kind of question, each with any answer or outcome."""
    replies: dict[int, str] = {}
    for event in history:
        if isinstance(event, events.Answered):
            replies[event.question] = json_text(event.result)
        elif isinstance(event, events.Settled):
            replies[event.question] = _SETTLEMENTS[event.settlement]
    return [
        _decision(decided) | {"reply": replies.get(decided.number)}
        for decided in run.decisions
        if decided.kind is not QuestionKind.APPROVAL
    ]


def _decision(decided: Decided) -> Json:
    names = "number", "kind", "step", "verdict", "by", "at", "reason", "edited", "is_expiry"
    return {name: getattr(decided, name) for name in names}


def _table(table: Table[Question | Decided], spec: ToolSpec | None) -> Json:
    known = spec.parameters if spec else {}
    # Only an open question has the schema of a sub-agent's tool.
    schema = next((row.schema for row in table.rows if isinstance(row, Question)), known)
    names = list({**fields(schema), **table.shared, **dict.fromkeys(table.columns)})
    rows = [_row(row, names, schema) for row in table.rows]
    # Equal values may look different, as one instant does in two time zones, so compare the cells.
    columns = zip(*(row["cells"] for row in rows), strict=True)
    parameters = [
        Argument.of(name, table.rows[0].args, schema).to_parameter()
        | {"varies": any(cell != cells[0] for cell in cells)}
        for name, cells in zip(names, columns, strict=True)
    ]
    return {"tool": table.tool, "parameters": parameters, "rows": rows}


def _row(call: Question | Decided, names: list[str], schema: Schema) -> Json:
    if isinstance(call, Decided):
        details: Json = {"decision": _decision(call)}
    else:
        schema = call.schema
        sources = [", ".join(map(describe_source, call.sources.get(name, ()))) for name in names]
        details = {"reasons": call.reasons, "sources": sources}
    cells = [Argument.of(name, call.args, schema).to_cell() for name in names]
    return {"number": call.number, "step": call.step, "cells": cells} | details
