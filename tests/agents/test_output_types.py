import json
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal, TypedDict
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr, create_model, field_validator

from foreplan import Agent, InputError, PlanError, tool
from foreplan.testing import ScriptedModel

pytestmark = pytest.mark.both_drivers


class Ticket(BaseModel):
    code: str = Field(description="The ticket's code.")
    priority: Annotated[int, Field(ge=1, le=3)] = 2

    @field_validator("code")
    @classmethod
    def is_upper_case(cls, code):
        if not code.isupper():
            raise ValueError("a code is in upper case")
        return code


class Desk:
    def __init__(self):
        self.opened = []

    @tool
    def open_ticket(self, title: str) -> str:
        self.opened.append(title)
        return f"t-{len(self.opened)}"

    @tool(approve=True)
    def close_ticket(self, code: str) -> str:
        return code

    @tool(effect="read")
    def latest(self) -> str:
        return "t-0"

    def agent(self, *replies, output_type=Ticket, **options):
        self.model = ScriptedModel(replies)
        tools = [self.open_ticket, self.close_ticket, self.latest]
        return Agent(tools, self.model, output_type=output_type, **options)


@pytest.fixture
def desk():
    return Desk()


def final(**fields):
    return json.dumps({"kind": "final_message", "message": "Done.", **fields})


async def test_the_planner_is_shown_the_class_and_may_call_it(desk):
    agent = desk.agent("code = open_ticket('Jam')\nreturn Ticket(code=code.upper(), priority=1)")
    run = await agent.run("Open a ticket")
    assert run.output == Ticket(code="T-1", priority=1) == agent.load(run.id).output
    assert run.to_dict()["output"] == {"code": "T-1", "priority": 1}
    (request,) = desk.model.requests
    assert "def task() -> Ticket:" in request.prefill.text
    assert (
        "task() must return Ticket.\n```python\nclass Ticket:\n"
        "    code: str  # The ticket's code.\n"
        "    priority: int = 2  # (at least 1, at most 3)\n```"
    ) in request.messages[-1].content


@pytest.mark.local
async def test_a_think_may_return_the_class(desk):
    plan = "found: list[Ticket] = think('Find Ticket', returns=list[Ticket])\nreturn found[0]"
    run = await desk.agent(plan, '[{"code": "A", "priority": 3}]').run("Find a ticket")
    assert run.output == Ticket(code="A", priority=3)
    assert "Find Ticket" in desk.model.requests[1].text


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("return latest()", r"the output must be \{code: str, priority: int\}, but `latest"),
        ("return {'priority': 1}", r"the output needs the field `code` \(str\)"),
        ("return dict(code=latest(), priorty=1)", "no field `priorty`. Did you mean `priority`"),
        ("return {'code': latest(), 'priority': 9}", "`priority` of the output must be int: 9 is"),
        ("if latest():\n    return None\nreturn {'code': 'A'}", "line 2: the output must be"),
        ("while True:\n    if latest():\n        return 1", "the output must be"),
        ("open_ticket('Jam')", "the plan has no `return`"),
    ],
)
def test_the_checker_refuses_what_cannot_fit(desk, script, error):
    with pytest.raises(PlanError, match=error):
        desk.agent().check(script).passed()


@pytest.mark.parametrize(
    "script",
    [
        "if latest():\n    return {'code': 'A'}\nelse:\n    return {'code': 'B'}",
        "made = {}\nmade['code'] = latest()\nreturn made",
        "base = {'code': 'A'}\nreturn {**base, 'priority': 1}",
        "for n in range(3):\n    if latest():\n        return {'code': 'A'}\nraise ValueError()",
        "return json.loads(latest())",
    ],
)
def test_the_checker_accepts_what_may_fit(desk, script):
    assert desk.agent().check(script).faults == ()


async def test_a_misfit_goes_back_and_no_write_is_repeated(desk):
    opening = "code = open_ticket('Jam')\n"
    agent = desk.agent(
        f"{opening}return Ticket(code=code)", f"{opening}return Ticket(code=code.upper())"
    )
    run = await agent.run("Open a ticket")
    assert (run.output, desk.opened) == (Ticket(code="T-1"), ["Jam"])
    assert "a code is in upper case, not 't-1'" in desk.model.requests[1].messages[-1].content


@pytest.mark.local
async def test_a_misfit_is_no_reason_to_write_again_with_other_arguments(desk):
    agent = desk.agent(
        "code = open_ticket('Jam')\nreturn Ticket(code=code)",
        "again = open_ticket('JAM')\nreturn Ticket(code=again.upper())",
        "return Ticket(code=open_ticket('Jam').upper())",
    )
    run = await agent.run("Open a ticket")
    assert (run.output, desk.opened) == (Ticket(code="T-1"), ["Jam"])
    assert "would act a second time" in desk.model.requests[2].messages[-1].content


def opening_until(count):
    return f"while len(codes) < {count}:\n    codes.append(open_ticket('Jam' + '!' * len(codes)))\n"


@pytest.mark.local
@pytest.mark.parametrize("revised", [opening_until(2), opening_until(1) + opening_until(2)])
async def test_a_block_that_writes_again_for_a_misfit_waits_for_a_person(desk, revised):
    agent = desk.agent(
        f"codes = []\n{opening_until(1)}return Ticket(code=codes[-1])",
        f"codes = []\n{revised}return Ticket(code=codes[-1].upper())",
    )
    run = await agent.run("Open a ticket")
    assert desk.opened == ["Jam"]
    assert "only because its output did not fit" in run.questions[0].text


@pytest.mark.local
async def test_a_tool_loop_does_not_write_again_for_a_misfit(desk):
    write = json.dumps(
        {"kind": "call_tool", "tool_name": "open_ticket", "parameters": {"title": "Jam"}}
    )
    replies = write, final(response={"code": "t-1"}), write, final(response={"code": "T-1"})
    run = await desk.agent(*replies, planner="loop").run("Open a ticket")
    assert (run.output, desk.opened) == (Ticket(code="T-1"), ["Jam"])
    assert "would act a second time" in desk.model.requests[3].messages[-1].content


async def test_a_run_in_the_background_has_its_type(desk):
    agent = desk.agent("return Ticket(code=latest().upper())")
    assert (await agent.wait(await agent.start("Which is it?"))).output == Ticket(code="T-0")


@pytest.mark.local
async def test_a_misfit_that_a_trial_can_see_goes_back_before_any_write(desk):
    plan = "code = latest()\nopen_ticket({!r})\nreturn Ticket(code=code{})"
    run = await desk.agent(plan.format("Old", ""), plan.format("New", ".upper()")).run("Open one")
    assert (run.output, desk.opened, run.revisions) == (Ticket(code="T-0"), ["New"], [])


@pytest.mark.local
@pytest.mark.parametrize(
    "script",
    [
        "return {'code': latest()}",
        "try:\n    return {'code': latest()}\nexcept Exception:\n    return {'code': 'A'}",
        "if latest():\n    return {'code': latest()}\nopen_ticket('Jam')\nreturn {'code': 'A'}",
        "if not latest():\n    return {'code': 'A'}",
    ],
)
async def test_a_given_plan_that_does_not_fit_fails(desk, script):
    run = await desk.agent().execute(script)
    assert (run.status, run.output, desk.opened) == ("failed", None, [])
    assert "the output must be Ticket" in run.reason


async def test_the_output_has_its_type_after_an_approval_and_on_a_resume(desk):
    agent = desk.agent()
    waiting = await agent.execute("code = close_ticket('A')\nreturn {'code': code}")
    assert waiting.output is None
    assert (await agent.approve(waiting.id, "code")).output == Ticket(code="A")
    assert (await agent.resume(waiting.id)).output == Ticket(code="A")
    assert (await agent.cancel(waiting.id)).output == Ticket(code="A")


@pytest.mark.local
async def test_an_agent_without_the_type_revises_for_the_stored_schema(desk):
    opening = "code = close_ticket('A')\n"
    plan = opening + "return Ticket(code=code, priority=len(code) + {})"
    typed = desk.agent(plan.format(5))
    waiting = await typed.run("Close it")
    plain = await desk.agent(plan.format(1), output_type=None).approve(waiting.id, "code")
    assert plain.output == {"code": "A", "priority": 2}
    assert "class Ticket:" in desk.model.requests[0].text
    assert typed.load(plain.id).output == Ticket(code="A")


@pytest.mark.local
async def test_only_a_run_of_the_same_type_is_converted(desk):
    untyped = await desk.agent(output_type=None).execute("return {'code': 'A'}")
    assert desk.agent().load(untyped.id).output == {"code": "A"}
    run = await desk.agent().execute("return {'code': 'A'}")
    other = create_model("Other", note=(str, ""))
    assert desk.agent(output_type=other).load(run.id).output == {"code": "A"}
    extended = create_model("Ticket", code=str, note=(str, ""))
    assert desk.agent(output_type=extended).load(run.id).output == extended(code="A")
    changed = desk.agent(output_type=create_model("Ticket", owner=str)).load(run.id)
    assert changed.output == {"code": "A"}
    assert "does not fit `output_type`: `owner`: Field required" in changed.warnings[0]


@pytest.mark.local
@pytest.mark.parametrize(
    ("options", "replies"),
    [
        ({}, ["code = latest()"]),
        ({"planner": "linear"}, ["1. Find it", "return latest()"]),
    ],
)
async def test_a_plan_without_an_output_gets_a_typed_answer(desk, options, replies):
    run = await desk.agent(*replies, '{"answer": {"code": "T-0"}}', **options).run("Which is it?")
    assert run.output == Ticket(code="T-0")
    assert "code: The ticket's code." in desk.model.requests[-1].text


async def test_a_tool_loop_answers_with_a_typed_response(desk):
    replies = "It is done.", final(response={"code": "a"}), final(response={"code": "A"})
    run = await desk.agent(*replies, planner="loop").run("Which is it?")
    assert (run.output, run.message) == (Ticket(code="A"), "Done.")
    first, second, third = desk.model.requests
    assert '"response" of the type {code: str, priority: int}' in first.messages[0].content
    assert first.schema["properties"]["response"]["required"] == ["code"]
    assert 'needs a "response"' in second.messages[-1].content
    assert "a code is in upper case" in third.messages[-1].content


@pytest.mark.local
@pytest.mark.parametrize(
    ("kind", "reply", "output"),
    [(str, "Hello.", "Hello."), (list[int], final(response=[1]), [1]), (int | None, final(), None)],
)
async def test_a_tool_loops_output_need_not_be_an_object(desk, kind, reply, output):
    run = await desk.agent(reply, planner="loop", output_type=kind).run("Which is it?")
    assert (run.status, run.output) == ("completed", output)


@pytest.mark.parametrize("written", ["{type: array, items: {type: integer}}", "numbers.json"])
async def test_an_agent_file_declares_a_schema_for_itself_and_its_callers(tmp_path, written):
    (tmp_path / "numbers.json").write_text('{"type": "array", "items": {"type": "integer"}}')
    (tmp_path / "counter.md").write_text(f"---\noutput_schema: {written}\n---\nYou count.")
    model = ScriptedModel([final(response=["one"]), final(response=[1]), final(response=[2])])
    assert (await Agent.from_file("counter.md", model=model).run("Count")).output == [1]
    caller = Agent([], model, subagents="counter.md", output_type=str)
    assert "`counter(...).response` is list[int]" in str(
        caller.check("return counter().response").faults
    )
    run = await caller.execute("return str(counter(goal='Count').response[0])")
    assert run.output == "2"


@pytest.mark.parametrize(
    ("written", "error"),
    [
        ("gone.json", "there is no file"),
        ("{id: int}", 'states no "type"'),
        ("{type: text}", "valid"),
    ],
)
def test_a_bad_schema_in_an_agent_file_is_reported_with_its_line(tmp_path, written, error):
    (tmp_path / "counter.md").write_text(f"---\noutput_schema: {written}\n---\nYou count.")
    with pytest.raises(InputError, match=f"counter.md.*2: .*{error}"):
        Agent.from_file("counter.md", model=ScriptedModel([]))


class Size(Enum):
    SMALL = "small"


@dataclass
class Refund:
    amount: Decimal
    due: date
    size: Size


class Row(TypedDict):
    name: str


class Tree(BaseModel):
    branches: list["Tree"] = []
    first_name: str = Field("", alias="firstName")


@pytest.mark.local
@pytest.mark.parametrize(
    ("kind", "written", "output"),
    [
        (float, "2", 2.0),
        (Literal["yes", "no"], "'no'", "no"),
        (tuple[int, str], "[1, 'a']", (1, "a")),
        (set[int], "{1, 2}", {1, 2}),
        (dict[int, str], "{1: 'a'}", {1: "a"}),
        (Ticket | None, "None", None),
        (Ticket | list[Row], "[{'name': 'a'}]", [{"name": "a"}]),
        (Tree, "{'branches': [{'firstName': 'a'}]}", Tree(branches=[Tree(firstName="a")])),
        (
            Refund,
            "dict(amount=Decimal('1.10'), due='2030-01-31', size='small')",
            Refund(Decimal("1.10"), date(2030, 1, 31), Size.SMALL),
        ),
        ({"type": "array", "items": {"type": "string"}}, "(date(2030, 1, 31),)", ["2030-01-31"]),
    ],
)
async def test_any_type_that_pydantic_takes_and_a_json_schema(kind, written, output):
    agent = Agent([], ScriptedModel([f"return {written}"]), output_type=kind)
    run = await agent.run("Make one")
    assert (run.status, repr(run.output)) == ("completed", repr(output))
    assert repr(agent.load(run.id).output) == repr(output)


@pytest.mark.local
async def test_a_generated_default_is_the_same_at_every_load(desk):
    @dataclass
    class Line:
        id: UUID = field(default_factory=uuid4)

    class Invoice(BaseModel):
        lines: list[Line]
        id: UUID = Field(default_factory=uuid4, alias="invoiceId")

    agent = desk.agent(output_type=Invoice)
    run = await agent.execute("return {'lines': [{}]}")
    assert agent.load(run.id).output == run.output


@pytest.mark.local
async def test_a_secret_in_the_output_reaches_only_the_caller(desk):
    class Login(BaseModel):
        link: str
        token: SecretStr

    agent, text = desk.agent(output_type=Login), "hunter2-hunter2"
    plan = "return {'link': f'https://example.com/{token}', 'token': token}"
    run = await agent.execute(plan, inputs={"token": SecretStr(text)})
    assert run.output == Login(link=f"https://example.com/{text}", token=SecretStr(text))
    assert text not in json.dumps(run.to_dict()) + agent.load(run.id).output.link


@pytest.mark.parametrize(
    ("kind", "error"),
    [
        (Desk, "cannot be an output type"),
        ("Ticket", "cannot be an output type"),
        (Ticket(code="A"), "cannot be an output type"),
        ({"type": "text"}, "JSON Schema is not valid"),
        ({"code": "str"}, 'it states no "type"'),
        ({"$ref": "https://example.com/ticket.json"}, "cannot refer to"),
    ],
)
def test_a_type_without_a_json_form_is_refused(desk, kind, error):
    with pytest.raises(InputError, match=error):
        desk.agent(output_type=kind)
