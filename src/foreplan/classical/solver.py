"""The entry points: solve a task with the solver that suits it, or validate a plan for it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import combinations
from pathlib import Path

from foreplan._util.concurrency import run_blocking
from foreplan._util.files import read_text, read_unfenced
from foreplan.classical.backends import solve_with_aries, solve_with_downward, validate_with_aries
from foreplan.classical.checker import check_problem, is_number
from foreplan.classical.decomposition import decomposition_error
from foreplan.classical.parser import Problem, parse_domain, parse_problem
from foreplan.classical.partial_order import interfere, partial_order
from foreplan.classical.plan_files import GroundAction, ParsedPlan, parse_plan
from foreplan.classical.processes import (
    DEFAULT_MEGABYTES,
    DEFAULT_SECONDS,
    SolverLimitError,
    SolverLimits,
)
from foreplan.classical.validator import Simulation, Verdict, signature_error
from foreplan.errors import InputError, SolverError
from foreplan.plan import Plan
from foreplan.plan.expressions import Expr
from foreplan.plan.steps import CallStep

File = str | os.PathLike[str]


class SolveStatus(StrEnum):
    """How a search ended."""

    SOLVED = "solved"
    """The solver found a plan."""
    UNSOLVABLE = "unsolvable"
    """The solver proved that no plan exists."""
    TIMEOUT = "timeout"
    """The time or the memory ran out, which proves nothing."""


@dataclass(frozen=True)
class Solution:
    """The result of solving a task.

    Attributes:
        status: Whether a plan was found.
        actions: The plan's actions in order, such as `(move a b)`.
        cost: The total cost or the duration, or else the number of actions. `None` if unchecked.
        text: The plan file, in the competitions' format.
        is_checked: Whether the plan was validated independently of the solver.
        note: Why there is no plan, or why it could not be validated.
        follows: For each action, the positions of its direct predecessors in the partial order.
    """

    status: SolveStatus
    actions: list[str] = field(default_factory=list)
    cost: float | None = None
    text: str = field(default="", repr=False)
    is_checked: bool = False
    note: str | None = None
    follows: list[list[int]] = field(default_factory=list, repr=False)

    def to_plan(self) -> Plan:
        """Convert the solution to a plan that Foreplan can run.

        Returns:
            A plan in which each action calls the tool of the same name, with positional arguments,
            and waits only for its predecessors.
        """
        steps = []
        for position, call in enumerate(GroundAction.parse(action) for action in self.actions):
            args = {str(index): Expr.of(value) for index, value in enumerate(call.args)}
            after = tuple(f"a{earlier + 1}" for earlier in self.follows[position])
            steps.append(CallStep(id=f"a{position + 1}", tool=call.name, args=args, after=after))
        return Plan(tuple(steps))


def solve(
    domain: File,
    problem: File,
    optimal: bool = False,
    *,
    seconds: float = DEFAULT_SECONDS,
    megabytes: int = DEFAULT_MEGABYTES,
) -> Solution:
    """Solve a PDDL or HDDL task, and validate the plan.

    Args:
        domain: The path of the domain file.
        problem: The path of the problem file.
        optimal: Whether to find the cheapest plan or, for HDDL, the shortest. This is not supported
            with durations or arithmetic.
        seconds: The solver's time limit.
        megabytes: The solver's memory limit.

    Returns:
        The solution. Its `status` says whether it has a plan; reaching a limit is not an exception.

    Raises:
        InputError: A file cannot be read or has an error, or a limit is invalid.
        SolverError: The solvers are not installed or do not support the task, or the plan is
            invalid.
    """
    return run_blocking(solve_async(domain, problem, optimal, seconds=seconds, megabytes=megabytes))


async def solve_async(
    domain: File,
    problem: File,
    optimal: bool = False,
    *,
    seconds: float = DEFAULT_SECONDS,
    megabytes: int = DEFAULT_MEGABYTES,
) -> Solution:
    """Solve a task without blocking the event loop. Cancelling the call kills the solver.

    The arguments, the result and the exceptions are those of `solve`.
    """
    return await solve_problem(
        load_problem(domain, problem), optimal, SolverLimits(seconds, megabytes)
    )


def validate(domain: File, problem: File, plan: Sequence[str] | File) -> Verdict:
    """Check whether a plan solves a PDDL or HDDL task. Only durations need the `classical` extra.

    Args:
        domain: The path of the domain file.
        problem: The path of the problem file.
        plan: The plan's lines, its whole text, or the path of a plan file.

    Returns:
        The verdict, with the first failing step or the unmet goals if the plan is invalid.

    Raises:
        InputError: A file cannot be read or has an error, or the plan lacks the times or the
            decomposition that its task needs.
        SolverError: A plan with durations cannot be validated.
    """
    if isinstance(plan, str) and ("\n" in plan or plan.lstrip().startswith("(")):
        plan = plan.split("\n")
    if isinstance(plan, str | os.PathLike):
        parsed = parse_plan(read_unfenced(Path(plan)).split("\n"), str(plan))
    else:
        parsed = parse_plan(plan)
    return run_blocking(validate_plan(load_problem(domain, problem), parsed, SolverLimits()))


def load_problem(domain: File, problem: File) -> Problem:
    """Read and parse a domain file and a problem file."""
    parsed = parse_domain(read_text(Path(domain)), str(domain))
    return parse_problem(read_text(Path(problem)), parsed, str(problem))


async def solve_problem(problem: Problem, optimal: bool, limits: SolverLimits) -> Solution:
    """Solve a parsed problem, as `solve` does, and compute the plan's partial order."""
    check_problem(problem)
    _require_whole_numbers(problem)
    solver = solve_with_aries if _needs_aries(problem) else solve_with_downward
    try:
        text = await solver(problem, optimal, limits)
    except SolverLimitError as error:
        return Solution(SolveStatus.TIMEOUT, note=str(error))
    if text is None:
        return Solution(SolveStatus.UNSOLVABLE, note="it is proven that no plan reaches the goal")
    plan = parse_plan(text.split("\n"))
    actions = list(map(str, plan.actions.values()))
    solution = Solution(SolveStatus.SOLVED, actions, text=text.rstrip() + "\n")
    solution = replace(solution, follows=[[n - 1] if n else [] for n in range(len(actions))])
    try:
        verdict = await validate_plan(problem, plan, limits)
    except SolverError as error:
        return replace(solution, note=f"the plan could not be checked: {error}")
    if not verdict.valid:
        raise SolverError(f"the solver's plan fails the check, so none is given: {verdict.reason}")
    follows = solution.follows if problem.domain.is_temporal else partial_order(problem, plan)
    return replace(solution, cost=verdict.cost, is_checked=True, follows=follows)


async def validate_plan(problem: Problem, plan: ParsedPlan, limits: SolverLimits) -> Verdict:
    """Validate a parsed plan, as `validate` does. The limits apply only to a temporal plan."""
    check_problem(problem)
    if problem.domain.is_temporal:
        return await _validate_temporal(problem, plan, limits)
    if problem.network and plan.roots is None:
        raise InputError("a hierarchical plan needs its decomposition, from `==>` to `<==`.")
    simulation = Simulation(problem, plan.actions.values())
    if conflict := _simultaneous_conflict(plan, simulation):
        return Verdict(False, conflict)
    if problem.network and simulation.verdict.valid:
        error = decomposition_error(problem.network, plan, simulation)
        return Verdict(False, error) if error else simulation.verdict
    return simulation.verdict


def _simultaneous_conflict(plan: ParsedPlan, simulation: Simulation) -> str | None:
    """Describe the first two actions that interfere although they start at the same time."""
    timed = [
        (plan.times[node][0], transition)
        for node, transition in zip(plan.actions, simulation.transitions, strict=False)
        if node in plan.times
    ]
    for (start, one), (other_start, other) in combinations(timed, 2):
        if start == other_start and interfere(one, other):
            return f"{one.action} and {other.action} interfere, and both start at {start:g}"
    return None


async def _validate_temporal(problem: Problem, plan: ParsedPlan, limits: SolverLimits) -> Verdict:
    if problem.network:
        raise SolverError("there is no validator for tasks with both a hierarchy and time.")
    if plan.times.keys() != plan.actions.keys():
        raise InputError("each action of this plan needs its times, as in `0.0: (bake a) [30]`.")
    for step, action in enumerate(plan.actions.values(), start=1):
        if mismatch := signature_error(problem, action):
            return Verdict(False, f"step {step}, {action}: {mismatch}", step, str(action))
    try:
        return await validate_with_aries(problem, plan, limits)
    except SolverLimitError as error:
        raise SolverError(str(error)) from None


def _require_whole_numbers(problem: Problem) -> None:
    for group in *problem.domain.tree.walk(), *problem.tree.walk():
        numbers = (term for term in group if isinstance(term, str) and is_number(term))
        if group.head == "/" or any(not float(number).is_integer() for number in numbers):
            group.reject(
                f"the solvers take only whole numbers. Give `{group.excerpt}` a smaller unit."
            )


def _needs_aries(problem: Problem) -> bool:
    domain = problem.domain
    conditions = [problem.goal, *(action[":precondition"] for action in domain.actions.values())]
    is_numeric = any(group.head in domain.functions for c in conditions for group in c.walk())
    is_numeric |= bool((domain.fluents & domain.functions.keys()) - {"total-cost"})
    return bool(problem.network) or domain.is_temporal or is_numeric
