"""Solving and validating PDDL and HDDL files."""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
from support.pddl import CROSSING, DOMAIN, PROBLEM, files, val_accepts
from typer.testing import CliRunner

from foreplan import ForeplanError, SolverError
from foreplan.classical import solve, solve_async, validate
from foreplan.cli.app import app

BAKERY = [
    Path(__file__).parents[2] / "examples/bakery" / f"{n}.pddl" for n in ("domain", "problem")
]
COUNTER = """(define (domain counter) (:predicates (set ?a) (same ?a ?b))
  (:action swap :parameters (?a ?b) :precondition (and (set ?a) (not (set ?b)))
    :effect (and (set ?b) (not (set ?a)))))"""


def endless():
    """Write an unsolvable task that only an exhaustive search can refute."""
    bits = [f"b{n}" for n in range(60)]
    have, want = (" ".join(f"(set {bit})" for bit in some) for some in (bits[:30], bits[29:]))
    sections = f"(:objects {' '.join(bits)}) (:init {have}) (:goal (and {want}))"
    return files(COUNTER, f"(define (problem p) (:domain counter) {sections})")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    yield folder
    wait_until(lambda: not solvers_in(folder))  # a killed process takes a moment to end
    assert not list(folder.iterdir())


def solvers_in(folder):
    return [p for p in psutil.process_iter(["cwd"]) if str(p.info["cwd"]).startswith(str(folder))]


def wait_until(condition):
    while not condition():
        time.sleep(0.05)


def test_a_plan_is_found_checked_and_written_as_val_reads_it():
    solution = solve(*files(), optimal=True)
    assert (solution.actions, solution.cost, solution.is_checked) == (CROSSING, 3, True)
    assert val_accepts(*files(), solution.text)


def test_a_domain_that_lacks_an_action_is_unsolvable():
    assert (
        solve(*files(DOMAIN.replace("(at ?c ?p) (empty) (not", "(empty) (not"))).status
        == "unsolvable"
    )


async def test_24_solves_at_once_each_get_their_own_plan():
    tasks = [files(problem=PROBLEM.replace("van", f"van{n}"), prefix=n) for n in range(24)]
    for number, solution in enumerate(await asyncio.gather(*(solve_async(*t) for t in tasks))):
        assert solution.actions == [action.replace("van", f"van{number}") for action in CROSSING]


@pytest.mark.parametrize(
    ("bounds", "note"), [({"seconds": 0.5}, "in 0.5 seconds"), ({"megabytes": 1}, "1 MB of memory")]
)
def test_reaching_a_limit_is_a_timeout_and_not_a_proof(bounds, note):
    solution = solve(*endless(), optimal=True, **bounds)
    assert (solution.status, note in solution.note) == ("timeout", True)


async def test_a_cancelled_solve_kills_its_solver(scratch):
    solving = asyncio.create_task(solve_async(*endless(), optimal=True))
    await asyncio.to_thread(wait_until, lambda: len(solvers_in(scratch)) > 1)
    solving.cancel()
    await asyncio.wait([solving])
    assert solving.cancelled()


@pytest.mark.parametrize("solver", ["downward", "up-aries"])
def test_no_solver_outlives_a_caller_that_is_killed(solver, scratch):
    domain, problem = endless()
    if solver == "up-aries":
        counting = ":effect (and (increase (n) 1) "
        declared = COUNTER.replace("(:action", "(:functions (n)) (:action")
        domain.write_text(declared.replace(":effect (and ", counting))
        problem.write_text(problem.read_text().replace("(:init", "(:init (= (n) 0)"))
    caller = subprocess.Popen([sys.executable, "-m", "foreplan", "solve", domain, problem])
    wait_until(lambda: solver in str(solvers_in(scratch)) or caller.poll() is not None)
    caller.kill()
    assert caller.wait() == -9
    wait_until(lambda: not solvers_in(scratch) and not list(scratch.iterdir()))


def test_actions_with_durations_overlap():
    solution = solve(*BAKERY)
    assert solution.is_checked
    assert solution.cost >= 120
    assert val_accepts(*BAKERY, solution.text)
    both_in_one_oven = ["0: (prove rye) [60]", "0: (prove spelt) [60]"]
    both_in_one_oven += ["61: (bake rye deck) [30]", "70: (bake spelt deck) [30]"]
    assert validate(*BAKERY, both_in_one_oven).action == "(bake spelt deck)"


@pytest.mark.parametrize(
    "variant",
    [
        ("(at ?c - car ?p - port)", "(at ?x - car ?x - port)"),
        ("(docked ?to)", "(docked?to)"),
        ("(at ?c - car", "(at ?c - (either car port)"),
        ("(:types car port)", "(:types car - cargo car - vehicle port)"),
        ("(:types car port)", "(:types car port) (:constants dover - port)"),
        (":precondition (docked ?from)", ":precondition (and (docked ?from) (not (= ?to dover)))"),
        ("(:requirements :strips :typing)", ""),
        (
            "(empty))\n  (:action sail",
            "(empty) (ready)) (:derived (ready) (empty))\n  (:action sail",
        ),
    ],
)
def test_nonstandard_domains_are_normalized_and_solved(variant):
    assert variant[0] in DOMAIN
    assert solve(*files(DOMAIN.replace(*variant)), optimal=True).actions == CROSSING


HIERARCHY = """(:task cross :parameters (?c - car ?to - port))
  (:method cross :parameters (?c - car ?from ?to - port) :task (cross ?c ?to)
    :precondition (at ?c ?from)
    :ordered-subtasks (and (board ?c ?from) (sail ?from ?to) (leave ?c ?to)))
  (:action sail"""
TASKS = PROBLEM.replace("(:goal (at van calais))", "(:htn :subtasks (cross van calais))")
DECOMPOSED = """==>
0 board van dover
1 sail dover calais
2 leave van calais
root 3
3 cross van calais -> cross 0 1 2
<==
"""


def test_a_hierarchy_is_solved_though_a_name_has_two_meanings_and_a_type_two_parents():
    domain = DOMAIN.replace("(:action sail", HIERARCHY).replace(
        "car port)", "car - a car - b port)"
    )
    domain = domain.replace(":task (cross ?c ?to)", ":task (cross ?c calais)")
    solution = solve(*files(domain.replace("aboard", "board"), TASKS.replace("van", "sail")))
    assert solution.actions == [action.replace("van", "sail") for action in CROSSING]
    assert solution.is_checked


@pytest.mark.parametrize(
    ("replacement", "reason"),
    [
        (("", ""), None),
        (("-> cross", "-> swim"), "there is no method `swim`"),
        (("3 cross van calais", "3 cross van dover"), "the problem's tasks"),
        (("root 3", "4 sail calais dover\nroot 3"), "4 must be defined, and be a part of"),
        (("cross 0 1 2", "cross 0 2 4 1\n4 cross van dover -> cross"), "the method cross for"),
    ],
)
def test_a_decomposition_is_checked(replacement, reason):
    verdict = validate(
        *files(DOMAIN.replace("(:action sail", HIERARCHY), TASKS), DECOMPOSED.replace(*replacement)
    )
    assert reason in verdict.reason if reason else verdict.valid


@pytest.mark.parametrize(
    ("plan", "step", "reason"),
    [
        (CROSSING[1:], 2, "needs (aboard van), which is false"),
        (CROSSING[:2], None, "goals are not met: (at van calais)"),
        (["(bord van dover)"], 1, "Did you mean `board`"),
        (["(board van)"], 1, "takes 2 arguments"),
        (["(board dover van)"], 1, "`dover` is no car"),
    ],
)
def test_a_verdict_names_the_first_error(plan, step, reason):
    verdict = validate(*files(), plan)
    assert (verdict.valid, verdict.step, reason in verdict.reason) == (False, step, True)


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (("(not (docked ?from))))", "(not (docked ?from)))"), "line 5: the `(` of `(:action sail"),
        (("(docked ?from)\n", "(docked ?from))\n"), "line 13: this `)` closes nothing"),
        (("(aboard ?c) (docked", "(abord ?c) (docked"), "line 12: there is no predicate `abord`"),
        (("(docked ?to)", "(docked ?too)"), "line 7: `?too` is no parameter here"),
        (("(docked ?to)", "(docked ?to ?to)"), "line 7: `docked` takes 1 names"),
        ((":precondition (docked", ":pre (docked"), "`:pre` is no part of `:action sail`"),
        (("(:types car port)", ""), "Declare it in `(:types ...)`"),
        (("(:predicates", "(:functions"), "Declare it in `(:predicates ...)`"),
        (("(:types", "(:event e) (:types"), "line 3: `:event` is not supported"),
        ((DOMAIN, PROBLEM), "Name the domain first"),
        ((DOMAIN, "hello"), "is not PDDL"),
    ],
)
def test_an_error_in_a_file_names_its_line(replacement, message):
    with pytest.raises(ForeplanError) as caught:
        solve(*files(DOMAIN.replace(*replacement)))
    assert message in str(caught.value)


def test_a_missing_extra_or_platform_is_named_and_validating_needs_neither(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(SolverError, match=r"pip install '.\[classical\]'"):
        solve(*files())
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    with pytest.raises(SolverError, match="not built for Linux on aarch64"):
        solve(*files())
    assert validate(*files(), CROSSING).valid


def test_a_large_cost_is_printed_without_rounding():
    domain = """(define (domain d) (:requirements :action-costs) (:predicates (paid))
      (:functions (total-cost))
      (:action pay :parameters () :effect (and (paid) (increase (total-cost) 1234567))))"""
    problem = """(define (problem p) (:domain d) (:init (= (total-cost) 0)) (:goal (paid))
      (:metric minimize (total-cost)))"""
    Path("a.plan").write_text("(pay)\n")
    result = CliRunner().invoke(app, ["validate", *map(str, files(domain, problem)), "a.plan"])
    assert result.stdout == "Valid, at cost 1234567.\n"


def test_the_commands_solve_validate_and_hand_a_plan_to_exec():
    def foreplan(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    assert json.loads(foreplan("solve", *files(), "-o", "a.plan", "--json").stdout)["cost"] == 3
    assert foreplan("validate", *files(), "a.plan").stdout == "Valid, at cost 3.\n"
    Path("a.plan").write_text("(SAIL dover calais) ; alone\n")
    assert foreplan("validate", *files(), "a.plan").exit_code == 1
    foreplan("solve", *files(), "-o", "a.json")
    tools = "def board(car, port): ...\ndef sail(start, end): return end\ndef leave(car, port): ..."
    Path("tools.py").write_text(tools)
    run = json.loads(foreplan("exec", "a.json", "--tools", "tools.py", "--json").stdout)
    assert run["steps"]["a2"]["result"] == "calais"


def test_arithmetic_is_solved_in_whole_numbers():
    domain = """(define (domain d) (:types tank) (:functions (level ?t - tank))
      (:action fill :parameters (?t - tank) :effect (increase (level ?t) 1)))"""
    problem = """(define (problem p) (:domain d) (:objects a - tank extra)
      (:init (= (level a) 0)) (:goal (= (level a) 2)))"""
    assert solve(*files(domain, problem)).actions == ["(fill a)"] * 2
    with pytest.raises(ForeplanError, match="line 2: the solvers take only whole numbers"):
        solve(*files(domain.replace("1)", "0.5)"), problem))


@pytest.mark.parametrize(
    "goal",
    [
        "(exists (?x - (either port car)) (and (= ?x van) (at van calais))))",
        "(at van calais)) (:metric minimize (total-time))",
    ],
)
def test_nonstandard_problems_are_normalized_and_solved(goal):
    assert solve(*files(problem=PROBLEM.replace("(at van calais))", goal))).actions == CROSSING


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (("(at van dover)", "(at dover van)"), "`dover` is no car"),
        (("(:init", "(:init empty"), "`empty` stands bare"),
        (("(:goal (at van calais))", "(:goal)"), "the goal is empty"),
        (("(:init", "(:init (= (total-cost) van)"), "must give a function a number"),
        (("(:init", "(:init (at 5 (empty))"), "needs a domain with durative actions"),
        (("(at van calais)", "(forall (?c - car) (aboard ?c) (empty))"), "and one formula"),
        ((":precondition (docked ?from)", ":precondition () :precondition ()"), "twice"),
        ((":effect (and (docked", ":effect (or (docked"), "`or` cannot stand in an effect"),
    ],
)
def test_malformed_pddl_is_rejected_and_not_misread(replacement, message):
    with pytest.raises(ForeplanError) as caught:
        validate(*files(DOMAIN.replace(*replacement), PROBLEM.replace(*replacement)), [])
    assert message in str(caught.value)


def test_actions_that_interfere_may_not_share_a_time():
    for gap, is_valid in (0, False), (1, True):
        timed = "".join(f"{gap * n}:\t{action} [ 1 ]\n" for n, action in enumerate(CROSSING))
        assert validate(*files(), timed).valid is is_valid


def test_a_quantified_variable_shadows_a_parameter():
    all_docked = ":precondition (forall (?from - port) (docked ?from))"
    assert (
        validate(*files(DOMAIN.replace(":precondition (docked ?from)", all_docked)), CROSSING).step
        == 2
    )
