"""Several candidate plans: one runs if they agree, and otherwise a person chooses."""

import pytest

from foreplan import Agent, InputError, Limits, ModelError, tool
from foreplan.models.resolve import DEFAULT_MODEL
from foreplan.planners import GraphPlanner, Reviewed
from foreplan.testing import ScriptedModel

ONE, TWO, THREE = (f"return price({n})" for n in (1, 2, 3))
BOTH = "for n in [1, 2]:\n    charge(n)\nreturn 'Paid.'"
NAMES = "', '.join(p.name for p in search('people'))"
PEOPLE = [{"id": 11, "name": "Ada"}, {"id": 12, "name": "Bo"}]


@pytest.mark.parametrize(
    ("candidates", "replies", "output"),
    [
        (3, [ONE, "cost = price(1)\nreturn cost"], 1.5),
        (3, [ONE, TWO, ONE], 1.5),
        (3, [TWO, ONE, ONE], None),
        (5, [ONE] * 4, 1.5),
        (2, [ONE, TWO], None),
        (3, [ONE, TWO, THREE], None),
        (5, [ONE, TWO, THREE], None),
        (3, [*["nope()"] * 3, ONE, ONE], 1.5),
        (2, [ONE, ModelError("down")], None),
    ],
)
async def test_sampling_stops_once_the_vote_is_settled(office, candidates, replies, output):
    agent = office.agent(*replies, candidates=candidates)
    run = await agent.run("Price it.")
    assert (run.status, run.output) == ("completed" if output else "waiting", output)
    assert (run.usage.model_calls, len(office.calls)) == (len(replies), len(set(office.calls)))
    assert [agent.model.requests[n].temperature for n in (0, -1)] == [None, 0.8]


@pytest.mark.parametrize(
    ("first", "second", "agree"),
    [
        ("return price(28)", "return {'total': int(price(28))}", True),
        ("return price(28)", "return f'Item 28 costs {price(28):.2f} euros.'", True),
        ("return price(2) / 7", "return round(price(2) / 7, 2)", True),
        ("return search('people')[0].name", "return 'It is ' + search('people')[0].name", True),
        (BOTH, "return [charge(2.0), charge(1)]", True),
        (BOTH, "charge(1)\ncharge(2)\nreturn 'Made 2 payments.'", True),
        (
            "return charge(search('people')[0].id)",
            "charge(search('people')[0].id)\nreturn 'Ada'",
            True,
        ),
        (f"return 'We have ' + {NAMES}", f"return 'The people are ' + {NAMES}", True),
        ("return 'You are very welcome.'", "return 'Glad to be of help!'", True),
        (f"return 'We have ' + {NAMES}", "search('people')\nreturn 'We have Bo, Ada'", False),
        (f"return 'We have ' + {NAMES}", f"return 'We have not ' + {NAMES}", False),
        ("price(1)\nreturn 'It is too dear.'", "price(1)\nreturn 'It is quite cheap.'", False),
        ("return 'It costs 3 euros.'", "return 'It costs 4 euros.'", False),
        ("return mail('a')", "return mail('a', 'Hello')", True),
        ("return price(2) / 7", "return round(price(2) / 7)", False),
        ("return price(1) > 0", "return len([price(1)])", False),
        ("return search('people')", "return search('people')[::-1]", False),
        ("return {'Ada': price(1)}", "return {'Bo': price(1)}", False),
        ("return price(28)", "return f'It is not {price(28)}.'", False),
        (BOTH, "charge(1)\nreturn 'Paid.'", False),
        ("return charge(1)", "charge(1)\nreturn charge(1)", False),
        ("charge(1)\nreturn 7", "charge(1)\nreturn 8", False),
        (
            "p = search('people')\nnote('')\nreturn p[0].name",
            "p = search('people')\nnote('')\nreturn p[1].name",
            False,
        ),
        ("charge(1)\nreturn price(1)", "charge(1)\nreturn price(2)", False),
        (f"{ONE[7:]}\nreturn ask_user('A?')", f"{TWO[7:]}\nreturn ask_user('A?')", False),
    ],
)
async def test_plans_agree_by_their_writes_and_their_answers(office, first, second, agree):
    office.index["people"] = PEOPLE
    run = await office.agent(first, second, candidates=2).run("Deal with item 28.")
    assert (run.plan is not None, run.usage.model_calls) == (agree, 2)
    assert agree or not office.made("charge")


@pytest.mark.parametrize(
    ("name", "options", "calls"),
    [
        (DEFAULT_MODEL, {}, 3),
        (DEFAULT_MODEL, {"candidates": 1}, 1),
        (DEFAULT_MODEL, {"review": True}, 1),
        ("openai:gpt", {}, 1),
    ],
)
async def test_only_the_embedded_model_votes_by_default(name, options, calls):
    @tool(effect="read")
    def price(item: int) -> float:
        return item * 1.5

    model = ScriptedModel([TWO, ONE, ONE])
    model.name = name
    await Agent([price], model, **options).run("Price it.")
    assert [request.seed for request in model.requests] == [None, 2, 3][:calls]


@pytest.mark.parametrize(
    ("goal", "script"),
    [("Is order A1 shipped?", "return cancel('A1')"), ("Cancel A1.", "return 'It is cancelled.'")],
)
async def test_a_weak_model_that_agrees_with_itself_on_a_doubtful_plan_asks(goal, script):
    @tool
    def cancel(order: str) -> str:
        """Cancel an order."""
        raise AssertionError

    model = ScriptedModel([script] * 4)
    model.name = DEFAULT_MODEL
    run = await Agent([cancel], model, approve="marked").run(goal)
    assert [question.kind for question in run.questions] == ["review"]


@pytest.mark.parametrize(
    ("goal", "calls"),
    [
        ("I want to return the boots.", 2),
        ("Send a label for the boots.", 2),
        ("How do returns work?", 1),
        ("Write a haiku about boots.", 1),
    ],
)
async def test_a_plan_that_only_claims_to_make_a_change_is_sent_back(goal, calls):
    @tool
    def start_return(item: str) -> None:
        """Send the customer a label."""

    model = ScriptedModel(["return 'It is done.'", "return start_return('boots')"])
    assert (await Agent([start_return], model).run(goal)).usage.model_calls == calls


@pytest.mark.both_drivers
async def test_a_person_sees_how_the_plans_differ_and_chooses_one(office):
    first, second = "return charge(price(1))", "cost = price(1)\ncharge(cost)\nreturn note('hi')"
    agent = office.agent(first, second, candidates=2)
    run = await agent.run("Pay.")
    (question,) = run.questions
    assert (question.kind, office.calls) == ("review", [("price", 1)])
    for part in 'would call note(text="hi")', "no other write", "all of them would make: 1", "! ":
        assert part in question.text
    assert agent.load(run.id).questions == [question]
    with pytest.raises(InputError, match="Choose from 1 to 2"):
        await agent.approve(run.id, "plan", choose=3)
    run = await agent.approve(run.id, "plan", choose=2)
    assert (run.output, run.plan) == ("noted", question.alternatives[1])
    assert sorted(office.calls) == [("charge", 1.5), ("note", "hi"), ("price", 1)]


async def test_approving_runs_the_first_plan_and_its_revisions_are_not_reviewed(office):
    office.errors["list_price"] = RuntimeError("closed")
    lead = "charge(1)\nreturn list_price(1)"
    agent = office.agent(lead, ONE, lead, TWO, "return 'Paid.'", candidates=4)
    run = await agent.approve((await agent.run("Pay.")).id, "plan")
    assert (run.output, office.made("charge"), len(run.revisions)) == ("Paid.", [1], 1)


async def test_rejecting_cancels_the_run_with_no_write(office):
    agent = office.agent(ONE, BOTH, candidates=2)
    run = await agent.reject((await agent.run("Pay.")).id, "plan")
    assert (run.status, office.made("charge")) == ("cancelled", [])


async def test_a_sample_is_told_which_call_a_tool_refused_and_which_it_accepted():
    @tool(effect="read")
    def rate(code: str) -> float:
        if not code.isupper():
            raise ValueError("write the code in capitals")
        return 1.25

    model = ScriptedModel(["return rate('usd')", *["return rate('USD')"] * 2])
    run = await Agent([rate], model, candidates=3).run("What is the rate of the dollar?")
    note = model.requests[2].messages[-1].content
    assert (run.output, "1.25" in note) == (1.25, False)
    assert 'rate(code="usd") raised' in note and 'capitals", but rate(code="USD") works.' in note


@pytest.mark.parametrize(
    ("first", "output"), [("return list_price(1)", 1.5), ("return charge(list_price(1))", None)]
)
async def test_if_a_tool_is_down_only_a_plan_that_writes_is_voted_on(office, first, output):
    office.errors["list_price"] = RuntimeError("this service has closed")
    run = await office.agent(first, ONE, ONE, candidates=3).run("Go.")
    assert (run.output, len(run.revisions)) == (output, int(bool(output)))
    assert [question.kind for question in run.questions] == ["review"] * (not output)


async def test_plans_that_fail_alike_confirm_nothing(office):
    wrong = "return search('lamp')[0]['sku']"
    run = await office.agent(wrong, wrong, candidates=2, limits=Limits(revisions=0)).run("Find.")
    assert "Plan 1 (2 of 2) fails" in run.questions[0].text


async def test_a_vote_that_a_limit_has_stopped_continues_with_no_repeated_call(office):
    agent = office.agent(ONE, TWO, ONE, candidates=3, limits=Limits(model_calls=2))
    run = await agent.run("Price it.")
    assert run.questions[0].kind == "limit"
    run = await agent.resume(run.id, limits=Limits(model_calls=9))
    assert (run.output, run.usage.model_calls, office.made("price")) == (1.5, 3, [1, 2])


async def test_under_a_review_there_is_one_plan_and_no_call(office):
    run = await office.agent(ONE, candidates=3, review=True).run("Price it.")
    assert (run.usage.model_calls, run.questions[0].alternatives, office.calls) == (1, [], [])


@pytest.mark.parametrize(
    "options",
    [
        {"candidates": 0},
        {"candidates": "3"},
        {"planner": "loop"},
        {"planner": "belief"},
    ],
)
def test_candidates_that_cannot_be_compared_are_refused(office, options):
    with pytest.raises(InputError, match="candidates"):
        office.agent(**{"candidates": 3} | options)


LISTED = "1. Price it. [needs: none; low]"
NO_FINDINGS = '{"findings": []}'


@pytest.mark.parametrize(
    ("options", "before", "between", "after"),
    [
        ({"planner": "tasks"}, [LISTED], [], []),
        ({"planner": "hierarchical"}, [LISTED], [], []),
        ({"planner": "linear"}, ["1. Price it."], [], []),
        ({"planner": "least-to-most"}, ["1. Price it."], [], []),
        ({"planner": "refine"}, ["1. Price it."] * 2, [], []),
        ({"planner": "contingent"}, [], [], ["# no fallback"]),
        ({"self_review": True}, [], [NO_FINDINGS], []),
    ],
)
@pytest.mark.parametrize(("second", "output"), [(ONE, 1.5), (TWO, None)])
async def test_every_method_votes(office, options, before, between, after, second, output):
    agent = office.agent(*before, ONE, *between, second, *after, candidates=2, **options)
    run = await agent.run("Price it.")
    assert (run.output, [q.kind for q in run.questions]) == (output, [] if output else ["review"])
    if not output:
        run = await agent.approve(run.id, run.questions[0].step, choose=2)
        assert run.output == 3.0


@pytest.mark.parametrize(("drafts", "output"), [([ONE, TWO, TWO], 3.0), ([ONE, TWO, THREE], None)])
async def test_the_drafts_of_a_search_are_its_candidates(office, drafts, output):
    run = await office.agent(*drafts, planner="tot", candidates=3).run("Price it.")
    assert (run.output, run.usage.model_calls) == (output, 3)


async def test_a_sample_does_not_replace_a_reviewed_plan_unasked(office):
    broken = "return price(1) / (price(1) - 1.5)"
    reviewed = Reviewed(GraphPlanner(repairs=0), rounds=1)
    agent = office.agent(broken, NO_FINDINGS, ONE, ONE, planner=reviewed, candidates=3)
    [question] = (await agent.run("Price it.")).questions
    assert "no model has reviewed this one" in question.text


@pytest.mark.parametrize(
    ("goal", "second", "agree"),
    [
        ("Find the people.", "return [p.name for p in search('people')]", True),
        ("Find the people.", "return [p.id for p in search('people')]", True),
        ("Find the people.", "return [p.name for p in search('people')[:1]]", False),
        ("Who is there?", "return [p.id for p in search('people')]", False),
    ],
)
async def test_a_look_up_may_return_records_or_their_names(office, goal, second, agree):
    office.index["people"] = PEOPLE
    agent = office.agent("return search('people')", second, candidates=2)
    run = await agent.execute(f"return subgoal({goal!r})")
    assert run.output == (PEOPLE if agree else None)


async def test_a_look_ups_record_does_not_agree_with_a_field_that_is_not_its_name(office):
    office.index["people"] = PEOPLE
    first = "return {'id': search('people')[0].id, 'status': 'late'}"
    agent = office.agent(first, f"{first}['status']", candidates=2)
    assert (await agent.execute("return subgoal('Find the first person.')")).status == "waiting"


@pytest.mark.parametrize(
    ("goal", "status"),
    [("If A1 is late, cancel it.", "waiting"), ("Could I still cancel A1?", "completed")],
)
async def test_a_weak_model_that_leaves_out_the_change_asks(goal, status):
    @tool(effect="read")
    def days_late(order: str) -> int:
        return 2

    @tool
    def cancel(order: str) -> str:
        """Cancel an order."""
        raise AssertionError

    model = ScriptedModel(["return days_late('A1')"] * 2)
    model.name = DEFAULT_MODEL
    run = await Agent([days_late, cancel], model).run(goal)
    assert run.status == status
    assert all("this only reads" in question.text for question in run.questions)
