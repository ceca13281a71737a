import pytest

from foreplan.plan.expressions import Expr, ExpressionError, evaluate

VALUES = {
    "order": {"total": 80.5, "items": [{"sku": "b", "n": 2}, {"sku": "a", "n": 5}]},
    "raw": '{"hits": [{"id": 7}]}',
    "none": [],
}


class Scope:
    value = VALUES.__getitem__


def value_of(source):
    return evaluate(Expr.parse(source), Scope())


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("round(order.total * 1.2, 1)", 96.6),
        ("order.items[-1]['sku']", "a"),
        ("raw.hits[0].id", 7),
        ("sum([i.n for i in order.items if i.n > 2])", 5),
        ("max(order.items, key=lambda i: i.n).sku", "a"),
        ("sorted([i.sku for i in order.items])[:1]", ["a"]),
        ("{i.sku: i.n for i in order.items}", {"b": 2, "a": 5}),
        ("f'{order.total:.2f} {none} {1 < 2}'", "80.50 [] true"),
        ("none[0] if none else 'empty'", "empty"),
        ("none and none[0]", []),
        ("1 < 2 < 2", False),
        ("', '.join([1, 'a']).upper()", "1, A"),
        ("order.get('tax', 0)", 0),
        ("[a + b for a, b in zip([1, 2], [10, 20])]", [11, 22]),
        ("(-2) ** 2 - 7 // 2 % 2", 3),
    ],
)
def test_values(source, expected):
    assert value_of(source) == expected
    assert value_of(str(Expr.parse(source))) == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("order.totl", "Did you mean `total`"),
        ("none[0]", "no item 0, as the length is 0"),
        ("order.total.real", "has no `real`"),
        ("1 / 0", "division by zero"),
        ("9 ** 9 ** 9", "would exceed"),
        ("'a' * 10 ** 10", "would exceed"),
        ("[[[0] * 1000] * 1000] * 1000", "would exceed"),
        ("range(10 ** 12)", "would exceed"),
        ("f'{1:999999999}'", "width and precision"),
        ("'%999999999d' % 1", "does not format text"),
        ("round(1, -10 ** 9)", "at most 1,000 digits"),
        ("['a' * 4000000 for i in range(9999)]", "operations"),
    ],
)
def test_an_expression_without_a_value_says_why(source, message):
    with pytest.raises(ExpressionError, match=message):
        value_of(source)


@pytest.mark.parametrize(
    "source",
    ["open('f')", "().__class__", "'{0.real}'.format(1)", "(x := 1)", "b'a'", "1j", "[*none]"],
)
def test_python_is_out_of_reach(source):
    with pytest.raises(ExpressionError):
        Expr.parse(source)


def test_only_free_names_count_as_uses():
    source = "max([i + k for i in items if i], key=lambda x: x * weight) + len(i)"
    assert set(Expr.parse(source).names) == {"items", "k", "weight", "i"}
    assert Expr.parse("sorted([i for i in items], key=len)").names == ("items",)
