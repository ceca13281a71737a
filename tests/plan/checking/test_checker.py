"""The checker's diagnostics, notes and step limit."""

import json

import pytest
from support.shop import REFUND_SCRIPT, Shop

from foreplan import Limits
from foreplan.plan import Checker, ToolSpec
from foreplan.plan.estimate import estimate


def check(text, **inputs):
    return Shop().agent().check(text, inputs=inputs)


def test_a_valid_plan_has_no_diagnostics():
    assert check(REFUND_SCRIPT, order_id="A1").faults == ()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("find_ordr(id='1')", "no tool `find_ordr`. Did you mean `find_order`?"),
        ("in_stock(skew='1', sku='1')", "no argument `skew`"),
        ("refund(order='1', amout=1)", "Did you mean `amount`?"),
        ("refund(order='1')", "needs the argument `amount` (float)"),
        ("in_stock('a', 'b')", "takes at most 1 arguments"),
        ("in_stock('a', sku='b')", "given `sku` twice"),
        ("refund('1', 'ten')", "`amount` of refund must be float: 'ten' is not of type 'number'"),
        ("send_mail('a', 'b', 'urgent')", 'must be "low" | "high"'),
        ("refund('1', o.totl)", "has no field `totl`. Did you mean `total`?"),
        ("refund('1', o)", "Pass a field, such as `o.total`"),
        ("in_stock(o.items.sku)", "Pick an item with `o.items[0]`"),
        ("in_stock(o.items)", "Pick an item with `o.items[0].sku`"),
        ("[1 for class in o.items]", "`class` is a keyword. Name the variable `item`"),
        ("[in_stock(i.skuu) for i in o.items]", "Did you mean `sku`?"),
        ("[in_stock(i) for i in o.total]", "`o.total` is float, not a list"),
        (
            "in_stock(ord_id)",
            "`ord_id` is not an earlier step or an input. Did you mean `order_id`",
        ),
        ("x = o.total + o.currency", "cannot work on float and str"),
        ("x = o.id > 3", "cannot work on str and int"),
        ("x = sum(o.items)", "needs numbers"),
        ("refund('1', 1 / 0)", "division by zero"),
        ("refund('1', think('Fee?'))", "must be float"),
        ("think('Fee?', returns=Money)", "`Money` is not a type"),
        ("x = think('Fee?', returns={'fee': float}).fees", "Did you mean `fee`?"),
    ],
)
def test_each_diagnostic_has_its_line_and_a_hint(line, message):
    [diagnostic] = check(f"o = find_order(order_id)\n{line}", order_id="A1").faults
    assert (diagnostic.line, message in diagnostic.message) == (2, True), diagnostic


@pytest.mark.parametrize(
    ("name", "hint"),
    [("search", "Did you mean `search_docs`? If"), ("sqrt", "Write `from math import sqrt`")],
)
def test_a_similar_tool_is_suggested_before_a_function_of_a_module(name, hint):
    checker = Checker([ToolSpec("search_docs", "Search.", {"type": "object"})])
    [diagnostic] = checker.check_text(f"return {name}(4)").faults
    assert diagnostic.message.startswith(f"there is no tool `{name}`. {hint}")


def test_a_sentence_where_a_number_is_needed_suggests_a_typed_think_step():
    [diagnostic] = check("fee = search('fee')\nrefund('A1', amount=fee)").faults
    assert 'think("Extract ...", data=fee, returns=float)' in diagnostic.message
    assert not check("refund('A1', think('Fee?', data=search('fee'), returns=float))").faults


def test_parser_and_checker_diagnostics_are_reported_together_once():
    diagnostics = check("import os\nx = eval('1')\nin_stock(x)\nnope()\nreturn y").faults
    assert [diagnostic.line for diagnostic in diagnostics] == [1, 2, 4, 5]


def test_json_is_checked_whatever_the_order_of_its_steps():
    steps = [
        {"id": "b", "tool": "in_stock", "args": {"sku": "{{a.items.0.name}}"}},
        {"id": "a", "tool": "find_order", "args": {"id": "1"}},
    ]
    [diagnostic] = check(json.dumps({"steps": steps})).faults
    assert (diagnostic.step, "has no field `name`" in diagnostic.message) == ("b", True)


def test_positional_arguments_get_their_names():
    [step] = check("refund('A1', 3)").passed().steps
    assert list(step.args) == ["order", "amount"]


def test_a_plan_over_the_step_limit_is_rejected():
    [diagnostic] = Shop().agent(limits=Limits(steps=2)).check("search('a')\n" * 3).faults
    assert str(diagnostic).startswith("line 3: the plan makes 3 calls, and the limit is 2")


def test_a_note_says_when_undeclared_effects_cost_parallelism():
    [note] = check("a = send_mail('a', 'x')\nb = search('y')").notes
    assert str(note).startswith("line 2: `b` waits for `a`, because send_mail may change")
    assert not check("a = search('x')\nb = search('y')").notes
    assert not check("a = search('x')\ntext = str(a)\nb = send_mail('a', text)").notes


def test_a_note_names_a_dependency_that_is_never_used():
    search = {"tool": "search", "args": {"query": "x"}}
    steps = [{"id": "a", **search}, {"id": "b", "depends_on": ["a"], **search}]
    [note] = check(json.dumps({"steps": steps})).notes
    assert "never uses its result" in note.message


def counted(text, steps):
    return Shop().agent(limits=Limits(steps=steps)).check(text).faults


def test_only_calls_that_every_run_makes_count_against_the_limit():
    block = "seen = [search('a')]\nseen.append(search('b'))\nseen.append(search('c'))\n"
    [diagnostic] = counted(block, steps=2)
    assert (diagnostic.line, "makes 3 calls" in diagnostic.message) == (3, True)
    assert not counted("while in_stock('a'):\n  search('a'); search('b')", steps=1)
    assert not counted("if in_stock('a'):\n  return 1\n" + block, steps=1)
    assert not counted("try:\n" + "  refund('a', 1)\n" * 3 + "except:\n  pass", steps=2)


def test_the_estimate_counts_a_blocks_calls_outside_branches():
    script = """\
total = 0
for item in find_order("1").items:
    total += think("Fee?", data=item, returns=int, verify=True)
    if total > 9:
        refund("1", total)
        break
    search("more")
"""
    checker = Checker(Shop().agent().specs)
    wanted = estimate(checker.check_text(script).passed().steps, checker.known, {})
    assert (wanted.steps, wanted.model_calls) == (2, 4)


def test_a_note_names_an_undeclared_write_in_a_block():
    [note] = check("n = 0\nwhile n < 2:\n  n += len(send_mail('a', 'x'))\nb = search('y')").notes
    assert "because send_mail may change" in note.message


def test_a_blocks_write_makes_the_facts_that_it_may_change_unknown():
    door = {"type": "object", "properties": {"door": {"type": "string"}}}
    specs = [
        ToolSpec("unlock", parameters=door, adds=("(open ?door)",)),
        ToolSpec("knock", parameters=door, adds=("(heard ?door)",)),
        ToolSpec("enter", parameters=door, requires=("(open ?door)",)),
    ]
    checker = Checker(specs, facts=frozenset)
    assert not checker.check_text("while not unlock('a'):\n  pass\nenter('a')").faults
    [diagnostic] = checker.check_text("while not knock('a'):\n  pass\nenter('a')").faults
    assert "enter requires (open a), which is false" in diagnostic.message
