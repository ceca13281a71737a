"""Tools over a folder of travel expenses, kept as CSV files. The figures are samples."""

import csv
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from foreplan import tool

DATA = Path(__file__).parent / "data"

Category = Literal["hotel", "meals", "transport"]


class Money(BaseModel):
    amount: float
    currency: str


def rows(name: str) -> list[dict[str, str]]:
    with (DATA / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def find_trip(city: str) -> dict[str, str]:
    trips = {trip["city"].lower(): trip for trip in rows("trips.csv")}
    if city.lower() not in trips:
        raise ValueError(f"there was no trip to {city}, only to {', '.join(trips)}")
    return trips[city.lower()]


@tool(effect="read")
def trip_cost(city: str, category: Category | None = None) -> Money:
    """Get the whole cost of the trip to a city. Every city has a different currency."""
    trip = find_trip(city)
    receipts = rows(f"expenses/{trip['city'].lower()}.csv")
    amounts = [float(row["amount"]) for row in receipts if category in (None, row["category"])]
    return Money(amount=round(sum(amounts), 2), currency=trip["currency"])


@tool(effect="read")
def convert(money: Money, to: Literal["EUR", "USD", "GBP"]) -> float:
    """Convert what trip_cost returns into a common currency."""
    per_euro = {row["currency"]: float(row["per_euro"]) for row in rows("rates.csv")}
    return round(money.amount / per_euro[money.currency] * per_euro[to], 2)


@tool(effect="read")
def trip_nights(city: str) -> int:
    """Count the nights of the trip to a city."""
    return int(find_trip(city)["nights"])
