"""A smart home: plain values, and plain dicts whose keys are not documented."""

from datetime import date

from benchmarks.everyday.goals import ToolSet, find, logged
from foreplan import tool

ROOMS = [
    {"name": "kitchen", "temperature": 21.5, "humidity": 58, "lights_on": True, "occupied": True},
    {"name": "bedroom", "temperature": 17.0, "humidity": 47, "lights_on": True, "occupied": False},
    {"name": "office", "temperature": 23.5, "humidity": 41, "lights_on": False, "occupied": False},
    {"name": "bathroom", "temperature": 20.0, "humidity": 74, "lights_on": True, "occupied": False},
    {"name": "hall", "temperature": 16.5, "humidity": 50, "lights_on": False, "occupied": True},
]
KILOWATT_HOURS = {
    date(2025, 1, 6 + n): used for n, used in enumerate([12.5, 9.0, 14.25, 11.0, 16.5])
}
NAMES = [room["name"] for room in ROOMS]


@tool(effect="read")
def list_rooms() -> list[str]:
    """List the names of the rooms."""
    return NAMES


@tool(effect="read")
def room_status(room: str) -> dict:
    """Get a room's temperature and humidity, whether its lights are on and if it is occupied."""
    return find(ROOMS, name=room)


@tool(effect="read")
def energy_used(day: date) -> float:
    """Get the electricity used on one day, in kWh."""
    if day not in KILOWATT_HOURS:
        raise LookupError(f"no reading for {day}")
    return KILOWATT_HOURS[day]


@tool(effect="idempotent")
@logged
def set_thermostat(room: str, degrees: float) -> str:
    """Set a room's target temperature."""
    return f"{find(ROOMS, name=room)['name']} set to {degrees}"


@tool(effect="idempotent")
@logged
def switch_lights(room: str, on: bool) -> str:
    """Turn a room's lights on or off."""
    return f"{find(ROOMS, name=room)['name']} lights {'on' if on else 'off'}"


goals = ToolSet(list_rooms, room_status, energy_used, set_thermostat, switch_lights)


@goals.add("Which rooms are colder than 18 degrees?", "filter", among=NAMES)
def cold_rooms():
    return [room for room in list_rooms() if room_status(room)["temperature"] < 18]


@goals.add("What is the average temperature across all rooms?", "total")
def average():
    return sum(room_status(room)["temperature"] for room in list_rooms()) / len(list_rooms())


@goals.add("Which room has the highest humidity?", "comparison", among=NAMES)
def dampest():
    return max(list_rooms(), key=lambda room: room_status(room)["humidity"])


@goals.add("How many degrees warmer is the office than the bedroom?", "comparison")
def warmer():
    return room_status("office")["temperature"] - room_status("bedroom")["temperature"]


@goals.add("How many kWh did we use from 2025-01-06 to 2025-01-09 inclusive?", "date", "total")
def energy():
    return sum(energy_used(date(2025, 1, day)) for day in range(6, 10))


@goals.add(
    "Today is 2025-01-11. At 0.32 euros per kWh, what did yesterday's electricity cost?",
    "date",
    "money",
)
def cost():
    return energy_used(date(2025, 1, 10)) * 0.32


@goals.add("Set the hall's thermostat to the kitchen's current temperature.", "write")
def match_temperature():
    set_thermostat("hall", room_status("kitchen")["temperature"])


@goals.add("If the bedroom is below 19 degrees, set its thermostat to 21.", "condition", "write")
def heat_if_cold():
    if room_status("bedroom")["temperature"] < 19:
        set_thermostat("bedroom", 21)


@goals.add("Turn off the kitchen lights if the kitchen is not occupied.", "condition")
def off_if_empty():
    if not room_status("kitchen")["occupied"]:
        switch_lights("kitchen", False)


@goals.add("Turn the lights off in each unoccupied room where they are on.", "writes", "filter")
def all_off():
    for room in list_rooms():
        status = room_status(room)
        if status["lights_on"] and not status["occupied"]:
            switch_lights(room, False)
