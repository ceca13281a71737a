"""A gym's classes and members: dataclasses and dates."""

from dataclasses import dataclass
from datetime import date, timedelta

from benchmarks.everyday.goals import ToolSet, find, logged
from foreplan import tool


@dataclass
class Lesson:
    id: int
    name: str
    coach: str
    day: date
    minutes: int
    free_places: int


@dataclass
class Member:
    id: int
    name: str
    plan: str
    monthly_fee: float
    expires: date


LESSONS = [
    Lesson(71, "Yoga", "Noor", date(2025, 6, 10), 60, 4),
    Lesson(72, "Spinning", "Felix", date(2025, 6, 10), 45, 0),
    Lesson(73, "Pilates", "Noor", date(2025, 6, 11), 50, 0),
    Lesson(74, "Boxing", "Felix", date(2025, 6, 12), 75, 6),
    Lesson(75, "Stretching", "Noor", date(2025, 6, 13), 30, 9),
]
MEMBERS = [
    Member(301, "Alma", "premium", 59.5, date(2025, 6, 20)),
    Member(302, "Boris", "basic", 29.0, date(2025, 5, 31)),
    Member(303, "Chidi", "premium", 54.0, date(2025, 11, 2)),
    Member(304, "Dana", "basic", 32.5, date(2025, 6, 27)),
    Member(305, "Emil", "basic", 29.0, date(2025, 6, 4)),
]
NAMES = [lesson.name for lesson in LESSONS]


@tool(effect="read")
def timetable(coach: str | None = None) -> list[Lesson]:
    """List this week's lessons, of one coach or of all."""
    return [each for each in LESSONS if coach is None or each.coach.lower() == coach.lower()]


@tool(effect="read")
def list_members() -> list[Member]:
    """List all members, including those whose membership has expired."""
    return MEMBERS


@tool(effect="read")
def current_date() -> date:
    """Get today's date."""
    return date(2025, 6, 9)


@tool
@logged
def book_lesson(lesson_id: int, member_id: int) -> str:
    """Book a member into a lesson."""
    return f"{find(MEMBERS, id=member_id).name} is booked for {find(LESSONS, id=lesson_id).name}."


@tool
@logged
def set_expiry(member_id: int, expires: date) -> str:
    """Change the date on which a membership expires."""
    return f"{find(MEMBERS, id=member_id).name} is a member until {expires}."


@tool
@logged
def send_renewal_offer(member_id: int) -> str:
    """Email a member an offer to renew."""
    return f"Sent to {find(MEMBERS, id=member_id).name}."


goals = ToolSet(timetable, list_members, current_date, book_lesson, set_expiry, send_renewal_offer)


@goals.add("Name Noor's lessons that still have free places.", "filter", among=NAMES)
def open_lessons():
    return [lesson.name for lesson in timetable("Noor") if lesson.free_places]


@goals.add("How many minutes does Felix teach this week?", "filter", "total")
def teaching_time():
    return sum(lesson.minutes for lesson in timetable("Felix"))


@goals.add("What is the name of the lesson with the most free places?", "comparison", among=NAMES)
def emptiest():
    return max(timetable(), key=lambda lesson: lesson.free_places).name


@goals.add("In how many days does Dana's membership expire?", "date")
def days_left():
    return (find(list_members(), name="Dana").expires - current_date()).days


@goals.add("On what date does the last premium membership expire?", "date", "comparison")
def last_expiry():
    return max(m.expires for m in list_members() if m.plan == "premium")


@goals.add(
    "What do the monthly fees add up to for the members who have not expired yet?",
    "date",
    "money",
    "total",
)
def income():
    return sum(m.monthly_fee for m in list_members() if m.expires >= current_date())


@goals.add("Add 30 days to Alma's membership.", "write", "date")
def extend():
    member = find(list_members(), name="Alma")
    set_expiry(member.id, member.expires + timedelta(days=30))


@goals.add("Book member 303 into Boxing if it has a free place.", "condition", "write")
def book_if_free():
    lesson = find(timetable(), name="Boxing")
    if lesson.free_places:
        book_lesson(lesson.id, 303)


@goals.add("Send Chidi a renewal offer if the membership has expired.", "condition", "date")
def offer_if_expired():
    member = find(list_members(), name="Chidi")
    if member.expires < current_date():
        send_renewal_offer(member.id)


@goals.add("Send a renewal offer to everyone whose membership has expired.", "writes", "date")
def offer_to_all():
    for member in list_members():
        if member.expires < current_date():
            send_renewal_offer(member.id)
