"""Parsing and validation of an amendment to a running plan.

An amendment is merged into the plan by step id or, where it involves a block, as source code. The
merged plan must pass the checker. A model's amendment must also keep to the allowed remedies, keep
the checks that guard its writes, and repeat no committed write.
"""

import ast
from collections.abc import Collection, Iterator
from dataclasses import replace

from foreplan.engine import Cause, Remedy
from foreplan.engine.snapshots import RevisionContext
from foreplan.engine.tasks import OUTPUT
from foreplan.errors import Diagnostic, PlanError
from foreplan.plan import Checked, Checker, Plan
from foreplan.plan.amendment import Amendment, PlanProgress, amend
from foreplan.plan.formats.drawing import summarize_step
from foreplan.plan.ordering import is_expectation
from foreplan.plan.plan import has_return, parse_plan
from foreplan.plan.script.writer import write_call
from foreplan.plan.script_amendment import amend_script
from foreplan.plan.spec import ASK_USER, EXPECT
from foreplan.plan.steps import (
    BlockStep,
    CallStep,
    ParseResult,
    ReturnStep,
    Step,
    has_blocks,
    names_used,
    tools_called,
    walk,
)
from foreplan.plan.syntax.printer import to_source
from foreplan.plan.syntax.variables import assigned_names
from foreplan.planners.common.tool_selection import is_write_tool, write_tools

_FORBIDDEN_MESSAGES = {
    Remedy.ARGUMENTS: "a step's arguments may not change",
    Remedy.TOOL: "a step's tool may not change",
    Remedy.APPROACH: "only the steps that went wrong may change. Send those, and no `return`",
    Remedy.CLARIFY: "the user may not be asked",
}


def read_amendment(
    written: str | ParseResult,
    progress: PlanProgress,
    checker: Checker,
    *,
    is_patch: bool | None = None,
) -> Amendment:
    """Merge an amendment into a running plan, and check the result.

    Args:
        written: The amendment, as source or as parsed steps.
        progress: The plan, and which of its steps are finished or committed.
        checker: The run's checker.
        is_patch: Whether it replaces only some steps, or is all the remaining work. By default
            that is told from its steps.

    Raises:
        PlanError: The amendment or the merged plan is invalid.
    """
    known = checker.check(progress.plan).types
    earlier = {step.id: known[step.id] for step in progress.plan.steps}
    later = checker.with_earlier_steps(earlier)
    parsed, script = (
        parse_plan(written, later.symbols) if isinstance(written, str) else (written, None)
    )
    checked = later.check_parsed(parsed, script)
    is_whole = is_patch is False
    if script and _needs_rewriting(checked, progress, is_whole):
        return _rewrite(script, progress, checker, is_whole)
    amended = checked.passed()
    inputs = known.keys() - earlier.keys()
    amendment = amend(progress, amended, checker.known, inputs, is_patch=is_patch)

    checked = checker.check(amendment.plan)
    past = [s for s in amendment.plan.steps if s.id in progress.committed | progress.finished]
    exempt = {step.id for step in walk(step for step in past if step in progress.plan.steps)}
    # Drop line numbers, which refer to the merged plan and not to the amendment.
    if diagnostics := [
        Diagnostic(f.message, step=f.step) for f in checked.faults if f.step not in exempt
    ]:
        raise PlanError(diagnostics)
    return amendment


def validate_amendment(amendment: Amendment, context: RevisionContext, checker: Checker) -> None:
    """Raise `PlanError` for a forbidden remedy, a dropped guard or a repeated write."""
    diagnostics = [
        *_forbidden_remedies(amendment, context.progress.plan, context.remedies),
        *_dropped_expectations(amendment.plan, context, checker),
        *_dropped_block_guards(amendment.plan, context, checker),
        *_writes_for_output(amendment.plan, context, checker),
    ]
    if diagnostics := diagnostics or context.check_replay(amendment.plan):
        raise PlanError(diagnostics)


def _needs_rewriting(amended: Checked, progress: PlanProgress, is_whole: bool) -> bool:
    """Return whether to merge as source code. A patch that touches no block is merged by id."""
    if not has_blocks(progress.plan.steps):
        return has_blocks(amended.plan.steps)
    blocks = [step for step in progress.plan.steps if isinstance(step, BlockStep)]
    variables = {name for block in blocks for name in assigned_names(*block.code.statements)}
    is_about_block = any(block.id in progress.suspects[:1] for block in blocks) or any(
        step.id in variables or not variables.isdisjoint(names_used(step))
        for step in amended.plan.steps
    )
    is_patch = not (is_whole or amended.faults or has_return(amended.plan))
    return is_about_block or not is_patch or has_blocks(amended.plan.steps)


def _rewrite(revision: str, progress: PlanProgress, checker: Checker, is_whole: bool) -> Amendment:
    """Merge a revision as source code, and make sure that it keeps the steps in progress."""
    script = amend_script(progress, revision, checker.symbols, is_whole=is_whole)
    checked = checker.check_text(script)
    if checked.faults and script != revision:  # line numbers refer to the merged script
        raise PlanError(Diagnostic(diagnostic.message) for diagnostic in checked.faults)
    plan, old = checked.passed(), progress.plan.steps
    for step in old:
        if step.id in progress.committed - progress.finished and step not in plan.steps:
            why = "was skipped by the user" if step.id in progress.skipped else "is in progress"
            raise PlanError(
                [Diagnostic(f"`{summarize_step(step)}` {why}. Keep it exactly as it is.")]
            )
    is_patch = [step.id for step in old] == [step.id for step in plan.steps]
    changed = {step.id: step for step in plan.steps if is_patch and step not in old}
    return Amendment(plan, is_patch, changed)


def _forbidden_remedies(
    amendment: Amendment, before: Plan, allowed: Collection[Remedy]
) -> Iterator[Diagnostic]:
    old = {step.id: step for step in before.steps}
    new = [step for step in amendment.plan.steps if step != old.get(step.id)]
    used = {Remedy.CLARIFY} if ASK_USER.name in tools_called(*new) else set()
    if not amendment.is_patch:
        used.add(Remedy.APPROACH)
    for name, step in amendment.replaced.items() if amendment.is_patch else ():
        if tools_called(step) != tools_called(old[name]) and name not in names_used(step):
            used.add(Remedy.TOOL)
        elif replace(step, id=name) != old[name] and Remedy.CLARIFY not in used:
            used.add(Remedy.ARGUMENTS)
    return (
        Diagnostic(_FORBIDDEN_MESSAGES[remedy])
        for remedy in Remedy
        if remedy in used - set(allowed)
    )


def _dropped_expectations(
    plan: Plan, context: RevisionContext, checker: Checker
) -> Iterator[Diagnostic]:
    """Report writes that have lost their `expect`, unless a person guided the revision."""
    progress = context.progress
    past = progress.finished | progress.committed
    before, after = (one.graph(checker.tools.values()) for one in (progress.plan, plan))
    failed = {failure.step for failure in context.failures if failure.cause is Cause.UNEXPECTED}
    for guard in () if context.is_guided else progress.plan.steps:
        if not isinstance(guard, CallStep) or not is_expectation(guard) or guard.id in past:
            continue
        guarded = [before.nodes[name].step for name in before.downstream(guard.id)]
        candidates = (step for step in plan.steps if step.id not in past)
        covered = {
            name
            for candidate in candidates
            if _can_replace_guard(candidate, guard, must_match=guard.id in failed)
            for name in (candidate.id, *after.downstream(candidate.id))
        }
        writes = write_tools(guarded, checker)
        unguarded = [step for step in progress.plan.steps if step not in guarded]
        for step in plan.steps:
            is_exposed = step.id not in past | covered and step not in unguarded
            if is_exposed and writes.intersection(tools_called(step)):
                yield Diagnostic(
                    f"this call is guarded by `{write_call(guard)}`. Keep that line before it, "
                    "or leave the call out.",
                    step=step.id,
                )


def _dropped_block_guards(
    plan: Plan, context: RevisionContext, checker: Checker
) -> Iterator[Diagnostic]:
    """Report a block's lost `assert`, `expect` or `raise`. One that has failed must not change."""
    progress = context.progress
    unfinished = [step for step in plan.steps if step.id not in progress.finished]
    if context.is_guided or not write_tools(unfinished, checker):
        return
    failed = {s.plan_step for s in context.failures if s.cause is Cause.UNEXPECTED}
    kept = [guard for step in unfinished for guard in _guard_conditions(step)]
    blocks = (s for s in progress.plan.steps if isinstance(s, BlockStep))
    for block in (block for block in blocks if block.id not in progress.finished):
        guards = _guard_conditions(block)
        for guard in guards:
            if guard not in kept and (block.id in failed or len(kept) < len(guards)):
                yield Diagnostic(
                    f"the plan must still stop on `{guard}`. Keep that, or leave the writes out."
                )


def _writes_for_output(
    plan: Plan, context: RevisionContext, checker: Checker
) -> Iterator[Diagnostic]:
    """Report a write that is made again with other arguments, only to get an output that fits.

    This tells the model of the plain cases. `engine.holds` stops the others, such as a block's.
    """
    old = context.progress.plan.steps
    returns = {OUTPUT, *(step.id for step in old if isinstance(step, ReturnStep))}
    is_misfit = checker.returns and all(failure.step in returns for failure in context.failures)
    if not is_misfit or context.is_guided:
        return
    made = tools_called(*(step for step in old if step.id in context.progress.committed))
    before = [(step.tool, step.args) for step in walk(old) if isinstance(step, CallStep)]
    for step in (step for step in walk(plan.steps) if isinstance(step, CallStep)):
        is_repeat = step.tool in made and is_write_tool(step.tool, checker)
        if is_repeat and (step.tool, step.args) not in before:
            yield Diagnostic(
                f"`{write_call(step)}` would act a second time. Keep the finished call as it was, "
                "and make the output from its result."
            )


def _guard_conditions(step: Step) -> list[str]:
    """Return the conditions on which a step stops the plan."""
    if not isinstance(step, BlockStep):
        calls = (call for call in walk([step]) if isinstance(call, CallStep))
        return [str(call.args["condition"]) for call in calls if is_expectation(call)]
    tests = []
    for node in step.code.nodes():
        match node:
            case ast.Assert(test) | ast.Call(ast.Name(EXPECT.name), [test, *_]):
                tests.append(test)
            case ast.If(test, body, otherwise):
                tests += [test] * any(isinstance(s, ast.Raise) for s in (*body, *otherwise))
    return [to_source(test, {}) for test in tests]


def _can_replace_guard(step: Step, guard: CallStep, *, must_match: bool) -> bool:
    """Return whether a step can replace an `expect`. With `must_match`, only names may differ."""
    if isinstance(step, BlockStep):
        return str(guard.args["condition"]) in _guard_conditions(step) or bool(
            _guard_conditions(step) and not must_match
        )
    if not isinstance(step, CallStep) or not is_expectation(step):
        return False
    return _normalized_args(step) == _normalized_args(guard) or (
        bool(names_used(step)) and not must_match
    )


def _normalized_args(call: CallStep) -> dict[str, str]:
    """Return the source of a call's arguments, without its message and with its names blanked."""
    args = call.args.items()
    return {k: v.source(dict.fromkeys(v.names, "_")) for k, v in args if k != "message"}
