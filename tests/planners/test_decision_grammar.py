import json
from pathlib import Path

import pytest
from support.gbnf import admits
from support.shop import Shop

from foreplan import Limits
from foreplan.engine import Turns, events, replay
from foreplan.engine.snapshots import build_turn_context
from foreplan.plan import Checker, ToolSpec
from foreplan.plan.schemas.types import record
from foreplan.plan.signals import declared_wait
from foreplan.planners.turns.grammar import DecisionGrammar
from foreplan.tools import document_tools

CONTEXT = build_turn_context(
    replay([events.RunStarted("", {}, Limits(), False, turns=Turns(plans=True))])
)
OPENING = '{"kind": "submit_plan", "steps": [\n'


def line(number, tool, parameters, ending=",\n", **more):
    action = {"kind": "call_tool", "tool_name": tool, "parameters": parameters}
    return json.dumps({"id": f"s{number}", "note": "Next", **action, **more}) + ending


FIRST = OPENING + line(1, "find_order", {"id": "A1"})


def grammar(so_far):
    shop = Shop()
    specs = [tool.spec for tool in (shop.find_order, shop.in_stock, shop.refund)]
    return DecisionGrammar(Checker(specs, {"who": "me"}), specs, CONTEXT)(so_far)


def test_a_planning_agent_starts_with_a_plan():
    assert admits(grammar("").gbnf, FIRST)
    assert not admits(grammar("").gbnf, '{"kind": "final_message", "message": "Done"}')
    assert grammar(OPENING + line(1, "find_order", {"id": "A1"}, "\n]}")) is None


@pytest.mark.parametrize(
    ("tool", "parameters", "allowed"),
    [
        ("in_stock", {"sku": "{{s1.items.0.sku}}"}, True),
        ("in_stock", {"sku": "for {{who}}"}, True),
        ("in_stock", {"sku": "{{s1.items.0.code}}"}, False),
        ("in_stock", {"sku": "{{s2}}"}, False),
        ("in_stock", {"sku": 3}, False),
        ("in_stock", {}, False),
        ("cancel", {}, False),
    ],
)
def test_only_a_step_with_valid_references_can_be_written(tool, parameters, allowed):
    assert admits(grammar(FIRST).gbnf, line(2, tool, parameters)) is allowed


def test_a_step_after_a_wait_must_depend_on_it():
    specs = [Shop().in_stock.spec, declared_wait({"paid": {"description": "It is paid."}})]
    write = DecisionGrammar(Checker(specs), specs, CONTEXT)
    first = OPENING + line(1, "wait_for", {"name": "paid", "timeout": 60})
    assert admits(write("").gbnf, first)
    assert admits(write(first).gbnf, line(2, "in_stock", {"sku": "a"}, depends_on=["s1"]))
    assert not admits(write(first).gbnf, line(2, "in_stock", {"sku": "a"}))


def test_a_write_must_state_the_order_that_a_script_would_keep():
    refund = 2, "refund", {"order": "A1", "amount": 5}
    assert admits(grammar(FIRST).gbnf, line(*refund, depends_on=["s1"]))
    assert not admits(grammar(FIRST).gbnf, line(*refund))


def test_a_repeated_call_is_dropped_and_the_plan_ends():
    ending = grammar(FIRST + line(2, "find_order", {"id": "A1"}))
    assert admits(ending.gbnf, "\n]}")
    assert len(json.loads(ending.after + "\n]}")["steps"]) == 1


def test_a_tool_that_reads_matches_gets_its_key_from_the_search():
    Path("a.md").write_text("Text")
    specs = [tool.spec for tool in document_tools("a.md")]
    searched = OPENING + line(1, "search_docs", {"query": "a"})
    more = DecisionGrammar(Checker(specs), specs, CONTEXT)(searched)
    assert admits(more.gbnf, line(2, "read_doc", {"path": "{{s1.0.path}}"}))
    assert not admits(more.gbnf, line(2, "read_doc", {"path": "a.md"}))


def test_an_input_that_the_model_has_not_seen_is_passed_and_not_made_up():
    spec = ToolSpec("log", parameters=record({"repo_path": {"type": "string"}}))
    first = DecisionGrammar(Checker([spec], {"repo": "/a"}), [spec], CONTEXT, ["repo"])("").gbnf
    assert admits(first, OPENING + line(1, "log", {"repo_path": "{{repo}}"}))
    assert not admits(first, OPENING + line(1, "log", {"repo_path": "."}))


@pytest.mark.parametrize(
    ("more", "allowed"),
    [({"response": {"id": 7}}, True), ({"response": {"id": "7"}}, False), ({}, False)],
)
def test_a_typed_run_must_finish_with_a_response_that_fits(more, allowed):
    response = record({"id": {"type": "integer"}})
    gbnf = DecisionGrammar(Checker([]), [], CONTEXT, response=response)("").gbnf
    assert admits(gbnf, json.dumps({"kind": "final_message", "message": "Done", **more})) is allowed
