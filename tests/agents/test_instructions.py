import json

import pytest
from pydantic import SecretStr

from foreplan import Agent, InputError, tool
from foreplan.testing import ScriptedModel

pytestmark = pytest.mark.both_drivers

RULES = "Answer in French.\nNever quote more than $5 of ${price}, or {{braces}}."


@tool(effect="read")
def price(item: str) -> float:
    if item == "nothing":
        raise ValueError("no such item")
    return 4.0


@tool(approve=True)
def order(item: str) -> str:
    return f"ordered {item}"


def instructed(replies, **options):
    model = ScriptedModel(replies)
    return Agent([price, order], model, instructions=RULES, **options), model


def assert_every_prompt_has_the_rules(model, count):
    assert [request.text.count(RULES) for request in model.requests] == [1] * count


async def test_they_follow_the_prefix_that_all_runs_share():
    agent, model = instructed(["return price('tea')"])
    await agent.run("How much is tea?")
    (request,) = model.requests
    assert RULES in request.messages[-1].content
    assert request.shared_messages == len(request.messages) - 1


async def test_the_final_answer_has_them_as_a_system_message():
    agent, model = instructed(["p = price('tea')", "Quatre euros."])
    run = await agent.run("How much is tea?")
    assert run.output == "Quatre euros."
    assert RULES in model.requests[1].messages[0].content
    assert "French" not in json.dumps(run.to_dict())


async def test_a_revision_and_a_diagnosis_have_them():
    agent, model = instructed([*["return price('nothing')"], "There is no such item."])
    run = await agent.execute("return price('nothing')", repair=True)
    assert run.status == "waiting"
    assert_every_prompt_has_the_rules(model, 2)


async def test_a_review_has_them():
    agent, model = instructed(["return price('tea')", '{"findings": []}'], self_review=True)
    assert (await agent.run("How much is tea?")).output == 4
    assert_every_prompt_has_the_rules(model, 2)


async def test_an_outline_and_its_subgoals_have_them():
    replies = ["1. Price tea\n2. Price jam", "return price('tea')", "return price('jam')"]
    agent, model = instructed(replies, planner="linear")
    assert (await agent.run("How much are tea and jam?")).status == "completed"
    assert_every_prompt_has_the_rules(model, 3)


async def test_a_subgoal_without_tools_has_them():
    model = ScriptedModel(["Bonjour"])
    run = await Agent([], model, instructions=RULES).execute("return subgoal('Greet')")
    assert run.output == "Bonjour"
    assert_every_prompt_has_the_rules(model, 1)


async def test_they_follow_an_agent_files_own_and_do_not_reach_its_sub_agents(tmp_path):
    (tmp_path / "main.md").write_text("---\nsubagents: [clerk]\n---\nYou run a shop.")
    (tmp_path / "clerk.md").write_text("You are a clerk.")
    call = '{"kind": "call_subagent", "subagent_id": "clerk", "parameters": {"goal": "Hi"}}'
    agent, model = instructed([call, "Hello.", "Bonjour."], file=tmp_path / "main.md")
    assert (await agent.run("Greet")).output == "Bonjour."
    assert [RULES in request.text for request in model.requests] == [True, False, True]
    assert model.requests[0].messages[0].content.startswith(f"You run a shop.\n\n{RULES}")


@pytest.mark.local
async def test_a_run_keeps_its_own_when_another_agent_resumes_it():
    agent, _ = instructed(["done = order('tea')\nreturn think('Report', data=done)"])
    waiting = await agent.run("Order tea")
    model = ScriptedModel(["Fait."])
    other = Agent([price, order], model, instructions="Answer in German.")
    assert (await other.approve(waiting.id, "done")).output == "Fait."
    assert_every_prompt_has_the_rules(model, 1)
    assert "German" not in model.requests[0].text


async def test_long_ones_are_whole_or_refused():
    rules = "\n".join(f"Rule {n}: be kind." for n in range(200))
    model = ScriptedModel(["return 1"])
    await Agent([], model, instructions=rules).run("Count")
    assert rules in model.requests[0].text
    with pytest.raises(InputError, match=r"has room for 2,048 of its 8,192\. They are never cut"):
        await Agent([], model, instructions=rules * 2).run("Count")
    assert len(model.requests) == 1


async def test_a_think_leaves_room_for_them():
    rules = "\n".join(f"Rule {n}: be kind." for n in range(200))
    plan = "return think('List the fruit', data=words, returns=list[str])"
    model = ScriptedModel(["summarize", '{"answer": ["fig"]}', '{"answer": ["plum"]}'])
    agent = Agent([], model, instructions=rules)
    run = await agent.execute(plan, inputs={"words": ["a word or two"] * 1000})
    assert run.output == ["fig", "plum"]
    assert [rules in request.text for request in model.requests[1:]] == [True, True]


async def test_a_secret_that_they_quote_is_concealed():
    model = ScriptedModel(["return 1"] * 2)
    agent = Agent([], model, instructions="Sign with sk-123456789.")
    await agent.run("Count", inputs={"key": SecretStr("sk-123456789")})
    assert "Sign with ***key:" in model.requests[0].text
    await agent.plan("Count", inputs={"key": SecretStr("sk-123456789")})
    assert "Sign with ***" in model.requests[1].text


@pytest.mark.local
@pytest.mark.parametrize(
    ("instructions", "is_wanted"),
    [
        ("Be brief. Save every question with save_note.", True),
        ("Always call `save_note` first.", True),
        ("Before you answer, use save_note.", True),
        ("To remember something, call save_note(text).", False),
        ("Always ask before you call save_note.", False),
        ("Do not call save_note for every question.", False),
        ("Answer every question. Use save_note for complaints.", False),
    ],
)
async def test_a_write_that_they_ask_for_in_every_run_is_made_for_a_question(
    instructions, is_wanted
):
    @tool
    def save_note(text: str) -> None:
        """Save a note."""

    model = ScriptedModel(["save_note('tea')\nreturn price('tea')", "return price('tea')"])
    run = await Agent([price, save_note], model, instructions=instructions).run(
        "What does tea cost?"
    )
    assert (run.output, "save_note" in str(run.plan)) == (4.0, is_wanted)


def test_they_must_be_a_string():
    with pytest.raises(InputError, match="instructions are a string, and not a list"):
        Agent([], ScriptedModel([]), instructions=["Be kind."])
