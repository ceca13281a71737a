"""A charity's donations and grants: pydantic models, Decimal and dates, in numbered pages."""

from datetime import date
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel

from benchmarks.everyday.goals import ToolSet, find, logged
from foreplan import tool

Fund = Literal["general", "shelter", "education"]


class Donation(BaseModel):
    donor: str
    fund: Fund
    amount: Decimal
    received: date


class DonationPage(BaseModel):
    donations: list[Donation]
    has_more: bool


class Grant(BaseModel):
    id: str
    applicant: str
    amount: Decimal
    deadline: date


BALANCES = {"general": "9320.75", "shelter": "1265.40", "education": "2780.00"}
DONATIONS = [
    Donation(donor=donor, fund=fund, amount=amount, received=received)
    for donor, fund, amount, received in [
        ("Keiko", "shelter", "120.00", "2025-03-18"),
        ("Lars", "general", "45.50", "2025-03-27"),
        ("Maeve", "education", "300.00", "2025-04-01"),
        ("Nico", "shelter", "18.25", "2025-04-09"),
        ("Keiko", "general", "75.00", "2025-04-16"),
        ("Olga", "education", "60.10", "2025-04-29"),
        ("Pavel", "general", "520.00", "2025-05-03"),
        ("Lars", "shelter", "82.60", "2025-05-08"),
    ]
]
GRANTS = [
    Grant(id="G1", applicant="Riverside", amount="640.00", deadline="2025-05-20"),
    Grant(id="G2", applicant="Northgate", amount="1850.50", deadline="2025-06-12"),
    Grant(id="G3", applicant="Oakfield", amount="275.25", deadline="2025-07-01"),
    Grant(id="G4", applicant="Seaview", amount="990.80", deadline="2025-05-28"),
]


@tool(effect="read")
def fund_balance(fund: Fund) -> Decimal:
    """Get the money in a fund."""
    return Decimal(BALANCES[fund])


@tool(effect="read")
def list_donations(page: int = 1) -> DonationPage:
    """Get one page of donations. Pages start at 1."""
    if page < 1:
        raise ValueError("pages start at 1")
    end = page * 3
    return DonationPage(donations=DONATIONS[end - 3 : end], has_more=end < len(DONATIONS))


@tool(effect="read")
def pending_grants() -> list[Grant]:
    """List the grant applications that await a decision."""
    return GRANTS


@tool
@logged
def reallocate(from_fund: Fund, to_fund: Fund, amount: Decimal) -> str:
    """Move money from one fund to another."""
    if not 0 < amount <= fund_balance(from_fund):
        raise ValueError("the amount must be positive, and within the balance")
    return f"Moved {amount} from {from_fund} to {to_fund}."


@tool
@logged
def approve_grant(grant_id: str) -> str:
    """Approve a grant application."""
    return f"Approved for {find(GRANTS, id=grant_id).applicant}."


goals = ToolSet(fund_balance, list_donations, pending_grants, reallocate, approve_grant)


def all_donations():
    pages = [list_donations()]
    while pages[-1].has_more:
        pages.append(list_donations(len(pages) + 1))
    return [donation for page in pages for donation in page.donations]


@goals.add(
    "Which applicants are asking for more than 900?", "filter", among=[g.applicant for g in GRANTS]
)
def large_grants():
    return [grant.applicant for grant in pending_grants() if grant.amount > 900]


@goals.add("How much has Lars donated in all?", "paging", "total", "money")
def donated():
    return sum(d.amount for d in all_donations() if d.donor == "Lars")


@goals.add(
    "Who made the largest single donation?",
    "paging",
    "comparison",
    among={d.donor for d in DONATIONS},
)
def largest():
    return max(all_donations(), key=lambda d: d.amount).donor


@goals.add("How many donations did we receive in April 2025?", "paging", "date")
def donations_in_month():
    return sum((d.received.year, d.received.month) == (2025, 4) for d in all_donations())


@goals.add("How much money is in the three funds together?", "money", "total")
def all_funds():
    return sum(fund_balance(fund) for fund in ("general", "shelter", "education"))


@goals.add("What is the deadline of the smallest pending grant?", "comparison", "date")
def smallest_deadline():
    return min(pending_grants(), key=lambda grant: grant.amount).deadline


@goals.add("Move a quarter of the education fund to the shelter fund.", "write", "money")
def move_share():
    reallocate("education", "shelter", fund_balance("education") / 4)


@goals.add(
    "If the shelter fund is below 2000, move the shortfall to it from the general fund.",
    "condition",
    "write",
    "money",
)
def cover_shortfall():
    if (shortfall := 2000 - fund_balance("shelter")) > 0:
        reallocate("general", "shelter", shortfall)


@goals.add(
    "Approve Northgate's grant if the shelter fund holds enough to cover it.", "condition", "money"
)
def approve_if_covered():
    grant = find(pending_grants(), applicant="Northgate")
    if fund_balance("shelter") >= grant.amount:
        approve_grant(grant.id)


@goals.add(
    "Approve every grant with a deadline in May 2025, and tell me the total amount approved.",
    "writes",
    "date",
    "money",
)
def approve_urgent():
    urgent = [g for g in pending_grants() if (g.deadline.year, g.deadline.month) == (2025, 5)]
    for grant in urgent:
        approve_grant(grant.id)
    return sum(grant.amount for grant in urgent)
