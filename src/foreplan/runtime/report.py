"""A run's report as text: its totals, a log with timestamps, and what its model was asked."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from foreplan._util.text import escape_line
from foreplan.engine import events
from foreplan.engine.events import Event
from foreplan.engine.questions import format_time
from foreplan.engine.tasks import OUTPUT
from foreplan.runtime.run import Run, internals, running_seconds, shown_steps
from foreplan.runtime.transcript import ModelCall, Transcript


def totals(run: Run) -> str:
    """Return one line with the step counts, success rate, model usage and running time."""
    counts = Counter(step.status for step in shown_steps(run))
    parts = [", ".join(f"{count} {status}" for status, count in counts.items()) or "no steps"]
    if run.success_rate is not None:
        parts.append(f"{run.success_rate:.0%} of calls succeeded")
    if calls := run.usage.model_calls:
        tokens = f"{run.usage.input_tokens:,} tokens in, {run.usage.output_tokens:,} out"
        parts.append(f"{calls} model call{'s' * (calls > 1)} ({tokens})")
    if run.usage.dollars:
        parts.append(f"${run.usage.dollars:.4f}")
    if revisions := len(run.revisions):
        parts.append(f"{revisions} revision{'s' * (revisions > 1)}")
    parts.append(f"{running_seconds(internals(run).records):.1f} s")
    return "; ".join(parts)


def timed_log(run: Run) -> Iterator[str]:
    """Yield a line for each notable event, with the seconds since the run started."""
    for record in internals(run).records:
        if line := _describe(record.event):
            yield f"{record.at - internals(run).records[0].at:8.2f} s  {line}"


def planning_lines(run: Run) -> Iterator[str]:
    """Yield what became of each of the planner's replies, in phases that took more than one."""
    transcript = _transcript(run)
    numbers = {call: number for number, call in enumerate(transcript.calls, start=1)}
    for phase in transcript.phases:
        if len(phase.calls) == 1 and not phase.calls[0].problems:
            continue
        yield f"{phase.title}: {phase.outcome or 'not finished'}".partition("\n")[0]
        for call in phase.calls:
            yield f"  Model call {numbers[call]}: {_outcome(call)}"
            yield from _indented(call.problems, 4)
        yield from _indented(phase.vote, 2)


def prompt_lines(run: Run) -> Iterator[str]:
    """Yield each model call's prompt and reply. Messages that an earlier call had are left out."""
    first_use: dict[tuple[int, tuple[str, ...]], int] = {}
    for number, call in enumerate(_transcript(run).calls, start=1):
        caller = call.step or ("the planner" if call.model else "an unknown step")
        yield f"Model call {number}, by {caller}: {_outcome(call)}"
        yield from _indented(call.why_no_prompt, 2)
        prompt = call.asked.prompt if call.asked else []
        sources = [first_use.setdefault(part, number) for part in enumerate(map(tuple, prompt))]
        for source, group in groupby(zip(sources, prompt, strict=True), key=itemgetter(0)):
            parts = [part for _, part in group]
            if source != number:
                yield f"  [{len(parts)} message{'s' * (len(parts) > 1)} as in model call {source}]"
                continue
            for role, text in parts:
                yield from _labelled(role, text)
        if answer := call.answer:
            yield from _labelled("reasoning", answer.reasoning)
            yield from _labelled("reply", answer.reply)
        yield from _labelled("problems", call.problems)
        yield ""


def calls_to_json(run: Run) -> list[dict[str, Any]]:
    """Return each model call's prompt, reply and problems as JSON data."""
    return [
        {
            "step": call.step,
            "model": call.model,
            "prompt": call.asked and [{"role": r, "text": text} for r, text in call.asked.prompt],
            "why_no_prompt": call.why_no_prompt,
            "reasoning": call.answer and call.answer.reasoning,
            "reply": call.answer and call.answer.reply,
            "error": call.error,
            "problems": call.problems,
        }
        for call in _transcript(run).calls
    ]


def _transcript(run: Run) -> Transcript:
    return Transcript.of(record.event for record in internals(run).records)


def _outcome(call: ModelCall) -> str:
    if not call.answer:
        return f"failed: {call.error}" if call.error else "no reply"
    trial = f", tried ({call.trial.stop})" if call.trial else ""
    return f"answered{trial}{', sent back' * bool(call.problems)}"


def _labelled(label: str, text: str | None) -> list[str]:
    return [f"  [{label}]", *_indented(text, 4)] if text else []


def _indented(text: str | None, spaces: int) -> list[str]:
    return [line and " " * spaces + line for line in (text or "").splitlines()]


def _describe(event: Event) -> str | None:
    match event:
        case events.RunStarted():
            return "run queued" if event.is_queued else "run started"
        case events.ThreadLoaded(number):
            return f"began as run {number} of its thread"
        case events.ModelCalled(step, model):
            return f"{model} answered {step or 'the planner'}"
        case events.ModelFailed(step, model, _, str(error)):
            return f"{model} failed for {step or 'the planner'}: {error}"
        case events.PlanAccepted():
            return "plan passed the checker"
        case events.LoopOpened(step, items):
            return f"{step} fanned out over {len(items)} items"
        case events.Printed(step, text):
            return f"{step} printed: {' | '.join(text.splitlines())}"
        case events.StepStarted(step, attempt):
            return f"{step} started" + (f" (attempt {attempt})" if attempt > 1 else "")
        case events.StepBypassed(step):
            return f"{step} skipped, as its condition is false"
        case events.StepCompleted(step) if step != OUTPUT:
            return f"{step} completed"
        case events.StepFailed(step, _, error):
            return f"{step} failed: {error}"
        case events.ChildPaused(step):
            return f"{step} paused"
        case events.Continued(resolution):
            return "the agent continued" if resolution is None else "the agent resolved a callback"
        case events.CallerAsked() | events.CallbackPassedOn():
            return "the agent asked its caller"
        case events.SkillLoaded(skill):
            return f"the agent loaded the skill {skill}"
        case events.CapReached(reason):
            return reason
        case events.Concluded():
            return "the agent gave its final message"
        case events.RevisionStarted(steps):
            return f"revising the plan, for {', '.join(steps)}"
        case events.PlanRevised():
            return "revision passed the checker"
        case events.RecoveryExhausted(_, reason) | events.RevisionFailed(reason):
            return f"recovery stopped: {reason}"
        case events.LimitReached(reason):
            return reason
        case events.Approved(question) | events.PlanApproved(question):
            return f"question {question}: approved"
        case events.Skipped(question):
            return f"question {question}: skipped"
        case events.Rejected(question, is_expiry=True):
            return f"question {question}: expired"
        case events.WaitStarted(step, _, due_at):
            return f"{step} waits" + ("" if due_at is None else f" until {format_time(due_at)}")
        case events.WaitExpired():
            return "a wait reached its deadline"
        case events.Signalled(_, name, untrusted=is_untrusted):
            return f"{'untrusted ' * is_untrusted}signal {escape_line(name)} came"
        case events.Rejected(question):
            return f"question {question}: rejected"
        case events.Answered(question):
            return f"question {question}: answered"
        case events.Settled(question, settlement):
            return f"question {question}: settled as `{settlement}`"
        case events.RunResumed():
            return "run resumed"
        case events.Warned(message):
            return f"warning: {message}"
        case events.RunEnded(status):
            return f"run {status}"
    return None
