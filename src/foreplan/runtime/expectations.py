"""The `expect` step: a condition, a schema, or a sentence that a model judges."""

from collections.abc import Mapping
from typing import Any

from foreplan.errors import UnexpectedError
from foreplan.models import Model
from foreplan.plan.schemas import describe, parse_type
from foreplan.plan.validation import mismatches
from foreplan.plan.values import as_text
from foreplan.prompts import prompt
from foreplan.runtime.thinking import think


async def expect(model: Model, args: Mapping[str, Any]) -> bool:
    if problem := await _problem(model, args):
        raise UnexpectedError(as_text(args.get("message") or problem))
    return True


async def _problem(model: Model, args: Mapping[str, Any]) -> str | None:
    value = args["condition"]
    if "schema" in args and (found := mismatches(value, wanted := parse_type(args["schema"]))):
        return f"expected {describe(wanted)}: {'; '.join(found[:5])}"
    if "that" in args:
        question = prompt("expect_that", data=as_text(value), statement=args["that"])
        holds = await think(model, {"prompt": question, "returns": "bool"})
        return None if holds else f"expected, and judged not to hold: {args['that']}"
    return None if value or "schema" in args else "the expected condition does not hold"
