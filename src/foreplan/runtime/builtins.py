"""The built-in steps that use the model: `think` and `expect`.

`think` asks the model one question, and returns an answer of the stated type. The model gets all
of the data. If that does not fit its context, the longest value is split into parts. A list is then
requested for each part and the lists are joined, or a string is written from notes on each part.
Any other type, and any request that seems to need all the data at once, fails the step.

A `think` has two stages. `think_arguments` builds its prompts during evaluation, so they are stored
as the step's arguments. `think` then sends them.

`expect` checks a condition, a schema, or a statement that the model judges.
"""

import ast
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

from foreplan.errors import ForeplanError, ModelError, UnexpectedError
from foreplan.models import Message, Model, Request
from foreplan.models.prompting import SENTENCE, answer_text, ask, typed_answer
from foreplan.plan.expressions import Expr, Scope, evaluate
from foreplan.plan.schemas.types import describe, parse_type
from foreplan.plan.schemas.validation import mismatches
from foreplan.plan.spec import THINK, Schema
from foreplan.plan.values.display import as_text
from foreplan.plan.values.preview import (
    estimated_tokens,
    fair_share,
    fits,
    preview,
    preview_budget,
    prompt_budget,
    warning_callback,
)
from foreplan.plan.values.secrets import with_references
from foreplan.prompts import instructions_note, prompt
from foreplan.runtime.chunks import have_similar_items, needs_all_at_once, require_divisible, split
from foreplan.tools.context import CURRENT_STEP

INSTRUCTIONS = "instructions"
"""The argument in which `think` gets the run's instructions, which is not stored."""
CONVERSATION = "conversation"
"""Likewise for the earlier runs of the run's thread."""

_STRING: Schema = {"type": "string"}
_MAX_DATA_LINES = 20
_LONG_VALUE = 500
_PART_FRAME_TOKENS = 100
"""The room for the instructions that are added to each part's prompt."""
_SEE_NOTES = "(see the notes)"


class _Interpolation(NamedTuple):
    """A value in an f-string prompt: its formatted text, and a function that evaluates it."""

    text: str
    value: Callable[[], Any]


def prompt_pieces(written: Expr, scope: Scope) -> list[Any]:
    """Evaluate a prompt. An f-string is kept in pieces, so that one long value can be split."""
    if not isinstance(written.tree, ast.JoinedStr):
        return [evaluate(written, scope)]
    return [
        _Interpolation(
            _prompt_text(evaluate(Expr(ast.JoinedStr([part])), scope)),
            partial(evaluate, Expr(part.value), scope),
        )
        if isinstance(part, ast.FormattedValue)
        else evaluate(Expr(part), scope)
        for part in written.tree.values
    ]


def think_arguments(
    pieces: list[Any],
    args: Mapping[str, Any],
    context_tokens: int,
    preamble: Iterable[str] = (),
    background: str = "",
) -> dict[str, Any]:
    """Return the stored arguments of a `think`, with its data written into the prompt.

    Args:
        pieces: The prompt, from `prompt_pieces`.
        args: The step's other arguments: `data`, `returns` and `verify`.
        context_tokens: The model's context size.
        preamble: Lines to put before the prompt.
        background: The run's instructions and conversation, for which room is left.

    Returns:
        `prompt`, `returns`, and `verify` if it is set. If the data was split, `parts` has a prompt
        for each part, `prompt` lacks the split value, and `confirm` is whether the model must agree
        to that. If it was split or shortened, `warning` says so.
    """
    data = [with_references(args["data"])] if "data" in args else []
    request = _Prompt(pieces, data, "\n".join(preamble))
    returns, room = args.get("returns", "str"), prompt_budget(context_tokens)
    room -= estimated_tokens(background)
    arguments = {"prompt": request.text(), "returns": returns}
    if args.get("verify"):
        return arguments | {"verify": True}
    if fits(arguments["prompt"], room):
        return arguments
    is_final = request.wording().startswith(prompt("final_answer", goal=""))
    arguments |= _split_arguments(request, returns, room - _PART_FRAME_TOKENS, is_final=is_final)
    # A run's closing answer comes after all its work, so shorten the data rather than fail.
    if is_final and data and "parts" not in arguments:
        arguments |= _shortened_arguments(request, context_tokens)
    return arguments


@dataclass(frozen=True)
class _Prompt:
    """The prompt of a `think`, before it is joined into one string.

    Attributes:
        pieces: Its literal parts and interpolations.
        data: The value of `data=` as the only item, or no item.
        preamble: Text that goes before the rest.
    """

    pieces: list[Any]
    data: list[Any]
    preamble: str

    def wording(self) -> str:
        """Return the request itself. Any string may hold instructions, but a long list does not."""
        return "".join(
            _prompt_text(piece)
            for piece in self.pieces
            if not isinstance(piece, _Interpolation)
            or len(piece.text) < _LONG_VALUE
            or isinstance(piece.value(), str)
        )

    def values(self) -> list[Any]:
        """Return the data and the interpolated values."""
        return [*self.data, *(p.value() for p in self.pieces if isinstance(p, _Interpolation))]

    def text(self) -> str:
        """Return the whole prompt."""
        text = "".join(map(_prompt_text, self.pieces))
        for data in self.data:
            shown = "\n".join(label + as_text(value) for label, value in _data_lines(data))
            text = prompt("think_data", data=shown, question=text)
        return f"{self.preamble}\n\n{text}" if self.preamble else text

    def longest(self) -> tuple[Any, Callable[[Any], Self]] | None:
        """Return the longest value, and a function that builds the prompt with a replacement."""
        sizes = {n: len(p.text) for n, p in enumerate(self.pieces) if isinstance(p, _Interpolation)}
        index = max(sizes, key=sizes.__getitem__, default=None)
        if self.data and (index is None or len(as_text(self.data[0])) >= sizes[index]):
            return self.data[0], lambda part: replace(self, data=[part])
        if index is None:
            return None
        before, after = self.pieces[:index], self.pieces[index + 1 :]
        value = with_references(self.pieces[index].value())
        return value, lambda part: replace(self, pieces=[*before, part, *after])


def _prompt_text(piece: Any) -> str:
    return piece.text if isinstance(piece, _Interpolation) else as_text(with_references(piece))


def _data_lines(data: Any) -> list[tuple[str, Any]]:
    """Return a label and a value for each line. A short dict or list gets one line per member."""
    if isinstance(data, dict):
        lines = [(f"{name}: ", value) for name, value in data.items()]
    else:
        lines = [("", value) for value in (data if isinstance(data, list | tuple) else [data])]
    return lines if 0 < len(lines) <= _MAX_DATA_LINES else [("", data)]


def _split_arguments(
    request: _Prompt, returns: Any, room: int, *, is_final: bool
) -> dict[str, Any]:
    """Return the arguments for reading the data in parts, or none if it cannot be split."""
    try:
        wanted = parse_type(returns)
    except (ForeplanError, ValueError):  # the step reports the invalid type when it runs
        return {}
    is_list = wanted.get("type") == "array" and wanted.keys() <= {"type", "items"}
    if not (is_list or wanted == _STRING) or not (longest := request.longest()):
        return {}
    value, with_part = longest
    rest = with_part(_SEE_NOTES)  # what every part repeats
    if not fits(frame := rest.text(), room // 2):
        return {}
    if not is_final and needs_all_at_once(rest.wording(), returns_list=is_list):
        return {}
    if is_list and have_similar_items(rest.values(), value):
        return {}
    parts = split(value, room - estimated_tokens(frame), may_repeat_items=not is_list) or []
    if len(parts) < 2:
        return {}
    how = "its answers were joined" if is_list else "it answered from its notes on them"
    return {
        "prompt": frame,
        "parts": [with_part(part).text() for part in parts],
        "confirm": not is_final,
        "warning": f"had too much data for one prompt. The model read it in {len(parts)} parts, "
        f"and {how}, so it never saw the whole at once.",
    }


def _shortened_arguments(request: _Prompt, context_tokens: int) -> dict[str, Any]:
    """Return the arguments for a prompt in which the longest results are cut to fit."""
    lines = [label + as_text(value) for label, value in _data_lines(request.data[0])]
    share = fair_share(lines, preview_budget(context_tokens))
    shown = "\n".join(preview(line, share) for line in lines)
    return {
        "prompt": replace(request, data=[shown]).text(),
        "warning": f"wrote the answer from {len(shown):,} of the {sum(map(len, lines)):,} "
        "characters of the results, since the rest did not fit. Have the plan return its answer.",
    }


async def think(model: Model, args: Mapping[str, Any]) -> Any:
    """Run a `think` step with the arguments from `think_arguments`, and return the answer.

    Raises:
        ModelError: The prompt is too long for the model, or the model's answer is unusable.
        UnexpectedError: `verify` is set, and the answer could not be verified.
    """
    if args.get("confirm"):
        await require_divisible(model, args["prompt"], args["parts"])
    if warning := args.get("warning"):
        step = CURRENT_STEP.get(None)
        warning_callback(model)(f"Step `{step.step if step else THINK.name}` {warning}")
    if "parts" in args:
        return await _answer_in_parts(model, args)
    if args.get("verify"):
        return await _verified_answer(model, args)
    return await _answer(model, args, is_streamed=True)


async def _answer_in_parts(model: Model, args: Mapping[str, Any]) -> Any:
    is_string, count = parse_type(args["returns"]) == _STRING, len(args["parts"])
    answers = []
    for number, part in enumerate(args["parts"], start=1):
        name = "think_notes" if is_string else "think_part"
        asked = prompt(name, number=number, count=count, question=part)
        answers.append(await _answer(model, {**args, "prompt": asked}))
    if not is_string:
        return [item for answer in answers for item in answer]
    notes = "\n\n".join(f"Notes on part {n}:\n{note}" for n, note in enumerate(answers, start=1))
    return await _answer(
        model, {**args, "prompt": f"{notes}\n\n{args['prompt']}"}, is_streamed=True
    )


def _require_fits(model: Model, text: str) -> None:
    if not fits(text, room := prompt_budget(model.context_tokens)):
        raise ModelError(
            f"the prompt has about {estimated_tokens(text):,} tokens ({len(text):,} characters), "
            f"and {model.name} has room for {room:,} of its {model.context_tokens:,}. Filter, "
            "count or sort the data in code first, ask about a slice at a time in a loop, or use "
            "a model with a larger context. If this one has more, set --context-tokens."
        )


async def _verified_answer(model: Model, args: Mapping[str, Any]) -> Any:
    """Answer, and have the model verify the answer against the step's data."""
    from foreplan.models.verification import verify_answer

    question = args["prompt"]

    async def answer(reflection: str | None) -> tuple[Any, str]:
        again = prompt("verify_again", question=question, reflection=reflection)
        value = await _answer(model, {**args, "prompt": again if reflection else question})
        stating = prompt("verify_state", question=question, answer=as_text(value))
        return value, await ask(model, stating, SENTENCE)

    last_line = question.rpartition("\n")[2]
    outcome = await verify_answer(model, last_line, answer, evidence=f"{question}\n\n")
    if not outcome.is_verified:
        raise UnexpectedError(f"the answer could not be verified: {preview(outcome.value, 300)}")
    return outcome.value


async def _answer(model: Model, args: Mapping[str, Any], *, is_streamed: bool = False) -> Any:
    instructions = args.get(INSTRUCTIONS, "")
    earlier = args.get(CONVERSATION)
    asked = args["prompt"]
    if earlier:
        asked = prompt("conversation_now", conversation=earlier, request=asked)
    _require_fits(model, instructions + asked)
    wanted = parse_type(args["returns"])
    system = Message("system", f"{prompt('think')}\n\n{instructions_note(instructions)}".strip())
    if wanted == _STRING:
        request = Request((system, Message("user", asked)), is_streamed=is_streamed)
        return answer_text(await model.complete(request)).strip()

    return await typed_answer(model, asked, wanted, [system])


async def expect(model: Model, args: Mapping[str, Any]) -> bool:
    """Run an `expect` step. Return `True`, or raise `UnexpectedError` if it is not met."""
    if problem := await _unmet_expectation(model, args):
        raise UnexpectedError(as_text(args.get("message") or problem))
    return True


async def _unmet_expectation(model: Model, args: Mapping[str, Any]) -> str | None:
    value = args["condition"]
    if "schema" in args and (found := mismatches(value, wanted := parse_type(args["schema"]))):
        return f"expected {describe(wanted)}: {'; '.join(found[:5])}"
    if "that" in args:
        question = prompt("expect_that", data=as_text(value), statement=args["that"])
        holds = await think(model, {"prompt": question, "returns": "bool"})
        return None if holds else f"expected, and judged not to hold: {args['that']}"
    return None if value or "schema" in args else "the expected condition does not hold"
