import datetime
import enum
import functools
import gc
import socket
import weakref
from dataclasses import dataclass
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from foreplan import Agent, tool
from foreplan.errors import ToolError
from foreplan.planners.common.stubs import json_signature
from foreplan.tools import load_tools


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


@dataclass
class Box:
    size: Size
    kilos: float


class Address(BaseModel):
    city: str
    inner: "Address | None" = None


@tool
def ship(box: Box, to: Address, on: datetime.date | None = None, from_: str = "depot") -> Box:
    """Ship a box.

    Args:
        on: The day
            of dispatch.
    """
    assert (type(box), type(box.size), type(to)) == (Box, Size, Address)
    assert on in (None, datetime.date(2030, 1, 2))
    return box


def test_the_spec_comes_from_the_annotations_and_the_docstring():
    assert ship.spec.effect == "write"
    assert json_signature(ship.spec) == (
        'ship(box: {size: "small" | "large", kilos: float}, to: {city: str, inner: Any | None}, '
        'on: date | None = None, from_: str = "depot") -> {size: "small" | "large", kilos: float}\n'
        "  Ship a box.\n"
        "  on: The day of dispatch."
    )


async def test_values_reach_a_tool_as_its_declared_types():
    script = """
        first = ship({"size": "large", "kilos": 2}, to=home, on="2030-01-02", from="Rome")
        return ship(first, {"city": "Oslo"})
    """
    run = await Agent([ship]).execute(script, inputs={"home": Address(city="Lima")})
    assert run.output == {"size": "large", "kilos": 2.0}


async def test_an_invalid_argument_never_reaches_the_function():
    def count(n: Annotated[int, Field(gt=0)]):
        raise AssertionError

    run = await Agent([count]).execute("count(n)", inputs={"n": -1})
    assert run.steps["count"].error == "argument `n`: Input should be greater than 0, not -1"


async def test_a_tool_cannot_alter_another_steps_result():
    def mutate(items):
        items[0].clear()

    run = await Agent([mutate]).execute("a = [[1]]\nmutate(a)\nreturn a")
    assert run.output == [[1]]


async def test_odd_signatures_work():
    def odd(first, /, schema: str, _id: int = Field(3), *rest, **more):
        yield from (first, schema, _id, more)

    class Doubler:
        async def __call__(self, n: int) -> int:
            return n * 2

    tools = [odd, Doubler(), functools.partial(round, ndigits=1)]
    tools[2] = tool(name="tidy")(tools[2])
    run = await Agent(tools).execute("return [odd(1, 'a', z=2), Doubler(2), tidy(1.26)]")
    assert run.output == [[1, "a", 3, {"z": 2}], 4, 1.3]


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({1: (2,)}, {1: (2,)}),
        (b"\xff", b"\xff"),
        (range(2), [0, 1]),
        ({"a": 1}.keys(), ["a"]),
        ("\ud800", "\ud800"),
    ],
)
async def test_a_write_is_not_failed_for_what_it_returns(result, expected):
    def act() -> int:
        return result

    assert (await Agent([act]).execute("return act()")).output == expected


def test_a_tool_is_still_a_function():
    box = Box(Size.SMALL, 1)
    assert ship(box, Address(city="Oslo")) is box


def test_mistakes_in_defining_tools_are_named():
    def connect(link: socket.socket): ...

    def think(): ...

    with pytest.raises(ToolError, match="Did you mean `read`"):
        tool(effect="reed")
    with pytest.raises(ToolError, match=r"connect cannot be a tool.*socket"):
        tool(connect)
    with pytest.raises(ToolError, match="Options go by name"):
        tool("read")
    with pytest.raises(ToolError, match=r"not a SimpleNamespace.*the function that it wraps"):
        tool(SimpleNamespace(func=print))
    with pytest.raises(ToolError, match="`think` is taken"):
        Agent([think])
    with pytest.raises(ToolError, match="`ship` is taken"):
        Agent([ship, tool(name="ship")(think)])


async def test_decimals_add_up_as_numbers():
    class Line(BaseModel):
        price: Decimal

    def typed() -> list[Line]:
        return [Line(price=Decimal("10.50"))]

    def untyped():
        return {"price": Decimal(2)}

    run = await Agent([typed, untyped]).execute("return typed()[0].price + untyped().price")
    assert repr(run.output) == "Decimal('12.50')"


async def test_what_a_partial_binds_is_hidden_and_fixed():
    def fetch(page: int, key: str, **more):
        return key

    agent = Agent([functools.partial(fetch, key="s3cret")])
    assert "s3cret" not in repr(agent.tools["fetch"].spec)
    assert (await agent.execute("return fetch(1)")).output == "s3cret"
    assert "is fixed" in (await agent.execute("return fetch(1, key='other')")).reason


async def test_a_wrapped_tool_keeps_its_options():
    def logged(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs) + 1

        return wrapper

    class Counter:
        @classmethod
        @tool(effect="read")
        def triple(cls, n: int) -> int:
            return n * 3

    @logged
    @tool(effect="read", timeout=5)
    def double(n: int) -> "NotImported":  # noqa: F821
        return n * 2

    agent = Agent([double, Counter.triple])
    assert [made.spec.effect for made in agent.tools.values()] == ["read", "read"]
    assert (await agent.execute("return [double(2), triple(2)]")).output == [5, 6]


async def test_each_instance_has_its_own_tool_and_credentials_and_is_not_kept_alive():
    class Account:
        def __init__(self, owner):
            self.owner, self.api_key = owner, f"sk-made-up-{owner}-0a1b2c"

        @tool(effect="read")
        async def greet(self, word: str) -> str:
            return f"{word}, {self.owner}"

    ann, bob = Account("ann"), Account("bob")
    for account, other in (ann, bob), (bob, ann):
        assert await account.greet.invoke({"word": "Hi"}) == f"Hi, {account.owner}"
        secrets = [credential.text for credential in account.greet.credentials]
        assert (account.api_key in secrets, other.api_key in secrets) == (True, False)
    first = weakref.ref(ann)
    del ann, account, other
    gc.collect()
    assert first() is None


def test_a_file_of_plain_functions_includes_cached_ones(tmp_path):
    file = tmp_path / "tools.py"
    file.write_text("from functools import cache\n@cache\ndef a(n: int): ...\ndef b(): ...\n")
    assert [found.spec.name for found in load_tools(file)] == ["a", "b"]


async def test_a_time_out_inside_another_error_leaves_a_write_unknown():
    def pay():
        try:
            raise TimeoutError
        except TimeoutError as error:
            raise RuntimeError("the payment failed") from error

    assert (await Agent([pay]).execute("pay()")).steps["pay"].status == "unknown"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("ship(box, {'city': 'Oslo', 'iner': None})", "no field `iner`. Did you mean `inner`?"),
        ("ship(box, {'city': 'Oslo'}, on='next Monday')", "not a date such as 2030-01-31"),
        ("greet('Zoë', 'a')", "`times` of greet must be int"),
    ],
)
def test_the_checker_finds_arguments_that_a_tool_would_reject_or_drop(call, message):
    def greet(name: Annotated[str, Field(pattern=r"^\p{L}+$")], times: int): ...

    [found] = Agent([ship, greet]).check(call, inputs={"box": Box(Size.SMALL, 1)}).faults
    assert message in found.message
