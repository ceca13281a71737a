"""Translating a description into PDDL."""

import json
from pathlib import Path

import pytest
from support.pddl import CROSSING, DOMAIN, PROBLEM
from typer.testing import CliRunner

from foreplan import PlanError
from foreplan.classical.parser import parse_domain
from foreplan.cli.app import app
from foreplan.planners.solver import translate
from foreplan.planners.solver.problem_grammar import ProblemGrammar, split_clauses
from foreplan.testing import ScriptedModel

WORDS = (
    "The van is at Dover, the ferry is docked at Dover and it is empty. I want the van at Calais."
)
FACTS = "(:init (at van dover) (docked dover) (empty))\n(:goal (and (at van calais)))"


def test_clauses_keep_a_list_of_names_together_and_a_lone_predicate_apart():
    text = "You should end with a on b. Now a and b are clear, calm, c is not on d."
    assert split_clauses(text, ["calm"]) == [
        ("You should end with a on b", True),
        ("Now a and b are clear", False),
        ("calm", False),
        ("c is not on d", False),
    ]


def test_a_lead_in_is_no_clause():
    text = "At first I know that, a is on b. I want the following:\nb is on a."
    assert split_clauses(text, []) == [("a is on b", False), ("b is on a", True)]


def test_the_grammar_takes_each_clause_in_turn_and_only_its_own_words():
    grammar, so_far, shapes = ProblemGrammar(parse_domain(DOMAIN), WORDS), "", []
    parts = [
        "(:init\n",
        "(at van dover)\n",
        "(docked dover)\n",
        "(empty)\n",
        "(at van calais)\n",
        "))",
    ]
    for part in parts:
        constraint = grammar(so_far)
        so_far = constraint.after + part
        shapes.append(constraint.gbnf)
    assert grammar(so_far) is None
    assert so_far.endswith(
        "(empty)\n)\n(:goal (and\n; I want the van at Calais\n(at van calais)\n))"
    )
    assert ['"calais"' in shape for shape in shapes] == [False] * 4 + [True, False]


@pytest.mark.parametrize("reply", [FACTS, f"Here it is:\n```pddl\n{PROBLEM}```\n(Done.)"])
async def test_the_objects_and_their_types_are_inferred(reply):
    problem = await translate(WORDS, DOMAIN, ScriptedModel([reply]))
    assert "(:objects van - car dover - port calais - port)" in problem


async def test_an_error_is_sent_back_with_its_cause_and_the_users_example_is_shown():
    model = ScriptedModel([FACTS.replace("docked", "dock"), "(:init (empty)", "No."])
    with pytest.raises(PlanError, match=r"there is no `\(:init"):
        await translate(WORDS, DOMAIN, model, example=("Other words.", PROBLEM))
    assert "Did you mean `docked`" in model.requests[1].text
    assert model.requests[0].messages[2].content.endswith("(:goal (at van calais))")


@pytest.mark.parametrize("domain", [["domain.pddl"], []])
def test_the_command_shows_the_translation_and_solves_it(domain, monkeypatch):
    drafts = [] if domain else ["(define (domain d))", f"```\n{DOMAIN}```\nIt is (quite) small."]
    model = ScriptedModel([*drafts, FACTS])
    monkeypatch.setattr("foreplan.cli.commands.solve.resolve_model", lambda *_: model)
    Path("domain.pddl").write_text(DOMAIN)
    Path("words.txt").write_text(WORDS)
    flags = "--json", "--reasoning-effort", "low", "--context-tokens", "16000"
    result = CliRunner().invoke(app, ["solve", *domain, "--describe", "words.txt", *flags])
    assert {(r.reasoning_effort, r.context_tokens) for r in model.requests} == {("low", 16_000)}
    assert json.loads(result.stdout)["actions"] == CROSSING
    assert FACTS in result.stderr


async def test_a_type_that_the_facts_leave_open_is_asked_for():
    domain = DOMAIN.replace("(:types car port)", "(:types lorry cab - car port)")
    typed = "I use `(:init ...)`.\n```\n" + FACTS.replace("(empty))", "(cab van))\n```\n```")
    model = ScriptedModel([FACTS, typed])
    assert "van - cab" in await translate(WORDS, domain, model)
    assert "which type `van` is: cab, lorry?" in model.requests[1].text


def test_a_clause_that_spells_a_predicate_out_gets_no_other():
    domain = parse_domain(DOMAIN.replace("docked", "at-quay"))
    shape = ProblemGrammar(domain, "Dover is at the quay. I want nothing.")("(:init\n").gbnf
    assert ('"(at-quay"' in shape, '"(at"' in shape) == (True, False)
