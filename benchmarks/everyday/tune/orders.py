"""A web shop's orders: pydantic models, Decimal and dates."""

from datetime import date
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel

from benchmarks.everyday.goals import ToolSet, find, logged
from foreplan import tool


class Order(BaseModel):
    id: str
    customer: str
    placed: date
    status: Literal["pending", "shipped", "delivered"]
    total: Decimal


class Line(BaseModel):
    item: str
    quantity: int
    unit_price: Decimal


LINES = {
    "A-201": [("Teapot", 1, "34.90"), ("Mug", 4, "8.15")],
    "A-202": [("Kettle", 1, "59.00")],
    "A-203": [("Tray", 2, "12.40"), ("Mug", 2, "8.15"), ("Grinder", 1, "71.30")],
    "A-204": [("Napkin", 6, "2.35")],
    "A-205": [("Grinder", 2, "71.30")],
    "A-206": [("Teapot", 1, "34.90"), ("Tray", 1, "12.40")],
    "A-207": [("Mug", 3, "8.15")],
}
ORDERS = [
    Order(
        id=number,
        customer=customer,
        placed=placed,
        status=status,
        total=sum(quantity * Decimal(price) for _, quantity, price in LINES[number]),
    )
    for number, customer, placed, status in [
        ("A-201", "Hana", "2024-10-21", "delivered"),
        ("A-202", "Ivo", "2024-10-30", "delivered"),
        ("A-203", "Hana", "2024-11-04", "shipped"),
        ("A-204", "Jude", "2024-11-12", "pending"),
        ("A-205", "Ivo", "2024-11-25", "pending"),
        ("A-206", "Hana", "2024-12-02", "pending"),
        ("A-207", "Jude", "2024-12-03", "pending"),
    ]
]


@tool(effect="read")
def find_orders(customer: str | None = None) -> list[Order]:
    """Find orders. Totals are in dollars.

    Args:
        customer: A customer's name. Leave it out for all customers.
    """
    return [o for o in ORDERS if customer is None or o.customer.lower() == customer.lower()]


@tool(effect="read")
def get_order(order_id: str) -> Order:
    """Get an order by its id."""
    return find(ORDERS, id=order_id)


@tool(effect="read")
def order_lines(order_id: str) -> list[Line]:
    """List the items in an order."""
    lines = LINES[find(ORDERS, id=order_id).id]
    return [Line(item=item, quantity=count, unit_price=price) for item, count, price in lines]


@tool
@logged
def refund(order_id: str, amount: Decimal) -> str:
    """Refund all or part of an order."""
    if not 0 < amount <= get_order(order_id).total:
        raise ValueError("the amount must be positive, and within the order's total")
    return f"Refunded {amount}."


@tool
@logged
def cancel_order(order_id: str) -> None:
    """Cancel an order."""
    find(ORDERS, id=order_id)


goals = ToolSet(find_orders, get_order, order_lines, refund, cancel_order)


@goals.add("List the ids of the pending orders over 40 dollars.", "filter", among=LINES)
def large_pending():
    return [o.id for o in find_orders() if o.status == "pending" and o.total > 40]


@goals.add("What do Hana's orders come to altogether?", "total", "money")
def spent():
    return sum(o.total for o in find_orders("Hana"))


@goals.add(
    "Which customer has placed the most orders?",
    "comparison",
    "total",
    among={o.customer for o in ORDERS},
)
def most_orders():
    return max({o.customer for o in find_orders()}, key=lambda name: len(find_orders(name)))


@goals.add("What is the total value of the orders placed in November 2024?", "date", "money")
def month_total():
    return sum(o.total for o in find_orders() if (o.placed.year, o.placed.month) == (2024, 11))


@goals.add("How many days after order A-202 was order A-205 placed?", "date")
def days_between():
    return (get_order("A-205").placed - get_order("A-202").placed).days


@goals.add("How much more did order A-203 cost than order A-201?", "comparison", "money")
def difference():
    return get_order("A-203").total - get_order("A-201").total


@goals.add(
    "Every Mug in order A-201 arrived broken. Refund their cost in one refund.", "write", "money"
)
def refund_item():
    line = find(order_lines("A-201"), item="Mug")
    refund("A-201", line.quantity * line.unit_price)


@goals.add("If order A-202 has been delivered, refund half of it.", "condition", "write", "money")
def refund_half():
    order = get_order("A-202")
    if order.status == "delivered":
        refund(order.id, order.total / 2)


@goals.add("Cancel order A-203 if it is still pending.", "condition")
def cancel_if_pending():
    if get_order("A-203").status == "pending":
        cancel_order("A-203")


@goals.add("Cancel all pending orders placed before 2024-12-01.", "writes", "filter", "date")
def cancel_old():
    for order in find_orders():
        if order.status == "pending" and order.placed < date(2024, 12, 1):
            cancel_order(order.id)
