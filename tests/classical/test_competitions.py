"""Samples of the planning competitions and PlanBench. `--all-problems` adds the slow ones."""

import asyncio
from itertools import groupby

import pytest
from support.data import data_path, records
from support.pddl import val_accepts

from foreplan.classical import solve, solve_async, validate


def chosen(problems, request):
    """Return the first problem of each domain, or all with `--all-problems`."""
    by_domain = groupby(problems, key=lambda problem: problem["id"].rpartition("/")[0])
    return (
        problems if request.config.getoption("--all-problems") else [next(g) for _, g in by_domain]
    )


@pytest.mark.timeout(600)
def test_each_ipc_problem_is_solved_at_its_optimal_cost(request):
    for problem in chosen(records("ipc_pddl/index.jsonl"), request):
        files = [data_path("ipc_pddl") / problem[part] for part in ("domain", "problem")]
        solution = solve(*files, optimal=True)
        assert (solution.cost, solution.is_checked) == (problem["optimal_cost"], True), problem
        assert val_accepts(*files, solution.text), problem


@pytest.mark.parametrize(
    "name", ["total-order/Transport/pfile01", "partial-order/Satellite/2obs-1sat-1mod"]
)
def test_a_hierarchical_problem_is_solved(name):
    problem = data_path(f"ipc2020_hddl/{name}.hddl")
    assert solve(problem.with_name("domain.hddl"), problem).is_checked


@pytest.mark.parametrize("name", ["forall", "only-primitive", "sortof"])
def test_the_competitions_own_hierarchical_plans_are_valid(name):
    folder = data_path("ipc2020_hddl/feature-tests")
    [plan] = (folder / "plans").glob(f"{name}.*")
    assert validate(folder / f"{name}-domain.hddl", folder / f"{name}.hddl", plan).valid


async def test_the_unsolvable_problems_are_proven_so():
    domain = data_path("planbench/unsolvable_blocksworld/domain.pddl")
    problems = set(domain.parent.rglob("*.pddl")) - {domain}
    solutions = await asyncio.gather(*(solve_async(domain, problem) for problem in problems))
    assert [solution.status for solution in solutions] == ["unsolvable"] * 25


def test_the_validator_agrees_with_every_recorded_planbench_verdict():
    verdicts = []
    for name in "blocksworld", "mystery_blocksworld", "logistics":
        folder = data_path(f"planbench/{name}")
        for response in records(f"planbench/{name}/responses.jsonl"):
            files = folder / "domain.pddl", folder / response["problem"]
            verdicts.append(validate(*files, response["extracted_plan"]).valid == response["valid"])
    assert verdicts == [True] * 1100
