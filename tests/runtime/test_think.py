"""The `think` step: typed answers, and data that does not fit the model's context."""

import json
import re

import pytest
from support.turns import ScriptedAgents, call, final

from foreplan import Agent, tool
from foreplan.testing import Finish, Reply, ScriptedModel

pytestmark = pytest.mark.both_drivers

LARGE = {
    "one line": "word " * 1_000_000,
    "nested": {"rows": [{"id": n, "cells": ["x" * 480]} for n in range(10_000)]},
    "chinese": "计划先检查再执行。" * 190_000,
}


async def think(returns, *replies):
    model = ScriptedModel(replies)
    return await Agent(model=model).execute(f"return think('Well?', returns={returns})"), model


@pytest.mark.parametrize(
    ("returns", "reply", "expected"),
    [
        ("str", "<think>hm</think> Fine. ", "Fine."),
        ("float", '{"answer": 12.5}', 12.5),
        ("int", "12", 12),
        ("bool", "True", True),
        ("list[str]", '```json\n["a"]\n```', ["a"]),
        ("{'fee': float}", 'Sure: {"fee": 1}. Anything else?', {"fee": 1}),
        ("Literal['yes', 'no']", "no", "no"),
        ("{'type': 'integer', 'minimum': 3}", '{"answer": 4}', 4),
    ],
)
@pytest.mark.sampled_on_temporal
async def test_the_answer_has_the_stated_type(returns, reply, expected):
    run, _ = await think(returns, reply)
    assert run.output == expected


async def test_an_answer_of_the_wrong_type_is_sent_back_once():
    run, model = await think("int", '{"answer": "twelve"}', '{"answer": 12}')
    assert run.output == 12
    assert "'twelve' is not of type 'integer'" in model.requests[1].text
    run, _ = await think("int", "a dozen", "a dozen")
    assert "the model's answer is not int" in run.reason


async def test_an_answer_that_was_cut_off_is_not_used():
    run, _ = await think("str", Reply("The total is 1", finish=Finish.CUT_OFF))
    assert "cut off at the token limit" in run.reason


class FraudFinder:
    """A model that answers with the ids of the FRAUD rows in its prompt."""

    name, context_tokens = "reader", 8192

    def __init__(self):
        self.prompts = []

    async def complete(self, request, on_text=None):
        self.prompts.append(asked := request.messages[-1].content)
        if "what kind of request it is" in request.text:
            return Reply("count" if "Wie viele" in asked else "filter")
        found = list(map(int, re.findall(r"(\d+)\W+(?:state\W+)?FRAUD", asked)))
        if request.schema:
            return Reply(json.dumps({"answer": found}))
        return Reply(" ".join(f"{number} FRAUD" for number in found) or "Nothing.")


ROWS = [{"id": n, "state": "FRAUD" if n in (700, 1999) else "ok"} for n in range(2000)]
SHAPES = {
    "records": ROWS,
    "nested": {"count": 2000, "page": {"rows": ROWS}},
    "lines": "\n".join(f"{row['id']}: {row['state']}" for row in ROWS),
}


async def run_on(data, script):
    @tool(effect="read")
    def fetch():
        return data

    model = FraudFinder()
    return await Agent([fetch], model).execute(script), model.prompts


async def test_data_that_fits_the_context_is_sent_whole():
    text = "An ordinary sentence about the weather in the north. " * 300
    run, prompts = await run_on(text, "return think('Sum up.', data=[fetch(), 'a', 'b'])")
    assert text in prompts[0]
    assert (len(prompts), run.warnings) == (1, [])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("return think('Which are bad?', data=fetch(), returns=list[int])", [700, 1999]),
        ("return think(f'Which of {fetch()} are bad?', returns=list[int])", [700, 1999]),
        (
            "return think('List one id for each bad row.', data=fetch(), returns=list[int])",
            [700, 1999],
        ),
        ("return think(f'Which of {fetch()} are {[\"bad\"]}?', returns=list[int])", [700, 1999]),
        ("return think('Sum up.', data={'all': fetch(), 'rule': 'none'})", "700 FRAUD 1999 FRAUD"),
        ("while True:\n    return think('Sum up.', data=fetch())", "700 FRAUD 1999 FRAUD"),
    ],
)
@pytest.mark.sampled_on_temporal
async def test_long_data_is_read_in_parts_and_the_run_says_so(shape, script, expected):
    run, prompts = await run_on(SHAPES[shape], script)
    assert run.output == expected
    assert len(re.findall(r"\bok\b", "".join(prompts))) == 1998
    assert re.search(r"read it in \d+ parts", run.warnings[0])


@pytest.mark.parametrize(
    "call",
    [
        "think('Are all ok?', data=rows, returns=bool)",
        "think('How many are bad?', data=rows)",
        "think('Find the duplicates.', data=rows, returns=list[int])",
        "think('Which ids are in both?', data=[rows, rows], returns=list[int])",
        "think('Name three bad ones.', data=rows, returns=list[int])",
        "think(f'{rule} {rows}', returns=list[int])",
        "think('Which are bad?', data={'new': rows[:2], 'old': rows}, returns=list[int])",
        "think(f'Which of {rows[:2]} and {rows} are bad?', returns=list[int])",
        "think(f'Which of {rows[:2]} and these are bad?', data=rows, returns=list[int])",
        "think('Sum up ' + str(rows))",
        "think('Sum up.', data=rows, verify=True)",
        "expect(rows, that='All are ok.')",
    ],
)
@pytest.mark.sampled_on_temporal
async def test_long_data_that_cannot_be_divided_fails_the_step(call):
    rule = "Be careful. " * 50 + "Sort them."
    run, prompts = await run_on(ROWS, f"rows, rule = fetch(), {rule!r}\nreturn {call}")
    assert (run.status, prompts) == ("failed", [])
    assert re.search(r"about [\d,]+ tokens .* room for 6,656 .* Filter", run.reason)


async def test_long_data_is_not_divided_if_the_model_says_that_it_needs_it_all():
    run, prompts = await run_on(ROWS, "return think('Wie viele sind schlecht?', data=fetch())")
    assert (run.status, len(prompts), run.warnings) == ("failed", 1, [])
    assert re.search(r"about [\d,]+ tokens.* needs all the data at once. Filter", run.reason)


@pytest.mark.parametrize("shape", LARGE)
async def test_data_for_too_many_parts_fails_the_step(shape):
    run, prompts = await run_on(LARGE[shape], "return think('Sum up.', data=fetch())")
    assert (run.status, prompts) == ("failed", [])


async def test_a_final_answer_from_shortened_results_carries_a_warning():
    @tool(effect="read")
    def fetch(shop: str):
        return ROWS

    model = ScriptedModel(["a = fetch('a')\nb = fetch('b')", "Fine."])
    run = await Agent([fetch], model).run("Look at both shops.")
    assert run.output == "Fine."
    assert "characters of the results, since the rest did not fit" in run.warnings[0]


async def test_the_run_says_when_its_planner_or_a_subgoal_sees_part_of_an_input():
    model = ScriptedModel(["return subgoal('Sum up.')", "Fine."])
    inputs = {"rule": "word " * 400, "rows": ROWS}
    run = await Agent(model=model).run("Sum up.", inputs=inputs)
    assert inputs["rule"] in model.requests[0].text
    assert [warning.partition(" without")[0] for warning in run.warnings] == [
        "The planner saw the input `rows`",
        "In `subgoal`: The subgoal's model saw `rows`",
    ]


async def test_the_run_says_when_a_turn_sees_part_of_an_input_or_a_result():
    def fetch():
        return ROWS

    agent = Agent([fetch], ScriptedAgents(anyone=[call("fetch"), final()]), planner="loop")
    run = await agent.run("Look.", inputs={"rows": ROWS})
    assert "saw the input `rows` without its middle" in run.warnings[0]
    assert "saw the result of `call1` without its middle" in run.warnings[1]
