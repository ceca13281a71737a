"""A hardware warehouse: TypedDicts and floats."""

from typing import TypedDict

from benchmarks.everyday.goals import ToolSet, find, logged
from foreplan import tool


class Product(TypedDict):
    sku: str
    name: str
    category: str
    price: float
    stock: int
    reorder_level: int


class Quote(TypedDict):
    supplier: str
    unit_cost: float
    delivery_days: int


PRODUCTS = [
    Product(sku="T-10", name="Hammer", category="tools", price=14.5, stock=32, reorder_level=10),
    Product(sku="T-11", name="Drill", category="tools", price=89.0, stock=3, reorder_level=5),
    Product(sku="T-12", name="Chisel", category="tools", price=9.25, stock=18, reorder_level=8),
    Product(sku="P-20", name="Primer", category="paint", price=22.0, stock=6, reorder_level=15),
    Product(sku="P-21", name="Varnish", category="paint", price=17.5, stock=41, reorder_level=12),
    Product(sku="G-30", name="Hose", category="garden", price=26.0, stock=0, reorder_level=4),
]
SUPPLIERS = [("Brandt", 0.6, 7), ("Okafor", 0.52, 12), ("Lindqvist", 0.7, 2)]
NAMES = [product["name"] for product in PRODUCTS]


@tool(effect="read")
def list_products() -> list[Product]:
    """List all products with their stock."""
    return PRODUCTS


@tool(effect="read")
def get_product(sku: str) -> Product:
    """Get one product by its SKU."""
    return find(PRODUCTS, sku=sku)


@tool(effect="read")
def get_quotes(sku: str) -> list[Quote]:
    """Get each supplier's offer for a product."""
    price = find(PRODUCTS, sku=sku)["price"]
    return [
        Quote(supplier=name, unit_cost=round(price * share, 2), delivery_days=days)
        for name, share, days in SUPPLIERS
    ]


@tool
@logged
def order_stock(sku: str, quantity: int) -> str:
    """Order more units of a product."""
    return f"Ordered {quantity} of {find(PRODUCTS, sku=sku)['name']}."


@tool(effect="idempotent")
@logged
def set_price(sku: str, price: float) -> None:
    """Set a product's selling price."""
    find(PRODUCTS, sku=sku)


goals = ToolSet(list_products, get_product, get_quotes, order_stock, set_price)


@goals.add("Name the products whose stock is below their reorder level.", "filter", among=NAMES)
def low_stock():
    return [p["name"] for p in list_products() if p["stock"] < p["reorder_level"]]


@goals.add("How many units do we have in stock in the paint category?", "total", "filter")
def units():
    return sum(p["stock"] for p in list_products() if p["category"] == "paint")


@goals.add(
    "Which supplier delivers T-11 the fastest?", "comparison", among=[s[0] for s in SUPPLIERS]
)
def fastest():
    return min(get_quotes("T-11"), key=lambda q: q["delivery_days"])["supplier"]


@goals.add("What is our whole stock worth at selling prices?", "money", "total")
def stock_value():
    return sum(p["price"] * p["stock"] for p in list_products())


@goals.add("What would 40 units of P-20 cost from the cheapest supplier?", "money", "comparison")
def cheapest_order():
    return 40 * min(q["unit_cost"] for q in get_quotes("P-20"))


@goals.add("Raise the price of the Chisel by 1.50.", "write", "money")
def raise_price():
    product = find(list_products(), name="Chisel")
    set_price(product["sku"], product["price"] + 1.5)


@goals.add("If we have fewer than 5 of T-11, order enough to reach 20.", "condition", "write")
def top_up():
    if (stock := get_product("T-11")["stock"]) < 5:
        order_stock("T-11", 20 - stock)


@goals.add("Order 25 more of T-10, but only if it is below its reorder level.", "condition")
def order_if_low():
    product = get_product("T-10")
    if product["stock"] < product["reorder_level"]:
        order_stock("T-10", 25)


@goals.add("Take 20% off the price of everything in the paint category.", "writes", "money")
def sale():
    for product in list_products():
        if product["category"] == "paint":
            set_price(product["sku"], product["price"] * 0.8)


@goals.add(
    "Order 10 units of each product with fewer than 7 in stock, and tell me how many products "
    "that was.",
    "writes",
    "filter",
)
def restock():
    return len([order_stock(p["sku"], 10) for p in list_products() if p["stock"] < 7])
