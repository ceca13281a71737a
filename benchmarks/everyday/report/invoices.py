"""A firm's unpaid and paid invoices: pydantic models, Decimal and dates."""

from datetime import date
from decimal import Decimal

from pydantic import BaseModel

from benchmarks.everyday.goals import ToolSet, find, logged
from foreplan import tool


class Invoice(BaseModel):
    number: str
    client: str
    amount: Decimal
    due: date
    paid: bool


class Client(BaseModel):
    name: str
    country: str
    credit_limit: Decimal


INVOICES = [
    Invoice(number=number, client=client, amount=amount, due=due, paid=paid)
    for number, client, amount, due, paid in [
        ("INV-101", "Norvik", "1250.40", "2025-04-10", True),
        ("INV-102", "Bellamy", "310.15", "2025-04-22", False),
        ("INV-103", "Norvik", "780.10", "2025-05-02", False),
        ("INV-104", "Castell", "2400.00", "2025-05-15", False),
        ("INV-105", "Bellamy", "95.70", "2025-05-20", True),
        ("INV-106", "Norvik", "432.20", "2025-06-05", False),
        ("INV-107", "Castell", "118.80", "2025-06-18", True),
    ]
]
CLIENTS = [
    Client(name="Norvik", country="Norway", credit_limit="1000.00"),
    Client(name="Bellamy", country="France", credit_limit="1500.00"),
    Client(name="Castell", country="Spain", credit_limit="5000.00"),
]


@tool(effect="read")
def list_invoices(client: str | None = None) -> list[Invoice]:
    """List invoices, paid or not. Amounts are in euros.

    Args:
        client: A client's name. Leave it out for all clients.
    """
    name = client and find(CLIENTS, name=client).name
    return [invoice for invoice in INVOICES if name in (None, invoice.client)]


@tool(effect="read")
def get_client(name: str) -> Client:
    """Look up a client by name."""
    return find(CLIENTS, name=name)


@tool
@logged
def mark_paid(number: str) -> None:
    """Mark an invoice as paid."""
    find(INVOICES, number=number)


@tool
@logged
def issue_credit_note(number: str, amount: Decimal) -> str:
    """Credit an amount against an invoice, and return the credit note's number."""
    return find(INVOICES, number=number).number.replace("INV", "CN")


@tool
@logged
def put_on_hold(client: str) -> None:
    """Stop taking orders from a client."""
    find(CLIENTS, name=client)


goals = ToolSet(list_invoices, get_client, mark_paid, issue_credit_note, put_on_hold)


def owed(client):
    return sum(i.amount for i in list_invoices(client) if not i.paid)


@goals.add(
    "List the numbers of the unpaid invoices over 500 euros.",
    "filter",
    among=[i.number for i in INVOICES],
)
def large_unpaid():
    return [i.number for i in list_invoices() if not i.paid and i.amount > 500]


@goals.add("How much does Norvik still owe us?", "total", "money")
def outstanding():
    return owed("Norvik")


@goals.add(
    "Which client has been invoiced the most in total, paid or not?",
    "comparison",
    "total",
    among=[c.name for c in CLIENTS],
)
def best_client():
    names = {i.client for i in list_invoices()}
    return max(names, key=lambda name: sum(i.amount for i in list_invoices(name)))


@goals.add("What is the total of all invoices due in May 2025, paid or not?", "date", "money")
def due_in_month():
    return sum(i.amount for i in list_invoices() if (i.due.year, i.due.month) == (2025, 5))


@goals.add("Today is 2025-05-12. How many days overdue is invoice INV-102?", "date")
def days_late():
    return (date(2025, 5, 12) - find(list_invoices(), number="INV-102").due).days


@goals.add("How much higher is Castell's credit limit than Bellamy's?", "comparison", "money")
def limit_gap():
    return get_client("Castell").credit_limit - get_client("Bellamy").credit_limit


@goals.add("Issue a credit note for 10% of invoice INV-106.", "write", "money")
def credit():
    issue_credit_note("INV-106", find(list_invoices(), number="INV-106").amount / 10)


@goals.add(
    "Put Norvik on hold if its unpaid invoices add up to more than its credit limit.",
    "condition",
    "write",
    "total",
)
def hold_over_limit():
    if owed("Norvik") > get_client("Norvik").credit_limit:
        put_on_hold("Norvik")


@goals.add("Put Bellamy on hold if it has more than one unpaid invoice.", "condition")
def hold_if_several():
    if sum(not i.paid for i in list_invoices("Bellamy")) > 1:
        put_on_hold("Bellamy")


@goals.add("Norvik has settled up. Mark each of its unpaid invoices as paid.", "writes", "filter")
def settle():
    for invoice in list_invoices("Norvik"):
        if not invoice.paid:
            mark_paid(invoice.number)
