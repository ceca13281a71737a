"""A lending library: dataclasses and dates."""

from dataclasses import dataclass
from datetime import date, timedelta

from benchmarks.everyday.goals import ToolSet, find, logged
from foreplan import tool


@dataclass
class Book:
    id: int
    title: str
    author: str
    pages: int
    copies_available: int


@dataclass
class Loan:
    id: int
    title: str
    member: str
    due: date


BOOKS = [
    Book(11, "Salt Roads", "Mira Holt", 312, 2),
    Book(12, "The Glass Orchard", "Mira Holt", 448, 0),
    Book(13, "Night Ferry", "Owen Pike", 205, 1),
    Book(14, "Winter Bees", "Sana Idris", 530, 0),
    Book(15, "Paper Harbour", "Mira Holt", 176, 3),
    Book(16, "Low Tide", "Owen Pike", 389, 4),
]
LOANS = [
    Loan(501, "The Glass Orchard", "Tomas", date(2025, 3, 3)),
    Loan(502, "Night Ferry", "Tomas", date(2025, 3, 21)),
    Loan(503, "Winter Bees", "Leila", date(2025, 3, 8)),
    Loan(504, "Salt Roads", "Greta", date(2025, 3, 28)),
    Loan(505, "Low Tide", "Leila", date(2025, 3, 1)),
    Loan(506, "Paper Harbour", "Greta", date(2025, 3, 17)),
]
TITLES = [book.title for book in BOOKS]


@tool(effect="read")
def list_books() -> list[Book]:
    """List every book in the catalogue."""
    return BOOKS


@tool(effect="read")
def list_loans(member: str | None = None) -> list[Loan]:
    """List the current loans, of one member or of all."""
    return [loan for loan in LOANS if member is None or loan.member.lower() == member.lower()]


@tool(effect="read")
def today() -> date:
    """Get today's date."""
    return date(2025, 3, 12)


@tool
@logged
def reserve_book(book_id: int, member: str) -> str:
    """Reserve a book for a member."""
    return f"Reserved {find(BOOKS, id=book_id).title} for {member}."


@tool
@logged
def renew_loan(loan_id: int, new_due: date) -> str:
    """Move a loan's due date."""
    find(LOANS, id=loan_id)
    return f"Now due on {new_due}."


@tool
@logged
def send_reminder(loan_id: int) -> str:
    """Remind the borrower to return a loan."""
    return f"Reminded {find(LOANS, id=loan_id).member}."


goals = ToolSet(list_books, list_loans, today, reserve_book, renew_loan, send_reminder)


@goals.add("Which titles by Mira Holt have a copy available?", "filter", among=TITLES)
def available_by_author():
    return [b.title for b in list_books() if b.author == "Mira Holt" and b.copies_available]


@goals.add("How many pages do Owen Pike's books have altogether?", "filter", "total")
def pages_by_author():
    return sum(b.pages for b in list_books() if b.author == "Owen Pike")


@goals.add("What is the title of the longest book in the catalogue?", "comparison", among=TITLES)
def longest():
    return max(list_books(), key=lambda b: b.pages).title


@goals.add("How many loans are overdue today?", "filter", "date")
def overdue():
    return sum(loan.due < today() for loan in list_loans())


@goals.add("On what date is the earliest of Greta's loans due?", "date", "comparison")
def next_due():
    return min(loan.due for loan in list_loans("Greta"))


@goals.add(
    "The fine is 0.25 euros for each day that a loan is overdue. What does Leila owe today?",
    "date",
    "money",
    "total",
)
def fine():
    return sum(max((today() - loan.due).days, 0) * 0.25 for loan in list_loans("Leila"))


@goals.add("Extend Tomas's loan of Night Ferry by 14 days from its due date.", "write", "date")
def extend():
    loan = find(list_loans("Tomas"), title="Night Ferry")
    renew_loan(loan.id, loan.due + timedelta(days=14))


@goals.add("If a copy of Low Tide is available, reserve it for Greta.", "condition", "write")
def reserve_if_available():
    book = find(list_books(), title="Low Tide")
    if book.copies_available:
        reserve_book(book.id, "Greta")


@goals.add("If Greta has any overdue loans, send a reminder for each.", "condition", "date")
def remind_one_member():
    for loan in list_loans("Greta"):
        if loan.due < today():
            send_reminder(loan.id)


@goals.add("Send a reminder for every loan that was due before 2025-03-05.", "writes", "date")
def remind_all():
    for loan in list_loans():
        if loan.due < date(2025, 3, 5):
            send_reminder(loan.id)
