"""A person's bank accounts: pydantic models, Decimal and dates, in numbered pages."""

from datetime import date
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel

from benchmarks.everyday.goals import ToolSet, find, logged
from foreplan import tool

Account = Literal["checking", "savings", "holiday"]


class Payment(BaseModel):
    day: date
    merchant: str
    category: Literal["groceries", "transport", "dining"]
    amount: Decimal


class PaymentPage(BaseModel):
    payments: list[Payment]
    total_pages: int


class Bill(BaseModel):
    id: str
    payee: str
    amount: Decimal
    due: date


BALANCES = {"checking": "1840.55", "savings": "6200.00", "holiday": "415.30"}
PAYMENTS = [
    Payment(day=day, merchant=merchant, category=category, amount=amount)
    for day, merchant, category, amount in [
        ("2025-08-26", "Freshmart", "groceries", "54.20"),
        ("2025-08-29", "Metro", "transport", "32.00"),
        ("2025-08-30", "Trattoria", "dining", "61.50"),
        ("2025-09-02", "Freshmart", "groceries", "47.85"),
        ("2025-09-05", "Cornershop", "groceries", "12.10"),
        ("2025-09-07", "Railways", "transport", "118.40"),
        ("2025-09-09", "Trattoria", "dining", "38.90"),
        ("2025-09-12", "Freshmart", "groceries", "66.35"),
    ]
]
BILLS = [
    Bill(id="B1", payee="Powerco", amount="84.60", due="2025-09-18"),
    Bill(id="B2", payee="Citywater", amount="31.25", due="2025-09-24"),
    Bill(id="B3", payee="Homecover", amount="212.00", due="2025-10-06"),
    Bill(id="B4", payee="Fibrenet", amount="39.99", due="2025-10-01"),
]


@tool(effect="read")
def get_balance(account: Account) -> Decimal:
    """Get an account's balance."""
    return Decimal(BALANCES[account])


@tool(effect="read")
def card_payments(page: int = 1) -> PaymentPage:
    """Get one page of card payments. Pages start at 1."""
    if page < 1:
        raise ValueError("pages start at 1")
    return PaymentPage(payments=PAYMENTS[page * 3 - 3 : page * 3], total_pages=3)


@tool(effect="read")
def unpaid_bills() -> list[Bill]:
    """List the bills that are waiting to be paid."""
    return BILLS


@tool
@logged
def transfer(source: Account, target: Account, amount: Decimal) -> str:
    """Move money between two accounts."""
    if not 0 < amount <= get_balance(source):
        raise ValueError("the amount must be positive, and within the balance")
    return f"Moved {amount} from {source} to {target}."


@tool
@logged
def pay_bill(bill_id: str) -> str:
    """Pay a bill from the checking account."""
    return f"Paid {find(BILLS, id=bill_id).payee}."


goals = ToolSet(get_balance, card_payments, unpaid_bills, transfer, pay_bill)


def all_payments():
    pages = range(1, card_payments().total_pages + 1)
    return [payment for page in pages for payment in card_payments(page).payments]


@goals.add(
    "Which payees have an unpaid bill of less than 50?", "filter", among=[b.payee for b in BILLS]
)
def small_bills():
    return [bill.payee for bill in unpaid_bills() if bill.amount < 50]


@goals.add("How much have I spent on groceries by card in all?", "paging", "total", "money")
def groceries():
    return sum(p.amount for p in all_payments() if p.category == "groceries")


@goals.add(
    "At which merchant did I make my largest card payment?",
    "paging",
    "comparison",
    among={p.merchant for p in PAYMENTS},
)
def largest():
    return max(all_payments(), key=lambda p: p.amount).merchant


@goals.add("How many card payments did I make in September 2025?", "paging", "date")
def payments_in_month():
    return sum((p.day.year, p.day.month) == (2025, 9) for p in all_payments())


@goals.add("What would be left in checking if all unpaid bills were paid?", "money", "total")
def after_bills():
    return get_balance("checking") - sum(bill.amount for bill in unpaid_bills())


@goals.add("On what date is my most expensive unpaid bill due?", "comparison", "date")
def dearest_due():
    return max(unpaid_bills(), key=lambda bill: bill.amount).due


@goals.add("Top the holiday account up to exactly 1000 from savings.", "write", "money")
def top_up():
    transfer("savings", "holiday", 1000 - get_balance("holiday"))


@goals.add(
    "If checking holds more than 1500, move the excess to savings.", "condition", "write", "money"
)
def sweep():
    if (excess := get_balance("checking") - 1500) > 0:
        transfer("checking", "savings", excess)


@goals.add("Pay the Homecover bill if it is under 200.", "condition", "money")
def pay_if_small():
    bill = find(unpaid_bills(), payee="Homecover")
    if bill.amount < 200:
        pay_bill(bill.id)


@goals.add(
    "Pay every bill that is due by 2025-09-30, and tell me the total paid.",
    "writes",
    "date",
    "money",
)
def pay_due():
    due = [bill for bill in unpaid_bills() if bill.due <= date(2025, 9, 30)]
    for bill in due:
        pay_bill(bill.id)
    return sum(bill.amount for bill in due)
