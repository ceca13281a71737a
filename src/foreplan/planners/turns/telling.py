"""What a model is told in its turn: the contract, the conversation so far, and the news."""

from collections.abc import Iterator, Sequence

from foreplan.engine import StepStatus
from foreplan.engine.events import SkillLoaded
from foreplan.engine.scene import Outcome, Scene
from foreplan.models import Message
from foreplan.plan import ToolSpec
from foreplan.plan.preview import Warn, fair_share, preview, preview_budget, shortened
from foreplan.plan.spec import Callee
from foreplan.plan.values import json_text, with_references
from foreplan.planners.catalogue import json_listing
from foreplan.prompts import prompt

_TASK_BYTES = 300
_ARGUMENT_BYTES = 200
_HEADINGS = {Callee.TOOL: "Tools", Callee.SUBAGENT: "Sub-agents", Callee.SKILL: "Skills"}


def contract(scene: Scene, specs: Sequence[ToolSpec], context_tokens: int) -> str:
    by_kind = {kind: [spec for spec in specs if spec.kind is kind] for kind in Callee}
    others = [f"turn_{kind}s" for kind in (Callee.SUBAGENT, Callee.SKILL) if by_kind[kind]]
    if scene.turns.plans:
        lines = "".join(f"{prompt(name)}\n" for name in others)
        rules = prompt("turn_plan", other_steps=lines, asking=prompt("turn_asking"))
    else:
        names = ["turn_loop_tools", *others] if by_kind[Callee.TOOL] else others
        lines = "".join(f"{prompt(name)}\n" for name in names)
        rules = prompt("turn_loop", actions=lines, asking=prompt("turn_asking"))
    lists = (
        f"{_HEADINGS[kind]}:\n{json_listing(listed, context_tokens // 2)}"
        for kind, listed in by_kind.items()
        if listed
    )
    return "\n\n".join([rules, *lists])


def conversation(scene: Scene, latest: str, context_tokens: int, warn: Warn) -> Iterator[Message]:
    """It only grows while there is room, so that a server can keep what it has read."""
    earlier = scene.exchanges
    room = 2 * preview_budget(context_tokens)
    texts = [text for exchange in earlier for text in (exchange.report, exchange.reply)]
    cuttable = [n for n in range(len(texts)) if n % 2 or not earlier[n // 2].instructs]
    share = fair_share([texts[n] for n in cuttable], room)
    if any(len(texts[n].encode(errors="replace")) > share for n in cuttable):
        warn(
            f"The conversation has outgrown {room:,} bytes, so the model now sees its longest "
            "earlier messages without their middle."
        )
    for position, text in enumerate(texts):
        shown = preview(text, share) if position in cuttable else text
        yield Message("assistant" if position % 2 else "user", shown)
    yield Message("user", latest)


def report(scene: Scene, context_tokens: int, warn: Warn) -> str:
    results = [_json(item.result) for item in scene.news if isinstance(item, Outcome)]
    share = fair_share(results, preview_budget(context_tokens))
    news = (_news(item, share, warn) for item in scene.news)
    lines = "\n".join([*news, *scene.remarks])
    return f"{lines}\n\n{_next_move(scene, share, warn)}".strip()


def _json(value: object) -> str:
    return json_text(with_references(value))


def _news(item: Outcome | SkillLoaded | str, share: int, warn: Warn) -> str:
    if isinstance(item, str):
        return item
    if isinstance(item, SkillLoaded):
        return prompt("skill", name=item.skill, body=item.result)
    args = "" if item.args is None else f" {preview(_json(item.args), _ARGUMENT_BYTES)}"
    if item.status is StepStatus.COMPLETED:
        what = f"The model saw the result of `{item.step}`"
        shown = shortened(_json(item.result), share, what, warn)
        return f"{item.step}, {item.tool}{args}, gave {shown}"
    ending = f"failed: {' '.join(item.error.split())}" if item.error else "was skipped"
    return f"{item.step}, {item.tool}{args}, {ending}"


def _next_move(scene: Scene, share: int, warn: Warn) -> str:
    if scene.cap:
        return prompt("turn_cap", reason=scene.cap)
    if scene.callback:
        step, asked = scene.callback
        question = shortened(
            _json(asked.text), share, f"The model saw the question of `{step}`", warn
        )
        return prompt(
            "turn_callback", step=step, intent=asked.intent or "callback", question=question
        )
    if not scene.turns.plans and scene.stranded:
        return f"Not run, as an earlier call failed: {', '.join(scene.stranded)}."
    if not scene.turns.plans:
        return _closing(scene)
    parts = [prompt("turn_failed", steps=", ".join(scene.failed))] if scene.failed else []
    if scene.waiting:
        parts.append(f"Waiting for a person: {', '.join(scene.waiting)}.")
    if free := [step for step in scene.runnable if step not in scene.waiting]:
        parts.append(prompt("turn_open", steps=", ".join(free)))
    return "\n".join(parts) or (_closing(scene))


def _closing(scene: Scene) -> str:
    """Behind long results, a small model has forgotten what it was asked."""
    if not scene.plans_made or not scene.exchanges:
        return ""
    return prompt(
        "turn_done", task=preview(" ".join(scene.exchanges[0].report.split()), _TASK_BYTES)
    )
