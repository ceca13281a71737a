"""A support desk: plain dicts whose keys the docstrings name, in pages with a cursor."""

from benchmarks.everyday.goals import ToolSet, find, logged
from foreplan import tool

TICKETS = [
    dict(zip(("id", "subject", "status", "priority", "assignee", "opened"), row, strict=True))
    for row in [
        (41, "Cannot log in", "open", "high", "Priya", "2025-02-03"),
        (42, "Wrong VAT rate", "solved", "normal", "Marco", "2025-02-04"),
        (43, "Export is slow", "open", "low", None, "2025-02-06"),
        (44, "Card declined", "open", "high", "Marco", "2025-02-10"),
        (45, "Typo on homepage", "solved", "low", "Priya", "2025-02-11"),
        (46, "Missing receipt", "open", "normal", "Priya", "2025-02-13"),
        (47, "App crashes", "open", "high", None, "2025-02-17"),
        (48, "Change of address", "solved", "normal", "Jonas", "2025-02-18"),
        (49, "Duplicate charge", "open", "normal", "Priya", "2025-02-20"),
        (50, "Broken link", "open", "low", "Jonas", "2025-02-21"),
    ]
]
AGENTS = [
    {"name": "Priya", "on_duty": True, "hourly_rate": 32.5, "hours_this_week": 18},
    {"name": "Marco", "on_duty": False, "hourly_rate": 28.0, "hours_this_week": 31},
    {"name": "Jonas", "on_duty": True, "hourly_rate": 24.5, "hours_this_week": 12},
]
NAMES = [agent["name"] for agent in AGENTS]


@tool(effect="read")
def list_tickets(cursor: str | None = None) -> dict:
    """Get one page of tickets, as {"tickets": [...], "next_cursor": str or None}.

    A ticket has id, subject, status (open or solved), priority (low, normal or high), assignee
    (a name or None) and opened (YYYY-MM-DD).
    """
    start = int(cursor.removeprefix("c")) if cursor else 0
    following = f"c{start + 4}" if start + 4 < len(TICKETS) else None
    return {"tickets": TICKETS[start : start + 4], "next_cursor": following}


@tool(effect="read")
def get_ticket(ticket_id: int) -> dict:
    """Get a ticket's id, subject, status, priority, assignee and opened date."""
    return find(TICKETS, id=ticket_id)


@tool(effect="read")
def list_agents() -> list[dict]:
    """List the support agents, each with name, on_duty, hourly_rate and hours_this_week."""
    return AGENTS


@tool
@logged
def assign_ticket(ticket_id: int, agent: str) -> dict:
    """Assign a ticket to an agent, by name."""
    return find(TICKETS, id=ticket_id) | {"assignee": find(AGENTS, name=agent)["name"]}


@tool
@logged
def escalate_ticket(ticket_id: int) -> dict:
    """Escalate a ticket to second-line support."""
    return {"escalated": find(TICKETS, id=ticket_id)["id"]}


goals = ToolSet(list_tickets, get_ticket, list_agents, assign_ticket, escalate_ticket)


def all_tickets():
    page = list_tickets()
    yield from page["tickets"]
    while page["next_cursor"]:
        page = list_tickets(page["next_cursor"])
        yield from page["tickets"]


@goals.add("Which agents are on duty?", "filter", among=NAMES)
def on_duty():
    return [a["name"] for a in list_agents() if a["on_duty"]]


@goals.add("How many tickets are open in total?", "paging", "total")
def open_tickets():
    return sum(t["status"] == "open" for t in all_tickets())


@goals.add("Which agent has worked the most hours this week?", "comparison", among=NAMES)
def busiest():
    return max(list_agents(), key=lambda a: a["hours_this_week"])["name"]


@goals.add(
    "What are the subjects of all tickets opened after 2025-02-17?",
    "paging",
    "date",
    "filter",
    among=[t["subject"] for t in TICKETS],
)
def recent():
    return [t["subject"] for t in all_tickets() if t["opened"] > "2025-02-17"]


@goals.add("What do the agents' hours this week cost altogether?", "money", "total")
def wages():
    return sum(a["hourly_rate"] * a["hours_this_week"] for a in list_agents())


@goals.add("Is the assignee of ticket 44 on duty? Answer yes or no.", "filter")
def assignee_on_duty():
    return find(list_agents(), name=get_ticket(44)["assignee"])["on_duty"]


@goals.add(
    "Assign ticket 43 to the agent who has worked the fewest hours this week.",
    "write",
    "comparison",
)
def assign_to_least_busy():
    assign_ticket(43, min(list_agents(), key=lambda a: a["hours_this_week"])["name"])


@goals.add("Escalate ticket 41 if it is still open and has high priority.", "condition", "write")
def escalate_if_urgent():
    ticket = get_ticket(41)
    if ticket["status"] == "open" and ticket["priority"] == "high":
        escalate_ticket(41)


@goals.add("If ticket 46 has no assignee, assign it to Jonas.", "condition")
def assign_if_free():
    if get_ticket(46)["assignee"] is None:
        assign_ticket(46, "Jonas")


@goals.add("Escalate every open ticket that has high priority.", "writes", "paging", "filter")
def escalate_all():
    for ticket in all_tickets():
        if ticket["status"] == "open" and ticket["priority"] == "high":
            escalate_ticket(ticket["id"])
