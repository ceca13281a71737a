"""The step that is added to a plan with no output, in which the model answers the goal."""

import ast
from dataclasses import replace

from foreplan.models.resolve import is_weak
from foreplan.plan import Plan
from foreplan.plan.expressions import FAILED, Expr, call
from foreplan.plan.schemas.types import json_form
from foreplan.plan.spec import THINK
from foreplan.plan.steps import CALLS, BlockStep, CallStep, LoopStep, Step
from foreplan.planners.common.intent import only_commands
from foreplan.planners.common.stubs import field_notes
from foreplan.planners.common.tool_selection import write_tools
from foreplan.planners.protocol import Brief
from foreplan.prompts import prompt


def with_answer_if_needed(plan: Plan, brief: Brief) -> Plan:
    """Append the final answer, unless a weak model would only report on its writes.

    Such a model often misstates what was done, and the run's steps already say it.
    """
    checker = brief.checker
    writes = [checker.known[name] for name in write_tools(plan.steps, checker)]
    is_command = writes and only_commands(brief.goal, writes)
    is_needless = is_command and is_weak(brief.model) and not checker.needs_output
    return plan if is_needless else with_final_answer(plan, brief)


def with_final_answer(plan: Plan, brief: Brief) -> Plan:
    """Append a `think` step that answers the goal from all the results, and recheck the plan."""
    step_id = "answer"
    while step_id in brief.inputs or step_id in plan.to_script():
        step_id += "_"
    work = tuple(map(_collect_results, plan.steps))
    args = {"prompt": Expr.of(prompt("final_answer", goal=brief.goal)), "data": _results(work)}
    if returns := brief.checker.returns:
        asked = f"{prompt('final_answer', goal=brief.goal)}\n{field_notes(returns)}".strip()
        args |= {"prompt": Expr.of(asked), "returns": Expr.of(json_form(returns))}
    steps = (*work, CallStep(id=step_id, tool=THINK.name, args=args))
    answering = replace(plan, steps=steps, output=Expr(ast.Name(step_id)), script=None)
    return brief.checker.check(answering).passed()


def _collect_results(step: Step) -> Step:
    """Make a `for` loop or a block keep its calls' results, which it normally discards."""
    if isinstance(step, BlockStep) and step.tools and CALLS not in step.outputs:
        return replace(step, outputs=(*step.outputs, CALLS))
    if not isinstance(step, LoopStep) or step.collect != Expr.of(None):
        return step
    body = tuple(map(_collect_results, step.steps))
    return replace(step, steps=body, collect=_results(body))


def _results(steps: tuple[Step, ...]) -> Expr:
    labels: list[ast.expr | None] = [ast.Constant(step.id) for step in steps]
    return Expr(ast.Dict(labels, [_result_or_none(step) for step in steps]))


def _result_or_none(step: Step) -> ast.expr:
    """Return an expression for a step's result that is `None` if the step was skipped or failed."""
    result: ast.expr = ast.Name(step.id)
    if step.when:
        result = ast.IfExp(step.when.tree, result, ast.Constant(None))
    if step.tries:
        result = ast.IfExp(call(FAILED, ast.Name(step.id)), ast.Constant(None), result)
    return result
