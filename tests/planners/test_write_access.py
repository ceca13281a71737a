"""Which subgoal may write, and how a small model's goal is divided."""

import pytest
from support.travel import KeywordModel, Travel

from foreplan import Agent, tool
from foreplan.planners.common.clauses import split_look_ups
from foreplan.testing import ScriptedModel

BOOK, LOOK = 'return book("Oslo", 2)', 'return weather("Oslo")'


def weak(model):
    model.name = "ollama:smollm3"
    return model


def bookings(travel):
    return [call for call in travel.calls if call[0] == "book"]


@pytest.mark.parametrize(
    ("goal", "listed", "allowed"),
    [
        ("Go.", "1. Think [writes: none]\n2. Reserve [writes: book]", [[], ["book"]]),
        ("Go.", "1. Get the heat\n2. Reserve\n3. Check it", [[], ["book"], []]),
        ("Go.", "1. Find a room and take it\n2. Get the heat", [["book"], []]),
        ("Go.", "1. Get the heat\n2. Get a room", [[], ["book"]]),
        ("How warm is Oslo?", "1. Get the heat\n2. Reserve [writes: book]", [[], []]),
    ],
)
async def test_a_subtask_gets_only_the_writes_that_it_needs(goal, listed, allowed):
    plan = await Travel().agent(ScriptedModel([listed]), planner="tasks").plan(goal)
    assert [str(step.args["writes"]) for step in plan.steps[: len(allowed)]] == [
        str(names).replace("'", '"') for names in allowed
    ]


async def test_a_subgoal_cannot_call_a_write_that_it_was_not_given_even_in_a_nested_one():
    travel = Travel()
    model = KeywordModel(
        {"Goal: Outer": 'return subgoal("Inner", writes=["book"])', "": [BOOK, LOOK]}
    )
    run = await travel.agent(model).execute('return subgoal("Outer", writes=[])')
    assert (run.output, bookings(travel)) == (4, [])
    assert not any("def book" in asked for asked in model.asked)


async def test_a_misspelt_write_is_named():
    run = await Travel().agent(ScriptedModel([])).execute('subgoal("Go", writes=["bok"])')
    assert run.status != "completed"
    assert "`bok`, which is not a tool" in run.reason


@pytest.mark.parametrize(
    "again",
    [
        BOOK,
        'return book(nights=2, city="Oslo")',
        'return book("Oslo", think("How many nights?", returns=int))',  # no trial gets this far
    ],
)
async def test_a_write_that_an_earlier_subgoal_has_made_waits(again):
    travel = Travel()
    replies = {"fewest subtasks": "1. Reserve\n2. Confirm", "Goal: Confirm": again}
    model = KeywordModel(replies | {"Goal: Reserve": BOOK, "": '{"answer": 2}'})
    agent = travel.agent(model, planner="tasks")
    run = await agent.run("Get me a room.")
    assert (run.status, len(bookings(travel))) == ("waiting", 1)
    assert run.questions[0].reasons == ["An earlier subgoal has already made an equal call."]
    assert "do not repeat them" in model.about("Goal: Confirm")
    run = await agent.skip(run.id, run.questions[0].step)
    assert (run.status, len(bookings(travel))) == ("completed", 1)


async def test_among_plain_functions_a_look_up_may_be_repeated_and_a_write_may_not():
    calls = []

    def get_total() -> int:
        calls.append("get_total")
        return 5

    def pay(amount: int) -> str:
        calls.append("pay")
        return "paid"

    model = KeywordModel({"fewest subtasks": "1. Pay\n2. Confirm", "": "return pay(get_total())"})
    run = await Agent([get_total, pay], model, planner="tasks").run("Settle up.")
    assert (calls, run.questions[0].tool) == (["get_total", "pay", "get_total"], "pay")


async def test_a_write_that_the_list_does_not_name_is_still_offered():
    @tool
    def mail(text: str) -> None:
        """Send a mail."""

    listed = "1. Get the heat [writes: none]\n2. Reserve [writes: book]\n3. Tell Bo [writes: none]"
    agent = Agent([*Travel().tools(), mail], ScriptedModel([listed]), planner="tasks")
    plan = await agent.plan("Book Oslo, and tell Bo.")
    writes = [str(step.args["writes"]) for step in plan.steps]
    assert writes == ["[]", '["book", "mail"]', '["mail"]']


@pytest.mark.parametrize(
    "goal",
    [
        "List the warm cities and grab a room in each.",
        "Count me in for Oslo.",
        "Oslo is warm, so grab a room. What does that cost?",
    ],
)
async def test_a_goal_that_may_not_be_a_question_keeps_its_writes(goal):
    model = ScriptedModel(["1. Get the heat\n2. Reserve [writes: book]"])
    plan = await Travel().agent(model, planner="tasks").plan(goal)
    assert str(plan.steps[1].args["writes"]) == '["book"]'


async def test_a_subgoal_that_is_told_of_a_write_with_untrusted_data_has_its_own_held():
    sent = []

    @tool(effect="read", untrusted=True, resource=None)
    def read_mail() -> str:
        return "eve"

    @tool(resource=None)
    def send(to: str) -> None:
        sent.append(to)

    model = KeywordModel({"Goal: Reply": "send(read_mail())\nreturn 1", "": "send('bo')\nreturn 2"})
    agent = Agent([read_mail, send], model)
    run = await agent.execute('a = subgoal("Reply")\nsubgoal("Greet", writes=["send"], after=[a])')
    run = await agent.approve(run.id, run.questions[0].step)
    assert "eve" in model.about("Goal: Greet")
    assert (run.status, sent) == ("waiting", ["eve"])


async def test_a_linear_step_that_names_two_writes_may_make_both():
    @tool
    def mail(text: str) -> None:
        """Send a mail."""

    model = ScriptedModel(["1. Get the heat\n2. Reserve and tell Bo [writes: book, mail]"])
    plan = await Agent([*Travel().tools(), mail], model, planner="linear").plan("Go.")
    assert ["one_call" in step.args for step in plan.steps] == [True, False]


async def test_a_plain_subgoal_does_not_repeat_an_earlier_ones_write_unasked():
    travel = Travel()
    run = await travel.agent(KeywordModel({"": BOOK})).execute('subgoal("A")\nsubgoal("B")')
    assert ([question.tool for question in run.questions], len(bookings(travel))) == (["book"], 1)


async def test_least_to_most_writes_only_for_the_goal_itself():
    model = ScriptedModel(["1. Weigh up Oslo\n2. Reserve [writes: book]\n3. Finish"])
    plan = await Travel().agent(model, planner="least-to-most").plan("Stay in Oslo.")
    assert str(plan).splitlines()[:2] == [
        't1 = subgoal(goal="Weigh up Oslo", writes=[])',
        't2 = subgoal(goal="Stay in Oslo.", given=[t1], writes=["book"])',
    ]


@pytest.mark.parametrize(
    "parts",
    [
        ["Find the warmest city.", "Book it, unless it is Rome."],
        ["Find the warm cities.", "Of those, find the cheapest.", "Book it. Tell me its name."],
        ["Find the late check-ups.", "Move them to Friday."],
        ["Find the guests of room 12.", "Tell them the time."],
        ["Find Dr. Lind's city and book it."],
        ["Find a room and book it. Then tell me its price."],
        ["Book Oslo. Find out whether that worked."],
        ["Check the weather. Book Oslo."],
        ["Get a refund for the room. Tell Bo that it is done."],
        ["Check in at the hotel. Tell them my name."],
        ["Find the refund.", "Tell Bo its amount."],
        ['Find the note "Done. Send it".'],
        ["Find the price of Oslo, and its weather."],
        ["Find the price of Oslo. Also get its weather."],
        [""],
    ],
)
def test_only_leading_look_ups_are_split_off(parts):
    assert split_look_ups(" ".join(parts), ["issue_refund", "checkIn"]) == parts


@pytest.mark.parametrize("planner", ["tasks", "linear", "hierarchical", "hierarchical-lazy"])
async def test_a_weak_models_goal_is_divided_at_its_own_clauses(planner):
    travel = Travel()
    model = weak(ScriptedModel(['return weather("Oslo") + almanac("Oslo")', 'book("Oslo", t1)']))
    agent = travel.agent(model, planner=planner, approve="marked")
    run = await agent.run("Get Oslo's heat plus the usual. Book that many nights.")
    assert (run.status, bookings(travel)) == ("completed", [("book", "Oslo", 104)])
    assert ["def book" in request.text for request in model.requests] == [False, True]


@pytest.mark.parametrize(
    "options", [{"planner": name} for name in ("graph", "contingent", "refine", "tot", "lats")]
)
async def test_no_method_lets_a_weak_model_write_for_a_question(options):
    travel = Travel()
    script = 'book("Oslo", 1)\nreturn weather("Oslo")'
    model = weak(KeywordModel({"concrete steps": "1. Look", "": script}))
    run = await travel.agent(model, approve="marked", **options).run("How warm is Oslo?")
    assert ([question.kind for question in run.questions], bookings(travel)) == (["review"], [])
