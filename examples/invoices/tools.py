"""Sample invoices, and a bank that is the file payments.txt in the working folder."""

import os
from pathlib import Path

from pydantic import BaseModel

from foreplan import tool


class Invoice(BaseModel):
    id: str
    supplier: str
    amount: int


@tool(effect="read")
def list_invoices() -> list[Invoice]:
    """List all invoices."""
    return [
        Invoice(id="A1", supplier="Acme", amount=120),
        Invoice(id="A2", supplier="Acme", amount=80),
        Invoice(id="A3", supplier="Acme", amount=950),
        Invoice(id="B1", supplier="Birch", amount=40),
        Invoice(id="B2", supplier="Birch", amount=65),
        Invoice(id="B3", supplier="Birch", amount=30),
        Invoice(id="C1", supplier="Cedar", amount=15),
        Invoice(id="C2", supplier="Cedar", amount=25),
    ]


@tool(effect="write", approve=True)
def pay(invoice_id: str, amount: int) -> str:
    """Pay an invoice."""
    with Path("payments.txt").open("a") as bank:
        print(invoice_id, amount, file=bank)
    if invoice_id == os.environ.get("KILL_AT"):  # simulates a crash, with `kill -9`
        os.kill(os.getpid(), 9)
    return f"paid {invoice_id}"
