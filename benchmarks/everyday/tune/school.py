"""A music school: TypedDicts and floats."""

from typing import TypedDict

from benchmarks.everyday.goals import ToolSet, find, logged
from foreplan import tool


class Student(TypedDict):
    id: str
    name: str
    instrument: str
    lessons_taken: int
    absences: int
    lesson_fee: float


class Exam(TypedDict):
    subject: str
    score: int


STUDENTS = [
    Student(id="S1", name="Ada", instrument="piano", lessons_taken=12, absences=0, lesson_fee=30.0),
    Student(id="S2", name="Ben", instrument="cello", lessons_taken=8, absences=4, lesson_fee=36.5),
    Student(id="S3", name="Cy", instrument="piano", lessons_taken=5, absences=3, lesson_fee=27.5),
    Student(id="S4", name="Dev", instrument="flute", lessons_taken=14, absences=1, lesson_fee=25.0),
    Student(id="S5", name="Eli", instrument="cello", lessons_taken=9, absences=6, lesson_fee=40.0),
    Student(id="S6", name="Fay", instrument="piano", lessons_taken=11, absences=2, lesson_fee=32.0),
]
SUBJECTS = ("theory", "scales", "recital")
SCORES = {
    "S1": (88, 92, 81),
    "S2": (54, 71, 67),
    "S3": (62, 48, 70),
    "S4": (79, 95, 84),
    "S5": (66, 58, 74),
    "S6": (73, 69, 90),
}


@tool(effect="read")
def list_students() -> list[Student]:
    """List all students."""
    return STUDENTS


@tool(effect="read")
def get_student(student_id: str) -> Student:
    """Get one student by id."""
    return find(STUDENTS, id=student_id)


@tool(effect="read")
def exam_results(student_id: str) -> list[Exam]:
    """Get a student's exam scores."""
    scores = SCORES[find(STUDENTS, id=student_id)["id"]]
    return [Exam(subject=name, score=score) for name, score in zip(SUBJECTS, scores, strict=True)]


@tool
@logged
def schedule_extra_lessons(student_id: str, count: int) -> str:
    """Schedule extra lessons for a student."""
    return f"Scheduled {count} for {find(STUDENTS, id=student_id)['name']}."


@tool(effect="idempotent")
@logged
def set_lesson_fee(student_id: str, fee: float) -> None:
    """Set what a student pays for one lesson."""
    find(STUDENTS, id=student_id)


goals = ToolSet(list_students, get_student, exam_results, schedule_extra_lessons, set_lesson_fee)


@goals.add(
    "Name the students with more than 2 absences.", "filter", among=[s["name"] for s in STUDENTS]
)
def often_absent():
    return [s["name"] for s in list_students() if s["absences"] > 2]


@goals.add("How many lessons have the piano students taken in total?", "total", "filter")
def lessons():
    return sum(s["lessons_taken"] for s in list_students() if s["instrument"] == "piano")


@goals.add("In which subject did student S4 score highest?", "comparison", among=SUBJECTS)
def best_subject():
    return max(exam_results("S4"), key=lambda exam: exam["score"])["subject"]


@goals.add("How much have all the lessons taken so far earned in fees?", "money", "total")
def earnings():
    return sum(s["lessons_taken"] * s["lesson_fee"] for s in list_students())


@goals.add("What is Ben's average exam score?", "total")
def average():
    exams = exam_results(find(list_students(), name="Ben")["id"])
    return sum(exam["score"] for exam in exams) / len(exams)


@goals.add("Lower Fay's lesson fee by 2.50.", "write", "money")
def lower_fee():
    student = find(list_students(), name="Fay")
    set_lesson_fee(student["id"], student["lesson_fee"] - 2.5)


@goals.add(
    "If student S3 scored under 50 in any exam, schedule 2 extra lessons for them.",
    "condition",
    "write",
)
def help_if_failing():
    if any(exam["score"] < 50 for exam in exam_results("S3")):
        schedule_extra_lessons("S3", 2)


@goals.add("Schedule 1 extra lesson for S4, but only if they have over 3 absences.", "condition")
def help_if_absent():
    if get_student("S4")["absences"] > 3:
        schedule_extra_lessons("S4", 1)


@goals.add("Raise the lesson fee of every cello student by 10%.", "writes", "money")
def raise_fees():
    for student in list_students():
        if student["instrument"] == "cello":
            set_lesson_fee(student["id"], student["lesson_fee"] * 1.1)


@goals.add(
    "For each student with at least 4 absences, schedule as many extra lessons as they have "
    "absences. Tell me how many lessons that makes in total.",
    "writes",
    "filter",
)
def make_up():
    absent = [s for s in list_students() if s["absences"] >= 4]
    for student in absent:
        schedule_extra_lessons(student["id"], student["absences"])
    return sum(s["absences"] for s in absent)
