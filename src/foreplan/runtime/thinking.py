"""The `think` step: one question to the model, with an answer of a stated type."""

import ast
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from foreplan.errors import UnexpectedError
from foreplan.models import Message, Model, Request
from foreplan.models.answers import answer_text
from foreplan.models.typed import typed_answer
from foreplan.plan.expressions import Expr, Scope, evaluate
from foreplan.plan.preview import preview, preview_budget
from foreplan.plan.schemas import parse_type
from foreplan.plan.spec import Schema
from foreplan.plan.values import as_text
from foreplan.prompts import prompt
from foreplan.reasoning.asking import SENTENCE, ask
from foreplan.reasoning.verification import verified

_TEXT: Schema = {"type": "string"}


class _Hole(NamedTuple):
    """A value that an f-string puts into a prompt."""

    text: str


def prompt_pieces(written: Expr, scope: Scope) -> list[Any]:
    """Evaluate a prompt in pieces, so that a long value in it can be shortened by itself."""
    if not isinstance(written.tree, ast.JoinedStr):
        return [evaluate(written, scope)]
    return [
        part.value
        if isinstance(part, ast.Constant)
        else _Hole(evaluate(Expr(ast.JoinedStr([part])), scope))
        for part in written.tree.values
    ]


def think_arguments(
    pieces: list[Any], args: Mapping[str, Any], context_tokens: int, remarks: Iterable[str] = ()
) -> dict[str, Any]:
    """Return the arguments of a `think`, with a prompt in which each result has a fair share."""
    holes = sum(isinstance(piece, _Hole) for piece in pieces)
    data = args.get("data", [])
    if isinstance(data, dict):
        parts = [(f"{name}: ", value) for name, value in data.items()]
    else:
        parts = [("", value) for value in (data if isinstance(data, list | tuple) else [data])]
    if "data" in args and not 0 < len(parts) <= 20:
        parts = [("", data)]
    budget = preview_budget(context_tokens)
    share = budget // max(holes + len(parts), 1)

    question = "".join(
        preview(piece.text, share) if isinstance(piece, _Hole) else as_text(piece)
        for piece in pieces
    )
    text = preview(question, budget + budget // 4 - share * len(parts))
    if parts:
        shown = "\n".join(label + preview(value, share) for label, value in parts)
        text = prompt("think_data", data=shown, question=text)
    if stated := "\n".join(remarks):
        text = f"{preview(stated, budget // 4)}\n\n{text}"
    verify = {"verify": True} if args.get("verify") else {}
    return {"prompt": text, "returns": args.get("returns", "str")} | verify


async def think(model: Model, args: Mapping[str, Any]) -> Any:
    return await (_verified_answer if args.get("verify") else _answer)(model, args)


async def _verified_answer(model: Model, args: Mapping[str, Any]) -> Any:
    """The check sees the step's data too. An answer that is never confirmed fails the step."""
    question = args["prompt"]

    async def answer(reflection: str | None) -> tuple[Any, str]:
        again = prompt("verify_again", question=question, reflection=reflection)
        value = await _answer(model, {**args, "prompt": again if reflection else question})
        stating = prompt("verify_state", question=question, answer=as_text(value))
        return value, await ask(model, stating, SENTENCE)

    last_line = question.rpartition("\n")[2]
    outcome = await verified(model, last_line, answer, evidence=f"{question}\n\n")
    if not outcome.is_verified:
        raise UnexpectedError(f"the answer could not be verified: {preview(outcome.value, 300)}")
    return outcome.value


async def _answer(model: Model, args: Mapping[str, Any]) -> Any:
    wanted = parse_type(args["returns"])
    system = Message("system", prompt("think"))
    if wanted == _TEXT:
        request = Request((system, Message("user", args["prompt"])))
        return answer_text(await model.complete(request)).strip()

    return await typed_answer(model, args["prompt"], wanted, [system])
