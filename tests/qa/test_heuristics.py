# ruff: noqa: RUF001
import pytest

from foreplan.qa.heuristics import (
    AnswerType,
    Operation,
    agree,
    answer_type,
    combine,
    is_misplaced_date,
    requested_comparisons,
)

CHOICE = "Which is older, Alder Hall or Birch Hall?"


@pytest.mark.parametrize(
    ("one", "other", "question", "same"),
    [
        (
            "Yes, both novels were first printed in Dublin.",
            "No, the two novels were not both first printed in Dublin.",
            "",
            False,
        ),
        ("Yes", "Yes, both directors are American", "", True),
        ("no", "The two are not from the same country.", "", True),
        ("yes", "Paris", "", False),
        ("No Country for Old Men", "no country for old men", "", True),
        ("It opened in 1869.", "It opened in 1896.", "", False),
        ("17 November 1869", "in 1869", "", True),
        ("17 November 1869", "17 March 1869", "", False),
        ("1,200", "1200 people", "", True),
        ("John F. Kennedy", "It was John Kennedy.", "", True),
        (
            "Ann Lee was born in Paris.",
            "Ann Lee was born in Lyon.",
            "Where was Ann Lee born?",
            False,
        ),
        ("Zürich", "zurich", "", True),
        ("He was a painter.", "He was not a painter.", "", False),
        ("Alder Hall", "Alder Hall is older than Birch Hall.", CHOICE, True),
        ("Birch Hall", "Alder Hall is older than Birch Hall.", CHOICE, False),
        ("unknown", "unknown", "", False),
        ("是的，两人都是法国人。", "是", "", True),
        ("不是，他们来自不同的国家。", "是", "", False),
        ("１９４９年", "1949", "", True),
        ("北京", "南京", "", False),
        ("王明", "王小明", "", False),
        ("3 million", "3 billion", "", False),
        ("5 km", "5 miles", "", False),
        ("No. 10", "No. 11", "", False),
        ("3", "three", "", True),
        ("Alder Hall", "The older is Alder Hall.", CHOICE, True),
    ],
)
def test_agreement_goes_by_polarity_numbers_and_names(one, other, question, same):
    assert agree(one, other, question) is agree(other, one, question) is same


@pytest.mark.parametrize(
    ("question", "form"),
    [
        ("Are oak and birch both trees?", AnswerType.YES_OR_NO),
        ("他们是同一个国家的人吗？", AnswerType.YES_OR_NO),
        ("Was Alder Hall or Birch Hall built first?", AnswerType.CHOICE),
        (CHOICE, AnswerType.CHOICE),
        ("甲和乙，哪一个更早？", AnswerType.CHOICE),
        ("When did the canal open?", AnswerType.DATE),
        ("这座桥是哪一年建的？", AnswerType.DATE),
        ("How many rooms has it?", AnswerType.AMOUNT),
        ("作者出生在哪个城市？", AnswerType.OTHER),
        ("Which river flows between Buda and Pest?", AnswerType.OTHER),
        ("Who directed Dead or Alive?", AnswerType.OTHER),
        ("Can you tell me who built Alder Hall?", AnswerType.OTHER),
        ("Will Smith starred in which film?", AnswerType.OTHER),
        ("When Ida Moe died, who took over the firm?", AnswerType.OTHER),
        ("The hall, which is old, was built by whom?", AnswerType.OTHER),
    ],
)
def test_a_question_is_classified_by_its_answer_type(question, form):
    assert answer_type(question) is form


@pytest.mark.parametrize(
    ("operation", "answers", "result"),
    [
        ("earliest", ["3 March 1902", "February 14, 1902"], "B"),
        ("latest", ["1902-03-03", "1902年3月4日"], "B"),
        ("earliest", ["44 BC", "120 BC"], "B"),
        ("earliest", ["1902", "March 1902"], None),
        ("earliest", ["the novel of 1902", "March 1902"], None),
        ("earliest", ["Sept. 1902", "Aug 1902"], "B"),
        ("most", ["-1,200", "300"], "B"),
        ("earliest", ["1902", "long ago"], None),
        ("most", ["900,000", "1.2 million"], "B"),
        ("most", ["twelve", "9"], "A"),
        ("most", ["1,000 feet", "400 metres"], "B"),
        ("least", ["3万", "5000"], "B"),
        ("most", ["2 hours", "95 minutes"], None),
        ("most", ["2.1M", "900,000"], None),
        ("most", ["twenty-five", "12"], None),
        ("most", ["-40", "-5"], "B"),
        ("most", ["3千万", "500万"], "A"),
        ("earliest", ["45 years old", "62 years old"], None),
        ("earliest", ["15 March 44 BC", "20 BC"], "A"),
        ("same", ["the Netherlands", "Netherlands"], "yes"),
        ("same", ["Virginia", "West Virginia"], None),
        ("same", ["USA", "United States"], None),
        ("same", ["Italian", "Italy"], "yes"),
        ("same", ["Austrian", "Australia"], None),
        ("same", ["Norway", "Sweden"], "no"),
        ("all", ["yes", "no"], "no"),
    ],
)
def test_answers_are_combined_by_rule_unless_in_doubt(operation, answers, result):
    assert combine(Operation(operation), answers, ["A", "B"], "Which?") == result


def test_a_word_in_a_name_is_not_a_comparison():
    assert requested_comparisons("Which came later, First Light or More Rain?") == [
        Operation.LATEST
    ]


@pytest.mark.parametrize(
    ("question", "answer", "misplaced"),
    [
        ("Where did Ida Moe die?", "4 May 1871", True),
        ("The hall was built by whom?", "on May 4th, 1871", True),
        ("In which city was she born?", "1871-05-04", True),
        ("她出生在哪里？", "1871年5月4日", True),
        ("Where did Ida Moe die?", "in Bergen, on 4 May 1871", False),
        ("Where does she live?", "1600 May Street", False),
        ("Who sang it?", "The 1975", False),
        ("Who sang it?", "June", False),
        ("What is her birthday?", "4 May 1871", False),
        ("Where she died, when did the mill open? In what year?", "May 1871", False),
    ],
)
def test_a_date_is_no_place_or_person(question, answer, misplaced):
    assert is_misplaced_date(question, answer) is misplaced
