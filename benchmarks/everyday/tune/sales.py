"""A sales pipeline: plain dicts whose keys the docstrings name, in pages with a token."""

from benchmarks.everyday.goals import ToolSet, find, logged
from foreplan import tool

DEALS = [
    dict(zip(("id", "company", "stage", "value", "owner", "last_contact"), row, strict=True))
    for row in [
        (81, "Arden", "won", 12000, "Rosa", "2025-01-14"),
        (82, "Bluefin", "lead", 3500, "Samir", "2025-03-02"),
        (83, "Corvid", "proposal", 18500, "Rosa", "2025-03-19"),
        (84, "Dunmore", "lead", 2200, None, "2025-02-07"),
        (85, "Elmwood", "won", 7400, "Tess", "2025-02-25"),
        (86, "Foxglove", "proposal", 9100, "Samir", "2025-03-24"),
        (87, "Granite", "lead", 5600, None, "2025-03-11"),
        (88, "Halcyon", "won", 4300, "Rosa", "2025-03-05"),
        (89, "Ironbark", "lead", 26000, None, "2025-01-29"),
    ]
]
REPS = [
    {"name": "Rosa", "region": "north", "quota": 40000, "commission_rate": 0.05},
    {"name": "Samir", "region": "south", "quota": 55000, "commission_rate": 0.04},
    {"name": "Tess", "region": "north", "quota": 30000, "commission_rate": 0.06},
]
NAMES = [rep["name"] for rep in REPS]


@tool(effect="read")
def list_deals(page_token: str | None = None) -> dict:
    """Get one page of deals, as {"deals": [...], "next_page_token": str or None}.

    A deal has id, company, stage (lead, proposal, won or lost), value, owner (a name or None)
    and last_contact (YYYY-MM-DD).
    """
    start = int(page_token.removeprefix("p")) if page_token else 0
    following = f"p{start + 4}" if start + 4 < len(DEALS) else None
    return {"deals": DEALS[start : start + 4], "next_page_token": following}


@tool(effect="read")
def get_deal(deal_id: int) -> dict:
    """Get a deal's id, company, stage, value, owner and last_contact."""
    return find(DEALS, id=deal_id)


@tool(effect="read")
def list_reps() -> list[dict]:
    """List the sales reps, each with name, region, quota and commission_rate (a fraction)."""
    return REPS


@tool
@logged
def set_owner(deal_id: int, rep: str) -> dict:
    """Give a deal to a sales rep, by name."""
    return find(DEALS, id=deal_id) | {"owner": find(REPS, name=rep)["name"]}


@tool
@logged
def request_review(deal_id: int) -> dict:
    """Ask a manager to review a deal."""
    return {"review_requested": find(DEALS, id=deal_id)["id"]}


goals = ToolSet(list_deals, get_deal, list_reps, set_owner, request_review)


def all_deals():
    page = list_deals()
    yield from page["deals"]
    while page["next_page_token"]:
        page = list_deals(page["next_page_token"])
        yield from page["deals"]


@goals.add("Which reps work in the north region?", "filter", among=NAMES)
def in_region():
    return [rep["name"] for rep in list_reps() if rep["region"] == "north"]


@goals.add("What is the total value of all won deals?", "paging", "total")
def won():
    return sum(deal["value"] for deal in all_deals() if deal["stage"] == "won")


@goals.add("Which rep has the highest quota?", "comparison", among=NAMES)
def highest_quota():
    return max(list_reps(), key=lambda rep: rep["quota"])["name"]


@goals.add(
    "Which companies were last contacted before 2025-02-15?",
    "paging",
    "date",
    "filter",
    among=[deal["company"] for deal in DEALS],
)
def neglected():
    return [deal["company"] for deal in all_deals() if deal["last_contact"] < "2025-02-15"]


@goals.add("How much commission does the owner of deal 85 earn on it?", "money")
def commission():
    deal = get_deal(85)
    return deal["value"] * find(list_reps(), name=deal["owner"])["commission_rate"]


@goals.add("Is deal 83 worth more than deals 82 and 86 together? Answer yes or no.", "total")
def worth_more():
    return get_deal(83)["value"] > get_deal(82)["value"] + get_deal(86)["value"]


@goals.add("Give deal 84 to the rep with the lowest quota.", "write", "comparison")
def give_to_lowest():
    set_owner(84, min(list_reps(), key=lambda rep: rep["quota"])["name"])


@goals.add(
    "Request a review of deal 83 if it is a proposal worth over 15000.", "condition", "write"
)
def review_if_large():
    deal = get_deal(83)
    if deal["stage"] == "proposal" and deal["value"] > 15000:
        request_review(83)


@goals.add("Give deal 86 to Tess unless it already belongs to Samir.", "condition")
def give_unless_owned():
    if get_deal(86)["owner"] != "Samir":
        set_owner(86, "Tess")


@goals.add("Give every deal that has no owner to Samir.", "writes", "paging", "filter")
def give_all():
    for deal in all_deals():
        if deal["owner"] is None:
            set_owner(deal["id"], "Samir")
