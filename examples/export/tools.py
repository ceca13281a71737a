"""A billing API with pages and slow exports. It logs each request to requests.log."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path

from foreplan import tool

PAGE_SIZE = 3


@dataclass
class Invoice:
    id: str
    amount: Decimal
    due: date
    paid: bool


@dataclass
class Page:
    invoices: list[Invoice]
    next_cursor: int | None


@dataclass
class Status:
    state: str
    file: str | None = None


INVOICES = [
    Invoice(f"INV-{n}", Decimal("10.10") * n, date(2025, 1 + n % 3, 15), paid=n % 4 == 0)
    for n in range(1, 9)
]


@tool(effect="read")
def list_invoices(cursor: int | None = None) -> Page:
    """Get one page of invoices. Pass `next_cursor` for the next."""
    _log(f"list_invoices {cursor}")
    end = (cursor or 0) + PAGE_SIZE
    return Page(INVOICES[end - PAGE_SIZE : end], end if end < len(INVOICES) else None)


@tool
def start_export(ids: list[str]) -> str:
    """Start exporting these invoices, and return the job's id. Each export is billed."""
    _log(f"start_export {' '.join(ids)}")
    return "job-1"


@tool(effect="read")
def export_status(job: str) -> Status:
    """Tell whether an export is "running" or "done"."""
    status = Status("done", f"{job}.csv") if Path(f"{job}.csv").exists() else Status("running")
    _log(f"export_status {status.state}")
    return status


def _log(request: str) -> None:
    with Path("requests.log").open("a", encoding="utf-8") as log:
        print(request, file=log)
