"""The shop's database, and the assistant's three tools.

The tools enforce the shop's rules, whatever plan the model writes. They learn who is asking from
the run's context, which no model sees.
"""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from typing import Any, Literal

from pydantic import BaseModel

from foreplan import current_step, tool

APPROVAL_THRESHOLD = 100

SCHEMA = """
    CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, customer, item, price, status);
    CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id, amount);
    CREATE TABLE IF NOT EXISTS returns (key TEXT PRIMARY KEY, order_id, run_id);
    INSERT OR IGNORE INTO orders VALUES
        ('A1', 'customer-1', 'kettle', '39.90', 'not shipped'),
        ('A2', 'customer-1', 'boots', '85.00', 'delivered'),
        ('A3', 'customer-1', 'desk', '420.00', 'not shipped'),
        ('B1', 'customer-2', 'lamp', '24.50', 'not shipped');
"""


class Order(BaseModel):
    id: str
    item: str
    price: Decimal
    status: Literal["not shipped", "delivered", "returning", "returned", "refunded"]


@contextmanager
def database() -> Iterator[sqlite3.Connection]:
    """Open shop.db in the working folder, for one transaction."""
    with closing(sqlite3.connect("shop.db")) as shop, shop:
        shop.row_factory = sqlite3.Row
        yield shop


@tool(effect="read")
def list_orders() -> list[Order]:
    """List the customer's orders."""
    with database() as shop:
        query = "SELECT * FROM orders WHERE customer = ? ORDER BY id"
        return [Order(**row) for row in shop.execute(query, [current_step().context["customer"]])]


def needs_staff(args: dict[str, Any]) -> bool:
    return any(o.id == args["order_id"] and o.price > APPROVAL_THRESHOLD for o in list_orders())


@tool(effect="idempotent", approve=needs_staff)
def refund(order_id: str) -> str:
    """Cancel an order and pay its price back. Returns a message for the customer."""
    with database() as shop:
        order = _own_order(order_id)
        if _is_first_attempt(shop, "refunds", order.id, str(order.price)):
            _set_status(shop, order, "refunded", allowed=("not shipped", "returned"))
    time.sleep(float(os.environ.get("BANK_SECONDS", 0)))  # paid, but not yet confirmed
    return f"We have refunded ${order.price} for the {order.item}."


@tool(effect="idempotent")
def start_return(order_id: str) -> None:
    """Send the customer a label, with which to return a delivered order."""
    with database() as shop:
        order = _own_order(order_id)
        if _is_first_attempt(shop, "returns", order.id, current_step().run_id):
            _set_status(shop, order, "returning", allowed=("delivered",))


def receive_parcel(order_id: str) -> str | None:
    """Note that a return has arrived, and give the id of the run that started it, if any did."""
    with database() as shop:
        arrived = "UPDATE orders SET status = 'returned' WHERE id = ? AND status = 'returning'"
        shop.execute(arrived, [order_id])
        row = shop.execute("SELECT run_id FROM returns WHERE order_id = ?", [order_id]).fetchone()
    return row and row["run_id"]


def _own_order(order_id: str) -> Order:
    for order in list_orders():
        if order.id == order_id:
            return order
    raise LookupError(f"the customer has no order {order_id}")


def _is_first_attempt(shop: sqlite3.Connection, table: str, *values: str) -> bool:
    """Record a call under its idempotency key, which a retry after a crash has too."""
    row = current_step().idempotency_key, *values
    return bool(shop.execute(f"INSERT OR IGNORE INTO {table} VALUES (?, ?, ?)", row).rowcount)


def _set_status(shop: sqlite3.Connection, order: Order, new: str, allowed: tuple[str, ...]) -> None:
    [status] = shop.execute("SELECT status FROM orders WHERE id = ?", [order.id]).fetchone()
    if status not in allowed:  # which rolls the transaction back
        raise ValueError(f"order {order.id} is {status}, and must be {' or '.join(allowed)}")
    shop.execute("UPDATE orders SET status = ? WHERE id = ?", [new, order.id])
