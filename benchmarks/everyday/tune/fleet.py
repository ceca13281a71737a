"""A fleet of delivery vans: plain values, and plain dicts whose keys are not documented."""

from datetime import date

from benchmarks.everyday.goals import ToolSet, find, logged
from foreplan import tool

VANS = [
    {"name": "Atlas", "mileage": 84200, "fuel_percent": 62, "locked": True, "parked": True},
    {"name": "Breeze", "mileage": 121500, "fuel_percent": 18, "locked": False, "parked": True},
    {"name": "Comet", "mileage": 45900, "fuel_percent": 90, "locked": False, "parked": False},
    {"name": "Dingo", "mileage": 103750, "fuel_percent": 11, "locked": True, "parked": False},
    {"name": "Ember", "mileage": 67300, "fuel_percent": 47, "locked": False, "parked": True},
]
LITRES = {date(2025, 7, 14 + n): used for n, used in enumerate([88.0, 102.5, 74.25, 96.0, 110.0])}
NAMES = [van["name"] for van in VANS]


@tool(effect="read")
def list_vans() -> list[str]:
    """List the names of the vans."""
    return NAMES


@tool(effect="read")
def van_status(van: str) -> dict:
    """Get a van's mileage and fuel percent, and whether it is locked and parked."""
    return find(VANS, name=van)


@tool(effect="read")
def fuel_bought(day: date) -> float:
    """Get the litres of fuel that the fleet bought on one day."""
    if day not in LITRES:
        raise LookupError(f"no record for {day}")
    return LITRES[day]


@tool(effect="idempotent")
@logged
def set_service_mileage(van: str, mileage: int) -> str:
    """Set the mileage at which a van is next serviced."""
    return f"{find(VANS, name=van)['name']} is due at {mileage}"


@tool(effect="idempotent")
@logged
def set_lock(van: str, locked: bool) -> str:
    """Lock or unlock a van."""
    return f"{find(VANS, name=van)['name']} {'locked' if locked else 'unlocked'}"


goals = ToolSet(list_vans, van_status, fuel_bought, set_service_mileage, set_lock)


@goals.add("Which vans have less than 25 percent fuel?", "filter", among=NAMES)
def low_fuel():
    return [van for van in list_vans() if van_status(van)["fuel_percent"] < 25]


@goals.add("What is the average mileage of the vans?", "total")
def average():
    return sum(van_status(van)["mileage"] for van in list_vans()) / len(list_vans())


@goals.add("Which van has the lowest mileage?", "comparison", among=NAMES)
def newest():
    return min(list_vans(), key=lambda van: van_status(van)["mileage"])


@goals.add("How much higher is Dingo's mileage than Ember's?", "comparison")
def further():
    return van_status("Dingo")["mileage"] - van_status("Ember")["mileage"]


@goals.add("How many litres did we buy in the three days starting on 2025-07-15?", "date", "total")
def litres():
    return sum(fuel_bought(date(2025, 7, day)) for day in range(15, 18))


@goals.add(
    "Today is 2025-07-19. Fuel costs 1.65 a litre. What did we spend on it two days ago?",
    "date",
    "money",
)
def cost():
    return fuel_bought(date(2025, 7, 17)) * 1.65


@goals.add("Set Atlas's next service to 15000 above its current mileage.", "write")
def next_service():
    set_service_mileage("Atlas", van_status("Atlas")["mileage"] + 15000)


@goals.add("If Breeze's mileage is over 120000, set its service to 125000.", "condition", "write")
def service_if_worn():
    if van_status("Breeze")["mileage"] > 120000:
        set_service_mileage("Breeze", 125000)


@goals.add("Lock Comet if it is parked.", "condition")
def lock_if_parked():
    if van_status("Comet")["parked"]:
        set_lock("Comet", True)


@goals.add("Lock each parked van that is not locked yet.", "writes", "filter")
def lock_all():
    for van in list_vans():
        status = van_status(van)
        if status["parked"] and not status["locked"]:
            set_lock(van, True)
