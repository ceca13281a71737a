import asyncio
import json
import sys
from base64 import b64encode
from collections import defaultdict
from contextlib import nullcontext
from urllib.parse import quote

import pytest
from pydantic import SecretStr

from foreplan import Agent, ModelError, RunEvent, tool
from foreplan.agents.streamed_text import StreamedText
from foreplan.engine import Limits, Turns, events
from foreplan.plan.values.secrets import Secret
from foreplan.runtime.secrets import Vault
from foreplan.testing import ScriptedModel

pytestmark = pytest.mark.both_drivers

ANSWERING = "return think('Greet', data=price())"


@tool(effect="read")
def price() -> int:
    return 4


@tool(approve=True)
def refund() -> None:
    pass


class Screen:
    """What a consumer of the stream shows. A model can wait until it shows a text."""

    def __init__(self):
        self.text = defaultdict(str)
        self.events = []
        self._changed = asyncio.Condition()

    async def follow(self, stream):
        async for event in stream:
            self.events.append(event)
            part, _, change = event.kind.rpartition("_")
            if change in ("text", "retracted"):
                self.text[part] = self.text[part] + event.data["text"] if event.data else ""
                async with self._changed:
                    self._changed.notify_all()

    async def watch(self, agent, work):
        async with asyncio.timeout(60), agent.stream(work) as stream:
            await self.follow(stream)
            return await stream

    async def shows(self, part, text):
        async with self._changed:
            await self._changed.wait_for(lambda: self.text[part].endswith(text))

    async def reply(self, start, part, shown, end):
        """Write the start of a reply, and its end only once the consumer has that start."""
        yield start
        await self.shows(part, shown)
        if isinstance(end, Exception):
            raise end
        yield end

    def pieces(self, part):
        kinds = f"{part}_text", f"{part}_retracted"
        return [event.data.get("text") for event in self.events if event.kind in kinds]


@pytest.fixture
def screen():
    return Screen()


def agent_with(*replies, **options):
    return Agent([price, refund], ScriptedModel(replies), **options)


async def test_the_plan_and_the_answer_arrive_while_the_model_writes(screen):
    agent = agent_with(
        screen.reply("p = price()\n", "plan", "price()", "return think('Say it', data=p)"),
        screen.reply(" It costs ", "answer", "costs", "4 euros.\n"),
    )
    run = await screen.watch(agent, agent.run("How much is it?"))
    assert screen.pieces("plan") == ["p = price()", "\nreturn think('Say it', data=p)"]
    assert screen.pieces("answer") == ["It costs", " 4 euros."]
    assert screen.text["answer"] == run.output
    assert screen.events[-1].kind == "run_ended"
    assert [event async for event in agent.events(run.id)] == screen.events


@pytest.mark.local
@pytest.mark.parametrize(
    ("plan", "replies", "pieces"),
    [
        ("return f'{price()} euros'", [], ["4 euros"]),
        ("return {'price': price()}", [], ['{"price": 4}']),
        ("price()", [], []),
        ("return think('Greet').upper()", ["Hello"], ["HELLO"]),
        ("a = think('Draft')\nreturn think('Polish', data=a)", ["Hi", "Hello"], ["Hello"]),
        ("return subgoal('Greet') + '!'", [ANSWERING, "Hello"], ["Hello!"]),
        ("a = think('Greet')\nif price():\n    return 'No'\nreturn a", ["Hello"], ["No"]),
        ("a = think('Greet')\nif not price():\n    return a\nreturn 'No'", ["Hello"], ["No"]),
        ("a = think('Greet')\nexpect(price() > 4)\nreturn a", ["Hello"], []),
    ],
)
async def test_the_answer_is_the_output_and_nothing_else(screen, plan, replies, pieces):
    agent = agent_with(*replies)
    await screen.watch(agent, agent.execute(plan))
    assert (screen.pieces("answer"), screen.pieces("plan")) == (pieces, [])


@pytest.mark.local
async def test_the_answer_of_a_branch_is_streamed(screen):
    agent = agent_with(screen.reply("Hello", "answer", "Hello", " you"))
    plan = "if price():\n    return think('Greet')\nreturn 'No'"
    await screen.watch(agent, agent.execute(plan))
    assert screen.pieces("answer") == ["Hello", " you"]


async def test_an_answer_waits_for_the_write_that_it_reports(screen):
    agent = agent_with("said = think('Confirm it')\ndone = refund()\nreturn said", "Refunded.")
    waiting = await screen.watch(agent, agent.run("Refund it"))
    assert (waiting.steps["said"].result, screen.pieces("answer")) == ("Refunded.", [])
    later = Screen()
    await later.watch(agent, agent.approve(waiting.id, "done"))
    assert (later.pieces("answer"), later.pieces("plan")) == (["Refunded."], [])


async def test_a_run_that_a_worker_carries_out_is_followed_from_its_start(screen, driver):
    agent = agent_with(ANSWERING, screen.reply("Hello", "answer", "Hello", " you"))
    has_worker = driver == "temporal"
    async with asyncio.timeout(60), nullcontext() if has_worker else agent.worker():
        run_id = await agent.start("Greet me")
        await screen.follow(agent.events(run_id))
        late = Screen()
        await late.watch(agent, agent.wait(run_id))
    assert (screen.text["plan"], screen.pieces("answer")) == (ANSWERING, ["Hello", " you"])
    assert late.pieces("answer") == ["Hello you"]


@pytest.mark.local
async def test_another_process_follows_the_pieces(screen):
    agent = agent_with(screen.reply("Hello", "answer", "Hello", " you"))
    run_id = await agent.start(plan=ANSWERING)
    command = sys.executable, "-m", "foreplan", "events", run_id
    follower = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    printed = (RunEvent(**json.loads(line)) async for line in follower.stdout)
    async with asyncio.timeout(120):
        await asyncio.gather(screen.follow(printed), agent.wait(run_id))
    assert (screen.pieces("answer"), await follower.wait()) == (["Hello", " you"], 0)


@pytest.mark.local
async def test_a_plan_that_is_sent_back_is_retracted(screen):
    agent = agent_with("return prize()", "return price()")
    await screen.watch(agent, agent.run("How much is it?"))
    assert screen.pieces("plan") == ["return prize()", None, "return price()"]


@pytest.mark.local
async def test_an_answer_that_breaks_off_is_retracted(screen):
    broken = screen.reply("It is", "answer", "It is", ModelError("the connection was lost"))
    agent = agent_with(broken, "return 'No idea'")
    await screen.watch(agent, agent.execute(ANSWERING, repair=True))
    assert screen.pieces("answer") == ["It is", None, "No idea"]
    assert screen.pieces("plan") == ["return 'No idea'"]


@pytest.mark.local
async def test_an_answer_that_a_restart_begins_again_is_retracted(screen):
    first = agent_with(screen.reply("It is", "answer", "never shown", ""))
    watching = asyncio.create_task(screen.watch(first, first.execute(ANSWERING)))
    await screen.shows("answer", "It is")
    watching.cancel()
    await asyncio.wait([watching])
    second, later = agent_with("It is 4."), Screen()
    await second.resume("last")
    await later.follow(second.events("last"))
    assert later.pieces("answer") == ["It is", None, "It is 4."]


async def test_a_tool_loop_streams_only_its_final_message(screen):
    call = 'Thought: I look it up.\n{"kind": "call_tool", "tool_name": "price", "parameters": {}}'
    start = '{"kind": "final_message", "message": "It is \\"4'
    agent = agent_with(call, screen.reply(start, "answer", '"4', '\\"."}'), planner="loop")
    await screen.watch(agent, agent.run("How much is it?"))
    assert (screen.pieces("answer"), screen.pieces("plan")) == (['It is "4', '".'], [])


@pytest.mark.local
async def test_an_agent_file_streams_its_plan(screen, tmp_path):
    (tmp_path / "shop.md").write_text("---\ntools: [price]\nplanning: true\n---\nYou run a shop.")
    step = {"id": "s1", "kind": "call_tool", "tool_name": "price", "parameters": {}}
    plan = json.dumps({"kind": "submit_plan", "steps": [step]})
    agent = agent_with(plan, '{"kind": "final_message", "message": "4."}', file="shop.md")
    await screen.watch(agent, agent.run("How much is it?"))
    assert (screen.pieces("plan"), screen.pieces("answer")) == ([plan], ["4."])


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (json.dumps({"kind": "final_message", "message": 'A\n"b" \\ é 😀.'}), 'A\n"b" \\ é 😀.'),
        ('```json\n{\n "message": "Hi", "kind": "final_message"}\n```', "Hi"),
        ('Thought: Done.\n{"kind": "final_message", "message": "Hi"}', "Hi"),
        ("<think>They greet me.</think>\nHi, use `ls` [or {x}].", "Hi, use `ls` [or {x}]."),
        ('[{"kind": "call_tool", "parameters": {"message": "Hi"}}]', ""),
    ],
)
def test_a_turns_message_only_grows_wherever_the_pieces_end(reply, answer):
    texts, changes = StreamedText(), []
    texts.observe(events.RunStarted("Greet", {}, Limits(), False, turns=Turns(plans=False)))
    texts.observe(events.ModelAsked(None, "model", 0, [], is_streamed=True))
    for character in reply:
        texts.observe(events.ReplyStreamed(0, character))
        changes += texts.changes()
    assert {kind for kind, _ in changes} <= {"answer_text"}
    assert "".join(data["text"] for _, data in changes) == answer


@pytest.mark.parametrize("planner", ["graph", "loop"])
async def test_a_secret_across_two_pieces_is_in_neither(screen, planner):
    answer = screen.reply("It is sk-12", "answer", "It is", "3456789, I guess.")
    agent = agent_with(*[ANSWERING] * (planner == "graph"), answer, planner=planner)
    await screen.watch(agent, agent.run("Guess", inputs={"key": SecretStr("sk-123456789")}))
    first, rest = screen.pieces("answer")
    assert (first, rest[:8], rest[-13:]) == ("It is", " ***key:", "***, I guess.")


@pytest.mark.parametrize("secret", ["sk-123456789", "correct horse battery", "pässwörd/+1"])
@pytest.mark.parametrize(
    "encode", [str, quote, json.dumps, lambda s: b64encode(s.encode()).decode()]
)
def test_no_start_of_a_secret_is_let_out(secret, encode):
    vault = Vault("run")
    vault.conceal(Secret("***", text=secret), "key")
    text = f"钥匙 {encode(secret)} and then a few more words"
    starts = [vault.conceal_unfinished(text[:end]) for end in range(len(text) + 1)]
    assert all(map(vault.conceal(text).startswith, starts))
    assert "***key" in starts[-1]
    vault.release("completed")
