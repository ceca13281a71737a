"""An approval covers exactly the call that was shown, once."""

import json
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr
from support.office import approve_all
from support.turns import ScriptedAgents, call, delegate, final, lead, write_agent

from foreplan import Agent, Limits, Plan, tool
from foreplan.errors import InputError
from foreplan.testing import ScriptedModel

pytestmark = pytest.mark.both_drivers

Cents = Annotated[int, Field(le=900), AfterValidator(lambda euros: euros * 100)]
BROKEN = RuntimeError("broken")
PIN = SecretStr("4711")


class Line(BaseModel):
    item: str
    id: UUID = Field(default_factory=uuid4)


@dataclass(frozen=True)
class Stamp:
    id: UUID = field(default_factory=uuid4)


class Till:
    def __init__(self):
        self.got = []

    @tool(approve=True)
    def pay(self, amount: Cents, fee: Decimal = Decimal("0.10"), day: date | None = None):
        self.got.append({"amount": amount, "fee": fee, "day": day})

    @tool(approve=True)
    def order(
        self, lines: list[Line], stamp: Stamp, id: Annotated[UUID, Field(default_factory=uuid4)]
    ):
        lines = [line.model_dump() for line in lines]
        self.got.append({"lines": lines, "stamp": vars(stamp), "id": id})

    def agent(self):
        return Agent([self.pay, self.order], ScriptedModel([]))


@pytest.mark.parametrize(
    "plan",
    [
        "pay(5, day='2024-02-29')",
        "order([{'item': 'nut'}], {})",
        "xs = [5]\nwhile xs:\n    pay(xs.pop())",
    ],
)
async def test_the_tool_gets_what_was_shown(plan):
    till = Till()
    run = await till.agent().execute(plan)
    await approve_all(till.agent(), run)
    assert till.got == [run.questions[0].args]


async def test_the_question_has_validated_arguments_and_defaults():
    run = await Till().agent().execute("pay(5)")
    assert run.questions[0].text == "May pay(amount=500, fee=0.10, day=null) run?"


async def test_an_edit_is_shown_again_only_if_validation_changes_it():
    till = Till()
    agent = till.agent()
    run = await agent.execute("a = pay(50)\nb = pay(60)")
    with pytest.raises(InputError, match="900"):
        await agent.approve(run.id, "a", args={"amount": 901})
    await agent.approve(run.id, "a", args={"day": "2024-02-29", "fee": 1.5})
    run = await agent.approve(run.id, "b", args={"amount": 7})
    assert (run.questions[0].args["amount"], len(till.got)) == (700, 1)
    await agent.approve(run.id, "b")
    assert [(got["amount"], got["day"]) for got in till.got] == [
        (5000, date(2024, 2, 29)),
        (700, None),
    ]


async def test_an_edit_that_only_the_tool_can_refuse_leaves_the_call_waiting():
    def odd(n):
        if n % 2 == 0:
            raise ValueError("must be odd")
        return n

    @tool(approve=True)
    def pick(n: Annotated[int, AfterValidator(odd)]):
        return n

    agent = Agent([pick], ScriptedModel([]))
    run = await agent.execute("a = pick(1)\nreturn a")
    Agent([], ScriptedModel([])).desk.approve(run.id, "a", args={"n": 2})
    run = await agent.resume(run.id)
    assert "must be odd" in run.questions[0].text
    assert (await agent.approve(run.id, "a")).output == 1


async def test_secret_defaults_are_masked_and_shared_ones_are_not_copied():
    log = []

    @tool(approve=True)
    def send(api_key: str = "sk-8f3k2j9x", pin: SecretStr = PIN, log: list = log):
        log.append((api_key, pin.get_secret_value()))

    agent = Agent([send], ScriptedModel([]))
    run = await agent.execute("send()\nsend()")
    assert run.questions[0].text == 'May send(api_key="***", pin="***", log=[]) run?'
    log.append("meanwhile")
    await agent.approve(run.id, run.questions[0].step)
    assert log == ["meanwhile", ("sk-8f3k2j9x", "4711")]


@pytest.mark.local("a worker keeps its tools")
async def test_a_tool_that_changes_after_the_question_gets_no_unseen_argument():
    def agent(function):
        return Agent([tool(approve=True, name="pay")(function)], ScriptedModel([]))

    run = await agent(lambda n=1: n).execute("a = pay()\nb = pay()\nreturn [a, b]")
    await agent(lambda n=2: n).approve(run.id, "a")
    run = await agent(lambda n=2, tip=9: n + tip).approve(run.id, "b")
    assert run.questions[0].args == {"n": 2, "tip": 9}
    run = await approve_all(agent(lambda n=2, tip=9: n + tip), run)
    assert run.output == [1, 11]


async def test_a_sub_agents_question_is_validated_too():
    write_agent("lead", subagents=["clerk"])
    write_agent("clerk", tools=["pay"])
    till = Till()
    model = ScriptedAgents(
        lead=[delegate("clerk"), final()], clerk=[call("pay", amount=50), final()]
    )
    agent = Agent.from_file("lead.md", [till.pay], model)
    run = await agent.run()
    await agent.approve(run.id, run.questions[0].step, args={"fee": 2})
    assert (run.questions[0].args["amount"], till.got[0]["amount"], till.got[0]["fee"]) == (
        5000,
        5000,
        2,
    )


async def replaced(office, revision, plan="sent = mail('a')"):
    """Return a run whose mail was waiting when another step's rejection led to this revision."""
    gift = tool(approve=True, resource=None, name="gift")(lambda: None)
    agent = Agent([office.mail, gift], ScriptedModel([revision]))
    run = await agent.execute(f"given = gift()\n{plan}\nreturn 1", repair=True)
    return agent, await agent.reject(run.id, "given")


@pytest.mark.parametrize("plan", ["sent = mail('a')", "xs = ['a']\nwhile xs:\n    mail(xs.pop())"])
async def test_the_first_approval_by_name_of_a_replaced_question_is_refused(office, plan):
    agent, run = await replaced(office, plan.replace("'a'", "'b'") + "\nreturn 1", plan)
    step = run.questions[0].step
    with pytest.raises(InputError, match=r'has been replaced.*mail\(to="b"'):
        await agent.approve(run.id, step)
    assert (await agent.resume(run.id)).questions == run.questions
    await office.agent().approve(run.id, step)
    assert office.made("mail") == ["b"]


async def test_an_approval_by_number_always_works(office):
    agent, run = await replaced(office, "sent = mail('b')\nreturn sent")
    await agent.approve(run.id, "sent", question=run.questions[0].number)
    assert office.made("mail") == ["b"]


async def test_a_question_about_the_same_call_is_not_a_replacement(office):
    agent, run = await replaced(office, "to = 'a'\nsent = mail(to)\nreturn sent")
    assert (await agent.approve(run.id, "sent")).status == "completed"


@pytest.mark.parametrize("plan", ["sent = mail('a')", "xs = ['a']\nwhile xs:\n    mail(xs.pop())"])
async def test_an_approval_is_used_up_when_its_call_fails(office, plan):
    office.errors["mail"] = BROKEN
    agent = office.agent()
    run = await approve_all(agent, await agent.execute(plan))
    run = await agent.resume(run.id, retry=True)
    assert (run.questions[0].kind, office.made("mail")) == ("approval", ["a"])


@pytest.mark.parametrize("revision", [None, "sent", "again"])
async def test_an_unused_approval_survives_a_retry_and_a_revision(office, revision):
    office.errors["price"] = [BROKEN]
    plan = "for n in [1]:\n    cost = price(n)\n    sent = mail('a')"
    text = f"cost = list_price(1)\n{revision} = mail('a')\nreturn cost"
    agent = office.agent("A diagnosis.", text, limits=Limits(steps=1, revisions=0))
    run = await agent.execute(plan, repair=True)
    (asked,) = [question for question in run.questions if question.kind == "approval"]
    await agent.approve(run.id, asked.step, args={"text": "Hi"})
    assert office.made("mail") == []
    more = Limits(steps=9, revisions=0 if revision is None else 1)
    run = await agent.resume(run.id, limits=more, retry=revision is None)
    assert (run.status, office.made("mail")) == ("completed", ["a"])


async def test_a_decision_that_is_recorded_before_a_retry_is_not_lost(office):
    office.errors["price"] = [BROKEN]
    agent = office.agent()
    run = await agent.execute("for n in [1]:\n    cost = price(n)\n    sent = mail('a')")
    agent.desk.approve(run.id, run.questions[0].step)
    run = await agent.resume(run.id, retry=True)
    assert (run.status, office.made("mail")) == ("completed", ["a"])


def smol(*replies, name="ollama:smollm2:360m"):
    model = ScriptedModel(replies)
    model.name = name
    return model


def agent_of(office, model, **options):
    return Agent(office.agent().tools.values(), model, **options)


PAY = "cost = price(2)\npaid = charge(cost)\nreturn paid"


@pytest.mark.parametrize(
    ("name", "options", "waits"),
    [
        ("local:HuggingFaceTB/SmolLM3-3B", {}, True),
        ("local:HuggingFaceTB/SmolLM2-360M-Instruct", {}, True),
        ("local:renamed.gguf", {}, True),
        ("llamacpp:SmolLM3-Q4", {}, True),
        ("local:HuggingFaceTB/SmolLM3-3B", {"approve": "marked"}, False),
        ("local:smollm-tests/other.gguf", {}, False),
        ("ollama:qwen3:4b", {}, False),
    ],
)
@pytest.mark.sampled_on_temporal
async def test_smollms_writes_wait_by_default(office, name, options, waits):
    Path("renamed.gguf").write_bytes(b"GGUF general.architecture smollm3 tokenizer.ggml.pre")
    Path("smollm-tests").mkdir()
    Path("smollm-tests/other.gguf").write_bytes(b"GGUF general.name x tokenizer.ggml.pre smollm")
    run = await agent_of(office, smol(PAY, name=name), candidates=1, **options).run("Pay.")
    assert (office.made("price"), office.made("charge")) == ([2], [] if waits else [3])
    assert ["SmolLM" in question.text for question in run.questions] == [True] * waits
    assert (await approve_all(office.agent(), run)).status == "completed"


async def test_in_a_persons_plan_only_what_smollm_has_changed_waits(office):
    office.errors["price"] = BROKEN
    agent = agent_of(office, smol("cost = list_price(2)"))
    run = await agent.execute(
        "note('begun')\ncost = price(2)\npaid = charge(cost)\nnote(paid)", repair=True
    )
    assert ([question.step for question in run.questions], office.made("charge")) == (["paid"], [])
    assert (await agent.approve(run.id, "paid")).status == "completed"


async def test_a_plan_that_a_person_has_reviewed_or_saved_is_theirs(office):
    agent = agent_of(office, smol(PAY), review=True)
    run = await agent.approve((await agent.run("Pay.")).id, "plan")
    run = await agent_of(office, smol()).execute(agent.library.save(run, "pay", inputs={}))
    assert (run.status, office.made("charge")) == ("completed", [3, 3])


async def test_a_plan_from_smollm_is_a_persons_only_once_it_is_in_a_file(office):
    plan = await agent_of(office, smol(PAY)).plan("Pay.")
    assert (await office.agent().execute(plan)).status == "waiting"
    plan.save("pay.plan")
    assert (await office.agent().execute(Plan.load("pay.plan"))).status == "completed"


@pytest.mark.parametrize("weak", ["model", "executor"])
async def test_a_subgoal_waits_if_smollm_plans_it(office, weak):
    models = {"model": ScriptedModel([]), weak: smol(PAY)}
    run = await agent_of(office, **models).execute("return subgoal('Pay')")
    assert ([question.tool for question in run.questions], office.made("charge")) == (
        ["charge"],
        [],
    )


async def test_an_agent_files_writes_wait_if_smollm_takes_its_turns(office):
    write_agent("lead", tools=["charge"])
    run = await lead(office, smol(json.dumps(call("charge", amount=5)))).run()
    assert ([question.tool for question in run.questions], office.calls) == (["charge"], [])


@pytest.mark.parametrize(("name", "status"), [("ollama:smollm2", "waiting"), ("x", "completed")])
async def test_a_recording_counts_as_the_model_that_was_recorded(office, name, status):
    await agent_of(office, smol(PAY, name=name), record="smollm.jsonl").run("Pay.")
    assert (await agent_of(office, "replay:smollm.jsonl").run("Pay.")).status == status


async def test_a_planner_that_asks_no_model_is_trusted(office):
    class Fixed:
        async def plan(self, brief):
            return brief.checker.check_text(PAY).passed()

    assert (await agent_of(office, smol(), planner=Fixed()).run("Pay.")).status == "completed"
