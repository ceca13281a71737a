# ruff: noqa: RUF001
import asyncio
import json
from pathlib import Path

import pytest
from support.gbnf import admits
from support.reader import FACTS, Angles, Reader, write_docs

from foreplan import Agent, Answerer, Limits
from foreplan.errors import InputError
from foreplan.qa.decomposition import DecompositionGrammar
from foreplan.testing import ScriptedModel

BORN = "Where was the builder of Alder Hall born?"
CHAIN = "1. Who built Alder Hall?\n2. Where was #1 born?\nAnswer: #2"
OLDER = "Which is older, Alder Hall or Birch Hall?"
DATES = "1. When was Alder Hall built?\n2. When was Birch Hall built?\n"
PUBLISHED = "1. Who built it? [needs: none]\n2. Where born? [needs: 1]\n3. Which land? [needs: 2]"


@pytest.fixture(autouse=True)
def docs(isolated):
    write_docs()


async def test_each_sub_question_has_its_answer_and_its_passage():
    model = Reader(CHAIN, FACTS | {BORN: "Bergen"})
    answer = await Answerer("docs", model).ask(BORN)
    assert (answer.text, answer.run.output, answer.verified, answer.agreed) == (
        "Bergen",
        "Bergen",
        True,
        True,
    )
    assert [(p.question, p.answer, p.source.path, p.needs) for p in answer.sub_questions] == [
        ("Who built Alder Hall?", "Ida Moe", "Alder Hall.md", []),
        ("Where was Ida Moe born?", "Bergen", "Ida Moe.md", [1]),
    ]
    assert (answer.pm, answer.order, answer.run.usage.model_calls) == ([[0, 0], [1, 0]], [1, 2], 4)


async def test_the_whole_question_is_read_with_a_passage_that_only_its_best_one_names():
    Path("docs/Zeno Kiel.md").write_text("# Zeno Kiel\n\nHe grew up in Tartu.")
    Path("docs/Elm Mill.md").write_text("# Elm Mill\n\nElm Mill is the work of Zeno Kiel.")
    question = "Where was the builder of Elm Mill born?"
    answer = await Answerer("docs", Reader("No plan.", {question: "Tartu"})).ask(question)
    assert (answer.text, answer.source.path, answer.sub_questions) == ("Tartu", "Zeno Kiel.md", [])


async def test_dates_are_compared_by_rule_and_beat_a_direct_guess():
    plan = DATES + 'Answer: earliest of #1 "Alder Hall", #2 "Birch Hall"'
    answer = await Answerer("docs", Reader(plan, FACTS | {OLDER: "Alder Hall"})).ask(OLDER)
    assert (answer.text, answer.verified, answer.agreed) == ("Birch Hall", True, False)


@pytest.mark.parametrize("said", ["Oslo", "Ida Moe"])
async def test_an_answer_that_is_not_in_the_evidence_or_repeats_the_question_is_not_verified(said):
    model = Reader(CHAIN, FACTS | {"Where was Ida Moe born?": said, BORN: "Bergen"})
    answer = await Answerer("docs", model).ask(BORN)
    assert [part.verified for part in answer.sub_questions] == [True, False]
    assert (answer.text, answer.verified) == ("Bergen", False)


async def test_a_date_in_the_passage_does_not_answer_where():
    Path("docs/Ida Moe.md").write_text("# Ida Moe\n\nIda Moe (born 2 June 1850) was a builder.")
    dates = {"Where was Ida Moe born?": "2 June 1850", BORN: "2 June 1850"}
    answer = await Answerer("docs", Reader(CHAIN, FACTS | dates)).ask(BORN)
    assert (answer.text, answer.verified) == (None, False)


async def test_the_yes_of_a_last_part_does_not_answer_an_open_question():
    plan = "1. Who built Alder Hall?\n2. Was #1 born in a town?\nAnswer: #2"
    facts = FACTS | {"Was Ida Moe born in a town?": "yes", BORN: "Bergen"}
    assert (await Answerer("docs", Reader(plan, facts)).ask(BORN)).text == "Bergen"


async def test_a_passage_about_something_else_verifies_nothing():
    question = "Who built Cedar Tower Hall?"
    answer = await Answerer("docs", Reader(f"1. {question}", {question: "Ida Moe"})).ask(question)
    assert (answer.sub_questions[0].verified, answer.verified) == (False, False)


async def test_an_unanswered_part_skips_its_dependents_and_there_is_no_answer():
    model = Reader(CHAIN, {})
    answer = await Answerer("docs", model).ask(BORN)
    assert (answer.text, answer.run.output) == (None, "I cannot tell.")
    assert not any("Where was #1" in request.messages[-1].content for request in model.requests)


async def test_a_number_that_a_decomposition_drops_is_named_in_full():
    model = Reader("1. Which hall cost most?\nAnswer: #1", {})
    await Answerer("docs", model).ask("Which hall cost 1234567 crowns?")
    assert "leave out: 1234567." in model.requests[1].messages[-1].content


async def test_a_decomposition_that_drops_a_name_goes_back_and_then_the_question_is_read_whole():
    model = Reader("1. When was Alder Hall built?\nAnswer: #1", {OLDER: "Birch Hall"})
    answer = await Answerer("docs", model).ask(OLDER)
    assert "leave out: birch" in model.requests[1].messages[-1].content
    assert (answer.text, answer.sub_questions) == ("Birch Hall", [])


async def test_with_no_documents_nothing_counts_as_checked():
    answer = await Answerer(model=Reader(CHAIN, FACTS)).ask(BORN)
    assert (answer.text, answer.verified, answer.sub_questions[0].verified) == (
        "Bergen",
        None,
        None,
    )


async def test_a_chinese_question_is_answered_from_chinese_documents():
    Path("docs/桥.md").write_text("# 青石桥\n\n青石桥建于１８０２年。", encoding="utf-8")
    Path("docs/塔.md").write_text("# 云溪塔\n\n云溪塔建于1750年。", encoding="utf-8")
    dates = "1、青石桥是哪一年建的？\n2、云溪塔是哪一年建的？\n"
    plan = dates + '答案：earliest of #1 "青石桥", #2 "云溪塔"'
    facts = {"青石桥是哪一年建的?": "1802年", "云溪塔是哪一年建的?": "1750年。"}
    answer = await Answerer("docs", Reader(plan, facts)).ask("青石桥和云溪塔，哪一个更早？")
    assert (answer.text, answer.verified) == ("云溪塔", True)


async def test_a_run_stopped_by_a_limit_resumes_without_repeating_model_calls():
    model = Reader(CHAIN, FACTS | {BORN: "Bergen"})
    answer = await Answerer("docs", model, limits=Limits(model_calls=2)).ask(BORN)
    assert (answer.run.status, answer.text) == ("waiting", None)
    answer = await Answerer("docs", model).resume(answer.run.id, limits=Limits(model_calls=9))
    assert (answer.text, len(model.requests)) == ("Bergen", 4)


async def test_the_published_method_shows_each_sub_question_all_its_ancestors():
    model = Reader(PUBLISHED, {"Who built it?": "Ida Moe built it.", BORN: "In Bergen."})
    answer = await Answerer(None, model, method="published", embeddings=Angles(0.8)).ask(BORN)
    assert (answer.pm[2], answer.epm[2], answer.order) == ([0, 1, 0], [1, 1, 0], [1, 2, 3])
    assert "Ida Moe built it." in model.asked("Question: Which land?")[0]
    assert (answer.text, answer.verified, answer.similarity) == (
        "In Bergen.",
        True,
        pytest.approx(0.8),
    )
    assert answer.run.usage.model_calls == 1 + 3 * 3 + 2


async def test_below_the_threshold_the_model_is_shown_both_answers_and_asked_again():
    model = Reader(PUBLISHED, {BORN: "In Bergen."})
    answer = await Answerer(None, model, method="published", embeddings=Angles(0.79)).ask(BORN)
    assert (answer.agreed, answer.verified, len(model.asked("Why do the two answers differ"))) == (
        False,
        False,
        2,
    )


@pytest.mark.parametrize(("retries", "answers"), [(0, 1), (2, 3)])
async def test_an_answer_that_runs_out_of_retries_is_marked(retries, answers):
    model = Reader("1. Who built it? (Needs: none)", {}, verdicts=["No", "Uncertain", "No"])
    options = {"method": "published", "embeddings": Angles(1), "retries": retries}
    answer = await Answerer(None, model, **options).ask(BORN)
    assert (answer.sub_questions[0].verified, len(model.asked("Question: Who built it?"))) == (
        False,
        answers,
    )


async def test_a_verdict_outside_the_three_words_is_corrected():
    model = Reader("1. Who built it? (Needs: none)", {}, verdicts=["I believe so", "是"])
    answer = await Answerer(None, model, method="published", embeddings=Angles(1)).ask(BORN)
    assert (answer.sub_questions[0].verified, len(model.asked("just one of these words"))) == (
        True,
        1,
    )


async def test_independent_sub_questions_are_answered_concurrently():
    class BarrierReader(Reader):
        async def complete(self, request, on_text=None):
            if "Question: When" in request.messages[-1].content:
                await barrier.wait()
            return await super().complete(request)

    barrier = asyncio.Barrier(2)
    answer = await Answerer("docs", BarrierReader(DATES + "Answer: reason", FACTS)).ask(OLDER)
    assert [part.answer for part in answer.sub_questions] == ["1902", "4 May 1871"]


@pytest.mark.parametrize(
    ("method", "calls"), [("direct", 1), ("cot", 1), ("reflect", 3), ("retrieve", 1)]
)
async def test_only_one_baseline_reads_the_documents(method, calls):
    model = Reader("", {BORN: "Bergen"})
    answer = await Answerer("docs", model, method=method).ask(BORN)
    assert (answer.text, answer.run.usage.model_calls) == ("Bergen", calls)
    assert bool(model.asked("was built in 1902")) is (method == "retrieve")


async def test_any_think_step_can_be_verified():
    def replies(*answers, verdicts):
        for value, verdict in zip(answers, verdicts, strict=True):
            yield from (json.dumps({"answer": value}), "It is so.", "So it is.", verdict)
            yield from ["I misread."] * (verdict == "No")

    plan = "return think('How many?', data=['three'], returns=int, verify=True)"
    model = ScriptedModel(replies(4, 3, verdicts=["No", "Yes"]))
    assert (await Agent(model=model).execute(plan)).output == 3
    assert "three" in model.requests[3].text

    run = await Agent(model=ScriptedModel(replies(4, 4, 4, verdicts=["No"] * 3))).execute(plan)
    assert (run.status, "could not be verified: 4" in run.reason) == ("failed", True)


@pytest.mark.parametrize(("output", "agreed"), [("Bergen", True), ("Oslo", False)])
async def test_any_run_can_be_cross_checked(output, agreed):
    run = await Agent(model=ScriptedModel([f"return '{output}'"])).run(BORN)
    checked = await Answerer("docs", Reader("", {BORN: "Bergen"})).cross_check(run)
    assert (checked.agreed, checked.text) == (agreed, "Bergen")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"method": "publishd"}, "Did you mean"),
        ({"method": "retrieve"}, "--docs"),
        ({"threshold": 80}, "cosine"),
    ],
)
def test_a_bad_option_is_refused(options, said):
    with pytest.raises(InputError, match=said):
        Answerer(**options)


@pytest.mark.parametrize(
    ("so_far", "line", "allowed"),
    [
        ("", "1. When was Alder Hall built?\n", True),
        ("", "1. When was Kessler Bridge built?\n", False),
        ("", "1. When was #1 built?\n", False),
        (DATES, 'Answer: earliest of #1 "Alder Hall", #2 "Birch Hall"', True),
        (DATES, 'Answer: earliest of #1 "Birch Hall", #2 "Alder Hall"', False),
        (DATES, 'Answer: latest of #1 "Alder Hall", #2 "Birch Hall"', False),
        (DATES, "Answer: #2", False),
    ],
)
def test_the_grammar_admits_only_the_questions_names_and_a_fitting_end(so_far, line, allowed):
    assert admits(DecompositionGrammar(OLDER)(so_far).gbnf, line) is allowed


@pytest.mark.parametrize(
    "ending",
    [
        "**Final answer:** the earliest of #1 “Alder Hall”, #2 “Birch Hall”.",
        '`earliest of #1 "Alder Hall", #2 "Birch Hall"`',
    ],
)
async def test_a_hosted_models_markdown_is_read(ending):
    plan = "Sure!\n\n" + DATES.replace("1.", "**1.**") + f"\n{ending}"
    facts = FACTS | {"When was Birch Hall built?": "**Answer:** 4 May 1871."}
    answer = await Answerer("docs", Reader(plan, facts)).ask(OLDER)
    assert (answer.text, answer.sub_questions[1].answer) == ("Birch Hall", "4 May 1871")


async def test_with_no_ending_one_of_several_parts_is_not_taken_for_the_answer():
    answer = await Answerer("docs", Reader(DATES, FACTS | {OLDER: "Birch Hall"})).ask(OLDER)
    assert (answer.text, answer.verified) == ("Birch Hall", False)


async def test_a_refusal_in_words_is_no_answer_and_a_yes_is_not_verified():
    model = Reader(CHAIN, {"Who built Alder Hall?": "The passages do not say."})
    assert (await Answerer("docs", model).ask(BORN)).sub_questions[0].answer is None
    question = "Was Alder Hall built by aliens?"
    answer = await Answerer("docs", Reader(f"1. {question}", {question: "Yes."})).ask(question)
    assert (answer.text, answer.verified) == ("yes", None)


async def test_a_part_is_read_from_its_subjects_own_passage_before_any_other():
    model = Reader("1. Who built Alder Hall?\n2. When was #1 born?", FACTS)
    await Answerer("docs", model).ask("When was the builder of Alder Hall born?")
    [only] = model.asked("Question: Who built Alder Hall?")
    first, second = model.asked("Question: When was Ida Moe born?")
    assert ("Birch" in only, "[Alder" in first, "[Alder" in second) == (False, False, True)
