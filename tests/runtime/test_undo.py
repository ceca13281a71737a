"""`Agent.undo` compensates for each committed write once, the latest first."""

import asyncio
import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import partial

import pytest
from pydantic import BaseModel, SecretStr
from support.office import NO_DELAY
from support.turns import ScriptedAgents, call, final, write_agent

from foreplan import Agent, Limits, PlanError, TransientError, current_step, tool
from foreplan.errors import InputError, LeaseError, MissingSecretError, ToolError
from foreplan.store import Journal
from foreplan.testing import ScriptedModel
from foreplan.tools import load_tools

pytestmark = pytest.mark.both_drivers

TRIP = "a = book('Oslo')\nb = book('Rome')\n"


class Booking(BaseModel):
    city: str
    price: Decimal
    day: date


class Hotels:
    """`book` has a compensation, and `mail` has none."""

    def __init__(self):
        self.booked, self.released, self.calls = [], [], []
        self.errors = {}
        """What the next call raises, by its verb and city."""
        self.entered, self.may_go_on = asyncio.Event(), asyncio.Event()
        self.may_go_on.set()

    async def release(self, booking):
        self.calls.append(current_step())
        await self._enter("release", booking.city)
        self.released.append(booking.city)

    @tool(undo=release)
    async def book(self, city: str) -> Booking:
        await self._enter("book", city)
        self.booked.append(city)
        return Booking(city=city, price=Decimal("19.90"), day=date(2027, 1, 2))

    def mail(self, text: str) -> str:
        return "sent"

    @tool(approve=True)
    def pay(self) -> str:
        return "paid"

    def agent(self, *replies, **options):
        return Agent([self.book, self.mail, self.pay], ScriptedModel(replies), **options)

    async def _enter(self, verb, city):
        self.entered.set()
        await self.may_go_on.wait()
        if error := self.errors.pop((verb, city), None):
            raise error

    def hold(self):
        self.entered.clear()
        self.may_go_on.clear()


@pytest.fixture
def hotels():
    return Hotels()


async def test_writes_are_undone_once_in_reverse_order_and_the_others_are_named(hotels):
    script = (
        "first = book('Oslo')\nnote = mail('booked')\nmore = [book(c) for c in ['Rome', 'Bern']]\n"
        "n = 0\nwhile n < 2:\n    book(f'Stop {n}')\n    n += 1\nreturn n"
    )
    run = await hotels.agent().execute(script, context={"user": "u7"})
    undo = await hotels.agent().undo(run.id[:8])
    assert hotels.released == ["Stop 1", "Stop 0", "Bern", "Rome", "Oslo"]
    assert (undo.status, undo.usage.model_calls) == ("completed", 0)
    assert undo.output["undone"][2:] == ["more[1]", "more[0]", "first"]
    left = {"step": "note", "tool": "mail", "reason": "it has no compensation"}
    assert undo.output["not_undone"] == [left]
    assert undo.warnings == ["`note` (mail) is not undone: it has no compensation."]
    assert len({step.idempotency_key for step in hotels.calls}) == 5
    assert all(step.context == {"user": "u7"} for step in hotels.calls)

    agent = hotels.agent()
    for again in run.id, undo.id:
        assert (await agent.undo(again)).output == undo.output
    assert len(hotels.calls) == 5
    assert (agent.load(run.id).undone_by, undo.undone_by) == (undo.id, None)


@pytest.mark.local
async def test_the_order_is_that_of_commit_and_not_of_the_script():
    undone, is_done = [], asyncio.Event()

    @tool(resource=None, undo=undone.append)
    async def write(name: str) -> str:
        if name == "slow":
            await is_done.wait()
        return name

    @tool(effect="read")
    async def signal(after: str) -> None:
        is_done.set()

    agent = Agent([write, signal], ScriptedModel([]))
    run = await agent.execute("a = write('slow')\nb = write('quick')\nsignal(b)")
    await agent.undo(run.id)
    assert undone == ["slow", "quick"]


@pytest.mark.local
@pytest.mark.usefixtures("without_trials")
async def test_a_write_that_a_revision_has_reused_is_undone_once(hotels):
    hotels.errors["book", "Rome"] = ValueError("full")
    plan, revision = (f"rooms = [book(c) for c in ['Oslo', '{c}']]" for c in ("Rome", "Bern"))
    agent = hotels.agent(revision)
    run = await agent.execute(f"{plan}\nreturn rooms", repair=True)
    run = await agent.approve(run.id, "rooms[1]")
    assert (run.status, hotels.booked) == ("completed", ["Oslo", "Bern"])
    undo = await agent.undo(run.id)
    assert hotels.released == ["Bern", "Oslo"]
    assert undo.output["not_undone"] == [
        {"step": "rooms[1]@1", "tool": "book", "reason": "it failed, but may have acted"}
    ]


async def test_the_writes_of_a_waiting_subgoal_are_undone_in_their_place(hotels):
    agent = hotels.agent("room = book('Rome')\nreturn pay()")
    run = await agent.execute("a = book('Oslo')\nrest = subgoal('Book Rome, and pay')\nreturn rest")
    assert [question.step for question in run.questions] == ["rest/pay"]
    undo = await agent.undo(run.id)
    assert undo.output == {"undone": ["rest/room", "a"], "not_undone": []}
    assert hotels.released == ["Rome", "Oslo"]
    assert (await agent.resume(run.id)).status == "cancelled"
    with pytest.raises(InputError, match="has ended as cancelled"):
        await agent.approve(run.id, "rest/pay")


async def test_a_sub_agents_writes_are_undone_with_tools_that_only_it_has(hotels):
    write_agent("lead", subagents=["clerk"])
    write_agent("clerk", tools=["book"])
    model = ScriptedAgents(
        lead=[call("clerk", goal="Book Oslo"), final()], clerk=[call("book", city="Oslo"), final()]
    )
    run = await Agent.from_file("lead.md", [hotels.book], model).run("Book it")
    with pytest.raises(InputError, match="belongs to the agent `lead`"):
        await hotels.agent().undo(run.id)
    agent = Agent.from_file("lead.md", [hotels.book], model)
    async with agent.stream(agent.undo(run.id)) as events:
        answer = [event.data["text"] async for event in events if event.kind == "answer_text"]
    assert hotels.released == ["Oslo"]
    assert json.loads("".join(answer)) == (await events).output


async def test_a_later_run_of_the_thread_is_told_of_the_undo(hotels):
    agent = hotels.agent("return 1")
    await agent.undo((await agent.execute(f"{TRIP}mail('Done')", thread="chat")).id)
    await agent.run("What is booked?", thread="chat")
    assert "Undone afterwards: 2 of 2 book calls, 0 of 1 mail calls" in str(agent.model.requests)


async def test_a_failed_run_cannot_be_retried_once_it_is_undone(hotels):
    hotels.errors["book", "Rome"] = ValueError("full")
    run = await (agent := hotels.agent()).execute(TRIP)
    assert (await agent.undo(run.id)).output["undone"] == ["a"]
    with pytest.raises(InputError, match=f"cannot be retried, as run undo-{run.id} undoes"):
        await agent.resume(run.id, retry=True)
    assert (hotels.booked, agent.load(run.id).status) == (["Oslo"], "failed")


async def test_a_running_run_is_not_undone_and_nor_is_a_run_undone_twice_at_once(hotels):
    agent = hotels.agent()
    waiting = await agent.execute(f"pay()\n{TRIP}")
    hotels.hold()
    running = asyncio.create_task(agent.approve(waiting.id, "pay"))
    await hotels.entered.wait()
    with pytest.raises(LeaseError):
        await agent.undo(waiting.id)
    hotels.may_go_on.set()
    assert (await running).status == "completed"

    hotels.hold()
    undos = [asyncio.create_task(agent.undo(waiting.id)) for _ in range(2)]
    [refused], [working] = await asyncio.wait(undos, return_when=asyncio.FIRST_COMPLETED)
    assert isinstance(refused.exception(), LeaseError)
    hotels.may_go_on.set()
    assert ((await working).status, hotels.released) == ("completed", ["Rome", "Oslo"])


@pytest.mark.local
async def test_an_interrupted_compensation_is_unknown_and_is_not_repeated(hotels):
    run = await hotels.agent().execute(TRIP)
    hotels.hold()
    undoing = asyncio.create_task(hotels.agent().undo(run.id))
    await hotels.entered.wait()
    undoing.cancel()
    await asyncio.wait([undoing])
    hotels.may_go_on.set()
    undo = await hotels.agent().undo(run.id)
    assert (undo.status, undo.steps["undo_b"].status) == ("waiting", "unknown")
    undo = await hotels.agent().settle(undo.id, "undo_b", "happened")
    assert (undo.output["undone"], hotels.released) == (["b", "a"], ["Oslo"])


@pytest.mark.local
@pytest.mark.parametrize(("outcome", "released"), [("again", ["Rome"]), ("skip", [])])
async def test_a_failed_compensation_holds_the_rest_until_a_person_decides(
    hotels, outcome, released
):
    run = await (agent := hotels.agent()).execute(TRIP)
    hotels.errors = {
        ("release", "Rome"): ValueError("closed"),
        ("release", "Oslo"): TransientError(),
    }
    undo = await agent.undo(run.id)
    assert "It did not complete: ValueError: closed" in undo.questions[0].text
    assert ((await agent.undo(run.id)).status, len(hotels.calls)) == ("waiting", 1)
    undo = await agent.settle(undo.id, "undo_b", outcome)
    assert hotels.released == [*released, "Oslo"]
    assert [left["step"] for left in undo.output["not_undone"]] == ["b"] * (not released)
    keys = {(step.step, step.idempotency_key) for step in hotels.calls}
    assert len(keys) == 2


ROME = {"city": "Rome", "price": "5", "day": "2027-01-02"}


async def test_an_unknown_write_is_settled_before_anything_is_undone(hotels):
    hotels.errors["book", "Rome"] = TimeoutError()
    run = await (agent := hotels.agent()).execute(f"{TRIP}c = book('Bern')")
    undo = await agent.undo(run.id)
    [question] = undo.questions
    assert (question.kind, question.step, hotels.released) == ("unknown", "b", [])
    assert question.text.startswith('Did book(city="Rome") take effect?')
    with pytest.raises(InputError, match="later steps use the result"):
        await agent.settle(undo.id, "b", "happened")
    agent.desk.settle(undo.id, "b", "happened", ROME)
    assert (await agent.wait(undo.id)).output["undone"] == ["b", "a"]
    assert (hotels.booked, hotels.released) == (["Oslo"], ["Rome", "Oslo"])


@pytest.mark.local
@pytest.mark.parametrize("is_settled_first", [False, True])
@pytest.mark.parametrize(("outcome", "left"), [("again", []), ("skip", ["b"])])
async def test_an_unknown_write_is_never_made_by_the_undo(hotels, outcome, left, is_settled_first):
    hotels.errors["book", "Rome"] = TimeoutError()
    run = await (agent := hotels.agent()).execute(TRIP)
    if is_settled_first:
        agent.desk.settle(run.id, "b", outcome)
    undo = await agent.undo(run.id)
    undo = undo if is_settled_first else await agent.settle(undo.id, "b", outcome)
    assert (hotels.booked, hotels.released) == (["Oslo"], ["Oslo"])
    assert [write["step"] for write in undo.output["not_undone"]] == left


@pytest.mark.local
async def test_a_result_that_was_never_given_is_asked_for():
    undone = []

    @tool(undo=undone.append)
    def charge():
        raise TimeoutError

    run = await (agent := Agent([charge], ScriptedModel([]))).execute("paid = charge()")
    await agent.settle(run.id, "paid", "happened")
    undo = await agent.undo(run.id)
    assert "but with no result" in undo.reason
    with pytest.raises(InputError, match="needs its result"):
        await agent.settle(undo.id, "paid", "happened")
    await agent.settle(undo.id, "paid", "happened", "ch_1")
    assert undone == ["ch_1"]


@dataclass(frozen=True)
class Hold:
    seats: tuple[int, int]
    price: Decimal
    tags: frozenset[str]


async def test_a_compensation_gets_the_exact_result_with_its_type():
    held, got = Hold((1, 2), Decimal("0.10"), frozenset({"aisle"})), []
    loose = {1: (b"\xff", date(2027, 1, 2)), "big": "x" * 5000}

    @tool(undo=lambda result: got.append(result))
    def hold() -> Hold:
        return held

    @tool(undo=got.append)
    def untyped():
        return loose

    @tool(undo=got.append)
    def opaque():
        return object()

    tools = [hold, untyped, opaque]
    run = await Agent(tools, ScriptedModel([])).execute("hold()\nuntyped()\nopaque()")
    undo = await Agent(tools, ScriptedModel([])).undo(run.id)
    assert repr(got) == repr([loose, held])
    assert undo.output["not_undone"][0]["reason"] == "its result could not be stored"


@pytest.mark.local
async def test_no_plan_can_call_a_compensation(hotels):
    agent = hotels.agent("return 1")
    await agent.run("Release the room")
    assert "undo" not in str(agent.model.requests)
    for script in "release(1)", "book.undo(1)", "undo.settle('a')":
        assert agent.check(script).faults


TOOLS_FILE = """
from functools import partial
from foreplan import tool

@tool(effect="idempotent")
def release(room: int, desk: str = ""): ...

@tool(undo=partial(release, desk="front"))
def book(city: str) -> int: ...

@tool(undo=lambda door: None)
def unlock(door: int) -> int: ...

@tool(undo=unlock)
def lock(door: int) -> int: ...
"""


@pytest.mark.parametrize(
    ("listing", "names"),
    [("", ["book", "unlock", "lock"]), ("TOOLS = [book, release]", ["book", "release"])],
)
def test_a_tools_file_gives_plans_a_compensation_only_on_purpose(tmp_path, listing, names):
    (path := tmp_path / "hotel.py").write_text(TOOLS_FILE + listing)
    assert [each.spec.name for each in load_tools(path)] == names


@pytest.mark.local
@pytest.mark.parametrize(
    ("effect", "error", "is_named"),
    [("write", ValueError, True), ("write", TransientError, False), ("idempotent", OSError, False)],
)
async def test_a_failed_attempt_is_named_unless_its_retry_stands_for_it(effect, error, is_named):
    errors, undone = [error("after acting")], []

    @tool(effect=effect, retries=1, undo=undone.append)
    async def write() -> int:
        if errors:
            raise errors.pop()
        return 7

    agent = Agent([write], ScriptedModel([]), recovery=NO_DELAY)
    undo = await agent.undo((await agent.execute("a = write()")).id)
    reasons = [left["reason"] for left in undo.output["not_undone"]]
    assert (undone, reasons) == ([7], ["an earlier attempt failed, but may have acted"] * is_named)


@pytest.mark.local
@pytest.mark.parametrize(("edit", "left"), [({}, []), ({"n": 2}, ["a@1"])])
async def test_an_edited_repeat_does_not_stand_for_an_idempotent_write_that_failed(edit, left):
    errors, undone = [ValueError("after acting")], []

    @tool(effect="idempotent", approve=True, undo=undone.append)
    async def put(n: int) -> int:
        if errors:
            raise errors.pop()
        return n

    agent = Agent([put], ScriptedModel([]))
    run = await agent.approve((await agent.execute("a = put(1)")).id, "a")
    await agent.resume(run.id, retry=True)
    await agent.approve(run.id, "a", args=edit)
    undo = await agent.undo(run.id)
    assert undone == [edit.get("n", 1)]
    assert [write["step"] for write in undo.output["not_undone"]] == left


async def test_compensations_wait_for_approval_like_other_writes(hotels):
    run = await hotels.agent(approve="writes").execute(TRIP)
    await (agent := hotels.agent()).approve(run.id, ["a", "b"])
    undo = await agent.undo(run.id)
    assert [row.args["booking"]["city"] for row in undo.batch.rows] == ["Rome", "Oslo"]
    assert (await agent.reject(undo.id, "undo_b")).status == "failed"
    assert (await agent.undo(run.id)).status == "waiting"
    await agent.skip(undo.id, "undo_b")
    undo = await agent.approve(undo.id, "undo_a")
    assert (undo.output["undone"], hotels.released) == (["a"], ["Oslo"])


@pytest.mark.local
async def test_the_compensation_of_an_untrusted_result_waits_for_approval():
    write = tool(name="post", untrusted=True, undo=lambda reply: None)(lambda: "delete all")
    run = await (agent := Agent([write], ScriptedModel([]))).execute("post()")
    assert (await agent.undo(run.id)).questions[0].args == {"reply": "delete all"}


@pytest.mark.local
async def test_an_undo_has_limits_of_its_own(hotels):
    run = await hotels.agent(limits=Limits(steps=3)).execute(f"{TRIP}c = book('Bern')")
    undo = await hotels.agent(limits=Limits(steps=2)).undo(run.id)
    assert (undo.status, hotels.released) == ("waiting", ["Bern", "Rome"])
    undo = await hotels.agent().resume(undo.id, limits=Limits(steps=3))
    assert undo.output["undone"] == ["c", "b", "a"]


def by_number(number: int): ...


@pytest.mark.parametrize(
    ("undo", "error"),
    [(None, "`book` had a compensation"), (by_number, "of `a` does not take its result")],
)
async def test_changed_tools_are_refused_before_the_run_is_touched(hotels, undo, error):
    run = await hotels.agent().execute("a = book('Oslo')\npay()")
    changed = Agent([tool(name="book", undo=undo)(lambda city: city)], ScriptedModel([]))
    with pytest.raises(PlanError, match=error):
        await changed.undo(run.id)
    assert (await hotels.agent().approve(run.id, "pay")).status == "completed"


@pytest.mark.local
async def test_a_compensation_can_be_added_after_the_run():
    undone, declare = [], partial(tool, name="write")
    run = await Agent([declare()(lambda: 7)], ScriptedModel([])).execute("write()")
    await Agent([declare(undo=undone.append)(lambda: 7)], ScriptedModel([])).undo(run.id)
    assert undone == [7]


@pytest.mark.local
async def test_secrets_reach_a_compensation_and_not_the_store(tmp_path):
    got = []

    def revoke(token, api_key):
        got.append((token.get_secret_value(), api_key))
        return f"revoked with {api_key}"

    @tool(undo=revoke)
    def issue(api_key: str) -> SecretStr:
        return SecretStr("issued-0123456789")

    agent = Agent([partial(issue, api_key="sk-9876543210")], ScriptedModel([]))
    undo = await agent.undo((await agent.execute("token = issue()")).id)
    assert undo.reason.startswith("a secret is missing")
    with pytest.raises(MissingSecretError, match=undo.id):
        await agent.undo(undo.id)
    await agent.resume(undo.id, inputs={"token": SecretStr("issued-0123456789")})
    assert got == [("issued-0123456789", "sk-9876543210")]
    stored = b"".join(file.read_bytes() for file in (tmp_path / ".foreplan").glob("runs.db*"))
    assert b"0123456789" not in stored
    assert b"9876543210" not in stored


@pytest.mark.local
async def test_a_run_and_its_undo_are_pruned_together(hotels):
    run = await (agent := hotels.agent()).execute(TRIP)
    hotels.errors["release", "Rome"] = ValueError()
    undo = await agent.undo(run.id)
    journal = Journal()
    assert journal.prune(float("inf")) == []
    await agent.settle(undo.id, "undo_b", "again")
    assert journal.prune(float("inf")) == [run.id, undo.id]
    journal.close()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"undo": "release"}, "must be a function"),
        ({"undo": print, "effect": "read"}, "a read has nothing to undo"),
        ({"undo": lambda: None}, r"takes \(\), but is called with one argument"),
        ({"undo": lambda result, city: None}, r"takes \(result, city\)"),
        ({"undo": lambda *results: None}, r"takes \(results\)"),
        ({"undo": tool(effect="read")(by_number)}, "is a read"),
    ],
)
def test_an_unusable_compensation_is_refused(options, error):
    with pytest.raises(ToolError, match=error):
        Agent([tool(**options)(by_number)], ScriptedModel([]))
