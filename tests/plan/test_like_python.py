"""Corners of the script in which it must do what Python does, or refuse."""

import pytest

from foreplan import Agent, Plan, PlanError, tool


@tool(effect="read")
async def num(n: int) -> int:
    return 12 // n


async def output_of(script, **inputs):
    run = await Agent([num], store=":memory:").execute(script, inputs=inputs)
    assert run.status == "completed", run.reason
    return run.output


@pytest.mark.parametrize(
    "script",
    [
        "if n > 5:\n    n = 5\nreturn n",
        "if xs == []:\n    n = 5\nreturn n",
        "try:\n    n = num(n - 3)\nexcept Exception:\n    pass\nreturn n",
        "assert xs, xs[9]\nreturn 1",
        "ys = []\nfor x in xs:\n    try:\n        y = num(x)\n    except Exception:\n"
        "        continue\n    ys.append(y)\nreturn ys",
        "s = 0\nfor x in xs:\n    s = s + x + n\nreturn s",
        "k = len(xs)\nxs.append(k)\nreturn xs",
        "return '=' * (n + 1)",
        "return 'abc'.startswith(('x', 'a'))",
        "x = num(n)\n" + "if x < 20:\n    x = x + 1\n" * 30 + "return x",
    ],
)
async def test_a_script_gives_what_python_gives(script):
    names = {"num": lambda n: 12 // n}
    exec("def main(n, xs):\n    " + script.replace("\n", "\n    "), names)
    assert await output_of(script, n=3, xs=[2, 0, 4]) == names["main"](3, [2, 0, 4])


@pytest.mark.parametrize(
    ("script", "fault"),
    [
        ("ys = [1]\nys[0] = 9\nreturn ys", "an item of a list cannot be set"),
        ("rows = [{}]\nfor r in rows:\n    r['b'] = 1\nreturn rows", "cannot change the items"),
        ("r = {'a': []}\nr['a'].append(1)", "cannot be changed in place"),
        ("for x in [1, 2]:\n    n = num(n)", "from one round of the loop to the next"),
        ("return 'Order ' + n", "cannot work on str and int"),
    ],
)
async def test_what_would_differ_from_python_is_refused(script, fault):
    with pytest.raises(PlanError, match=fault):
        await output_of(script, n=3)


async def test_repr_quotes_text():
    assert await output_of("return f'{a!r} {b!r}'", a="x", b=1) == '"x" 1'


async def test_an_input_with_a_dash_survives_becoming_a_script():
    script = Plan.parse('{"steps": [], "output": "{{order-id}}"}').to_script()
    assert await output_of(script, **{"order-id": 7}) == 7


@pytest.mark.parametrize("written", ["dict[str, Any]", "Optional[str]", '{"type": "str"}'])
def test_common_ways_to_write_a_type_are_read(written):
    assert Agent().check(f"return think('a', returns={written})").faults == ()
