"""A revision repairs what failed, keeps finished work, and escalates when it cannot help."""

import asyncio
import json
from pathlib import Path

import pytest
from pydantic import FilePath
from support.office import approve_all, last_prompt

from foreplan import Agent, Limits, Recovery, tool
from foreplan.testing import ScriptedModel

pytestmark = [pytest.mark.both_drivers, pytest.mark.usefixtures("without_trials")]

BUY = "hits = search('lamp')\ncost = price(hits[0].id)\npaid = charge(cost)\nreturn paid"
GONE = RuntimeError("this service is closed")


@pytest.mark.parametrize(
    "revision",
    [
        "cost = list_price(hits[0].id)",
        "other = list_price(hits[0].id)",
        "other = list_price(hits[0].id)\npaid = charge(other)\nreturn paid",
        "cost = list_price(hits[0].id)\nreturn paid",
        BUY.replace("price", "list_price"),
        "a = search('lamp')\nb = list_price(a[0].id)\nreturn charge(b)",
        '{"steps": [{"id": "cost", "tool": "list_price", "args": {"id": "{{hits.0.id}}"}}]}',
    ],
)
@pytest.mark.sampled_on_temporal
async def test_only_the_failed_part_runs_again_however_the_revision_is_written(office, revision):
    office.errors["price"] = GONE
    agent = office.agent(BUY, revision)
    run = await agent.run("Buy a lamp.")
    assert (run.status, run.output) == ("completed", "receipt 14")
    assert office.calls == [("search", "lamp"), ("price", 7), ("list_price", 7), ("charge", 14)]
    assert agent.load(run.id) == run


async def test_the_reviser_sees_the_goal_the_results_the_error_and_the_remaining_steps(office):
    office.errors["price"] = GONE
    agent = office.agent(BUY, "cost = list_price(hits[0].id)")
    run = await agent.run("Buy a lamp.")
    planning, revising = agent.model.requests
    assert revising.text.startswith(planning.text)
    for part in "paid = charge(cost)", '`hits` holds [{"id": 7}]', str(GONE):
        assert part in revising.text.removeprefix(planning.text)
    (revision,) = run.revisions
    assert "-cost = price(id=hits[0].id)\n+cost = list_price(id=hits[0].id)" in revision.diff
    assert str(GONE) in revision.reason
    assert (run.steps["cost@1"].status, run.steps["cost"].status) == ("failed", "completed")


async def test_an_empty_result_holds_the_step_that_needs_it_and_the_reviser_is_told_why(office):
    plan = BUY.replace("'lamp'", "'tall lamp'").replace(
        "cost = price(hits[0]", "top = hits[:1]\ncost = price(top[0]"
    )
    agent = office.agent(plan, "hits = search('lamp')")
    run = await agent.run("Buy a lamp.")
    assert (run.output, office.made("price")) == ("receipt 10.5", [7])
    assert 'search(query="tall lamp") returned []. That is empty' in last_prompt(agent)


@pytest.mark.parametrize(
    "fix",
    [
        "cost = think('The price?', data=cost, returns=float)",
        "n = think('The price?', data=cost, returns=float)\npaid = charge(n)",
    ],
)
async def test_an_unexpected_format_is_repaired_by_a_step_that_extracts(office, fix):
    agent = office.agent("cost = quote(7)\npaid = charge(cost)\nreturn paid", fix, "12")
    run = await agent.run("Pay the quote.")
    assert (run.output, office.made("quote")) == ("receipt 12", [7])
    assert "has the wrong form" in agent.model.requests[1].text


async def test_an_unstartable_step_is_noticed_before_an_earlier_write_is_made(office):
    plan = "hits = search('sofa')\npaid = charge(5)\nreturn price(hits[0].id)"
    run = await office.agent(plan, "return 'There is no sofa.'").run("Buy a sofa.")
    assert (run.output, office.made("charge")) == ("There is no sofa.", [])


async def test_a_failure_behind_an_early_return_needs_no_revision(office):
    plan = "hits = search('sofa')\nif not hits:\n    return 'none'\nreturn price(hits[0].id)"
    run = await office.agent(plan).run("Price a sofa.")
    assert (run.output, run.usage.model_calls) == ("none", 1)


async def test_the_same_failure_under_new_ids_escalates_before_the_cap(office):
    office.errors["price"] = GONE
    again = "again = price(7)\nreturn again"
    agent = office.agent("return price(7)", again, "The service is down.", "return list_price(7)")
    run = await agent.run("Price item 7.")
    (question,) = run.questions
    assert (run.status, question.kind, question.step, len(run.revisions)) == (
        "waiting",
        "escalation",
        "again",
        1,
    )
    for part in "the same failure", "1. `price`", "2. `again`", "diagnosis: The service is down.":
        assert part in question.text

    assert (await agent.resume(run.id)).questions == [question]
    run = await agent.resume(run.id, guidance="Use the list price.")
    assert run.output == 14
    assert "The user says: Use the list price." in last_prompt(agent)


async def test_one_error_for_every_argument_escalates_before_the_cap(office):
    office.errors["price"] = GONE
    run = await office.agent(*(f"return price({n})" for n in range(9))).run("Price it.")
    assert (run.status, office.made("price")) == ("waiting", [0, 1, 2])


async def test_the_limit_on_revisions_escalates_and_can_be_raised(office):
    office.errors["price"] = [ValueError(f"error {n}") for n in range(4)]
    agent = office.agent(*(f"return price({n})" for n in range(4)), "No idea.", "return price(9)")
    run = await agent.run("Price it.")
    assert (run.status, len(run.revisions)) == ("waiting", 3)
    assert "the limit of 3 revisions" in run.reason
    assert (await agent.resume(run.id, limits=Limits(revisions=4))).output == 13.5


async def test_a_person_can_give_up_on_an_escalation(office):
    office.errors["price"] = GONE
    agent = office.agent(BUY, "Unclear.", limits=Limits(revisions=0))
    run = await agent.reject((await agent.run("Buy.")).id, "cost")
    assert (run.status, run.steps["paid"].status) == ("failed", "skipped")


@pytest.mark.parametrize("restated", ["paid = charge(5)", "twice = charge(5.0)", "charge(2 + 3)"])
async def test_no_revision_repeats_a_finished_write(office, restated):
    office.errors["price"] = GONE
    plan = "paid = charge(5)\nreturn price(7)"
    run = await office.agent(plan, f"{restated}\nreturn list_price(7)").run("Pay.")
    assert (run.output, office.made("charge")) == (14, [5])


async def test_a_finished_write_cannot_be_rewritten(office):
    office.errors["price"] = GONE
    agent = office.agent(
        "paid = charge(5)\nreturn price(7)", "paid = charge(6)\nreturn 1", "return 2"
    )
    assert ((await agent.run("Pay.")).output, office.made("charge")) == (2, [5])
    assert "`paid` has acted" in last_prompt(agent)


async def test_a_write_that_the_plan_always_had_twice_still_runs_twice(office):
    office.errors["price"] = GONE
    plan = "charge(5)\ncost = price(7)\ncharge(5)\nreturn cost"
    await office.agent(plan, "cost = list_price(7)").run("Pay twice.")
    assert office.made("charge") == [5, 5]


async def test_a_loop_continues_from_the_item_that_failed(office):
    office.errors["charge"] = [None, None, ValueError("declined")]
    plan = "paid = [charge(n) for n in [1, 2, 3, 4]]\nreturn paid"
    agent = office.agent(plan, "paid = [charge(n) for n in [1, 2, 4]]")
    run = await approve_all(agent, await agent.run("Charge all."))
    assert (run.output, office.made("charge")) == (
        ["receipt 1", "receipt 2", "receipt 4"],
        [1, 2, 3, 4],
    )
    assert 'charge(amount=2) returned "receipt 2"' in last_prompt(agent)


async def test_a_call_whose_fallback_has_acted_is_not_tried_again(office):
    office.errors = {"charge": [GONE], "price": [None, GONE]}
    plan = """
        for n in [1, 2]:
            price(n)
            try:
                charge(n)
            except Exception:
                note(f"invoice {n}")
    """
    agent = office.agent(plan.replace("price", "list_price"))
    await approve_all(agent, await agent.execute(plan, repair=True))
    assert (office.made("charge"), office.made("note")) == ([1, 2], ["invoice 1"])


async def test_a_read_that_follows_a_new_write_runs_again(office):
    @tool
    def restock():
        office.index["sofa"] = [{"id": 2}]

    plan = "hits = search('sofa')\nexpect(hits)\nreturn hits[0].id"
    agent = Agent([office.search, restock], ScriptedModel([f"restock()\n{plan}"]))
    assert (await agent.execute(plan, repair=True)).output == 2


async def test_a_replacement_keeps_its_step_conditional(office):
    plan = "hits = search('x')\ncost = price(hits[0].id)\nif cost > 99:\n    paid = charge(cost)"
    await office.agent("hits = search('lamp')\npaid = charge(1)").execute(plan, repair=True)
    assert office.made("charge") == []


async def test_a_revision_cannot_drop_the_expect_that_stopped_a_write(office):
    plan = "cost = price(7)\nexpect(cost < 5, 'too dear')\nreturn charge(cost)"
    evasions = "return charge(cost)", "expect(True)\nreturn charge(cost)"
    agent = office.agent(plan, *evasions, "return 'It is too dear.'")
    assert ((await agent.run("Buy.")).output, office.made("charge")) == ("It is too dear.", [])


async def test_a_repair_does_not_wait_for_other_branches(office):
    office.errors["price"] = GONE
    repaired = asyncio.Event()

    @tool(effect="read")
    async def slow():
        office.calls.append(("slow", None))
        return await repaired.wait()

    @tool(effect="read")
    async def backup():
        repaired.set()

    agent = Agent([slow, backup, office.price], ScriptedModel(["b = backup()"]))
    run = await agent.execute("a = slow()\nb = price(1)\nreturn [a, b]", repair=True)
    assert (run.output, office.made("slow")) == ([True, None], [None])


async def test_a_json_plan_has_its_dependents_rewired(office):
    office.errors["price"] = GONE
    steps = [
        {"id": "step-2", "tool": "charge", "args": {"amount": "{{step-1}}"}},
        {"id": "step-1", "tool": "price", "args": {"id": 1}},
    ]
    plan = json.dumps({"steps": steps, "output": "{{step-2}}"})
    run = await office.agent("step_1 = list_price(1)").execute(plan, repair=True)
    assert run.output == "receipt 2"


async def test_an_unclear_goal_is_put_to_the_user(office):
    agent = office.agent(BUY.replace("lamp", "it"), "hits = search(ask_user('Buy what?'))")
    run = await agent.run("Buy it.")
    assert [question.text for question in run.questions] == ["Buy what?"]
    assert (await agent.answer(run.id, run.questions[0].step, "lamp")).output == "receipt 10.5"


@pytest.mark.parametrize(
    ("remedies", "refused", "allowed"),
    [
        (["arguments"], "cost = list_price(7)", "cost = price(8)"),
        (["tool"], "cost = price(8)", "cost = list_price(7)"),
        (["tool", "arguments"], "return 0", "cost = list_price(7)"),
        (["approach"], "return ask_user('What now?')", "return 0"),
    ],
)
async def test_a_revision_uses_only_the_allowed_remedies(office, remedies, refused, allowed):
    office.errors["price"] = [GONE]
    agent = office.agent(BUY, refused, allowed, recovery=Recovery(remedies=remedies))
    run = await agent.run("Buy.")
    assert (run.status, len(run.revisions), run.usage.model_calls) == ("completed", 1, 3)


async def test_a_model_that_writes_no_valid_revision_escalates(office):
    office.errors["price"] = GONE
    run = await office.agent(BUY, *["nope()"] * 3, "Stuck.").run("Buy.")
    assert run.status == "waiting"
    assert "no valid revision" in run.questions[0].text


@pytest.mark.parametrize("recovery", [Recovery.off(), Recovery(escalate=False), Recovery()])
async def test_without_a_remedy_the_run_fails_and_can_be_retried(office, recovery):
    office.errors["price"] = [GONE]
    agent = office.agent(BUY, recovery=recovery)
    run = await agent.run("Buy.")
    assert (run.status, run.steps["paid"].status) == ("failed", "skipped")
    assert await agent.resume(run.id) == run
    assert (await agent.resume(run.id, retry=True)).output == "receipt 10.5"
    assert office.made("search") == ["lamp"]


async def test_a_retry_repeats_the_reads_that_a_step_failed_on(office):
    agent = office.agent()
    run = await agent.execute("return search('sofa')[0].id")
    office.index["sofa"] = [{"id": 2}]
    assert (await agent.resume(run.id, retry=True)).output == 2


async def test_a_given_plan_is_never_revised_unasked(office):
    office.errors["price"] = GONE
    run = await office.agent("cost = list_price(7)").execute(BUY)
    assert (run.status, run.usage.model_calls) == ("failed", 0)


async def test_a_loop_whose_items_have_shifted_repeats_no_write(office):
    office.index["due"] = [{"n": 1}, {"n": 2}, {"n": None}]
    agent = office.agent()
    run = await agent.execute("[charge(bill.n) for bill in search('due')]")
    office.index["due"] = [{"n": 3}, {"n": 1}, {"n": 2}]
    await agent.resume(run.id, retry=True)
    assert office.made("charge") == [1, 2, 3]


async def test_a_repaired_loop_skips_the_items_that_it_has_finished(office):
    office.errors["note"] = [None, ValueError("no shouting")]
    plan = "sent = [note(f'Hi {name}!') for name in ['a', 'b']]"
    agent = office.agent(plan.replace("!", ""))
    run = await approve_all(agent, await agent.execute(plan, repair=True))
    assert "`sent[0]` was not run with its new arguments" in run.warnings[0]
    assert office.made("note") == ["Hi a!", "Hi b!", "Hi b"]


async def test_spelling_out_a_default_makes_no_new_call(office):
    office.errors["price"] = GONE
    agent = office.agent("again = mail('a', text='Hello')\nreturn again")
    run = await agent.execute("sent = mail('a')\nreturn price(len(sent))", repair=True)
    run = await agent.approve(run.id, "sent")
    assert (run.output, office.made("mail")) == ("sent", ["a"])
    assert run.warnings == ["`again` was not run, as `sent` had already made that write."]


async def test_a_second_write_that_happens_to_equal_the_first_is_still_made(office):
    await office.agent("b = charge(12)").execute(
        "a = charge(12)\nb = charge(quote(2))", repair=True
    )
    assert office.made("charge") == [12, 12]
    office.calls, office.errors = [], {"charge": [None, GONE]}
    agent = office.agent("return charge(5)")
    await approve_all(agent, await agent.execute("a = charge(5)\nb = charge(5)", repair=True))
    assert office.made("charge") == [5, 5, 5]


@pytest.mark.parametrize(
    "patch", ["p = list_price(2)\nexpect(p > 0)", "note('x')\np = list_price(2)"]
)
async def test_a_patch_with_an_extra_line_keeps_the_remaining_steps(office, patch):
    office.errors["price"] = GONE
    await office.agent(patch).execute("p = price(2)\ncharge(p)\nreturn 'Paid'", repair=True)
    assert office.made("charge") == [4]


async def test_a_step_in_a_branch_is_repaired_under_its_name_in_the_script(office):
    office.errors["price"] = GONE
    plan = "if search('x'):\n    p = 1\nelse:\n    p = price(2)\ncharge(p)"
    await office.agent("p = list_price(2)").execute(plan, repair=True)
    assert office.made("charge") == [4]


@pytest.mark.parametrize("reply", ["card = ask_user('Which card?')", "other = price(1)"])
async def test_a_read_cannot_replace_a_failed_write(office, reply):
    office.errors["charge"] = GONE
    agent = office.agent(reply, "return 'Not paid'")
    run = await agent.execute("paid = charge(5)\nnote(paid)\nreturn 'Paid'", repair=True)
    assert (run.output, office.made("note")) == ("Not paid", [])
    assert "`paid`, `note` would never run" in last_prompt(agent)


async def test_one_new_write_does_not_stand_for_all_the_pending_ones_of_its_tool(office):
    office.errors["price"] = GONE
    partial, whole = "p = list_price(2)\nx = charge(p)", "p = list_price(2)"
    agent = office.agent(partial, whole)
    await agent.execute("p = price(2)\na = charge(p)\nb = charge(p + 1)\nreturn b", repair=True)
    assert office.made("charge") == [4, 5]
    assert "`b` would never run" in last_prompt(agent)


async def test_a_new_approach_keeps_a_guard_that_has_not_been_reached(office):
    office.errors["price"] = GONE
    agent = office.agent("return charge(list_price(9))", "return 'Too risky'")
    await agent.execute("p = price(9)\nexpect(p < 10)\nreturn charge(p)", repair=True)
    assert office.made("charge") == []


async def test_a_precheck_does_not_require_what_an_earlier_step_will_create():
    def save(path: str):
        Path(path).touch()

    def upload(path: FilePath):
        return path.name

    agent = Agent([save, upload], ScriptedModel(["save('a')\nreturn upload('a')"]))
    assert (await agent.run("Upload.")).output == "a"


@pytest.mark.parametrize(
    ("plan", "revision", "sent"),
    [
        (
            "for x in ['a', 'b']:\n    p = note(x)",
            "for x in ['a', 'b']:\n    w = note(x + '!')\n    p = note(x)",
            ["a!", "b!", "b"],
        ),
        (
            "r = [note(['a', 'b'][i]) for i in [0, 1]]",
            "r = [note(['c'][i]) for i in [0]]",
            ["c"],
        ),
    ],
)
async def test_a_call_in_a_loop_does_not_reuse_another_call_of_the_same_iteration(
    office, plan, revision, sent
):
    office.errors["note"] = [None, GONE]
    agent = office.agent(revision)
    await approve_all(agent, await agent.execute(plan, repair=True))
    assert office.made("note") == ["a", "b", *sent]
