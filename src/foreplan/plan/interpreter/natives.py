"""Guards and replacements for single native functions, where no general guard is enough."""

import ast
import functools
import itertools
import json
import keyword
import math
import operator
import re
from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo
from typing import Any, ClassVar

from foreplan.plan.interpreter import bounds, guards, operators, text
from foreplan.plan.interpreter.errors import BoundExceeded, PlanRuntimeError
from foreplan.plan.interpreter.objects import Builtin, Iterator, Native, Opaque, metered, named
from foreplan.plan.interpreter.run import current
from foreplan.plan.interpreter.sets import has_fixed_hash
from foreplan.plan.values import JsonDict, JsonList, JsonNumber, original_text

_add, _multiply = operators.BINARY[ast.Add], operators.BINARY[ast.Mult]
_less = operators.COMPARISONS[ast.Lt]
_MAX_RANGE_BITS = 512
_MAX_NAME = 200

# Constructors


def makes_str(native: Native) -> Native:
    """Guard `str`, which also decodes."""
    decode = guards.after(text.check_codec)(native)

    def guarded(*args: Any, **kwargs: Any) -> Any:
        if len(args) + len(kwargs) > 1:
            return decode(*args, **kwargs)
        return text.to_str(*args, **kwargs)

    return guarded


def makes_decimal(native: Native) -> Native:
    """Guard `Decimal`, which takes a typed number by its digits."""
    make = guards.reads(native)

    def guarded(value: Any = "0", *args: Any, **kwargs: Any) -> Any:
        return make(value.text if isinstance(value, JsonNumber) else value, *args, **kwargs)

    return guarded


def makes_bytes(native: Native) -> Native:
    """Guard `bytes`, which takes a length, a string to encode or an iterable."""

    def check(source: Any = b"", *args: Any, **kwargs: Any) -> None:
        bounds.require_size(characters=source if isinstance(source, int) else 0)
        text.check_codec(source, *args, **kwargs)

    made: Native = guards.after(check, guards.copies)(native)
    return made


def makes_range(native: Native) -> Native:
    """Guard `range`, whose items are not charged by their size."""

    def guarded(*args: Any, **kwargs: Any) -> Any:
        for end in args:
            if isinstance(end, int) and end.bit_length() > _MAX_RANGE_BITS:
                raise BoundExceeded(
                    f"the ends of a range exceed {_MAX_RANGE_BITS} bits. Use `while`."
                )
        return native(*args, **kwargs)

    return guarded


def makes_dict(native: Native) -> Native:
    """Guard `dict` and its subclasses."""

    def guarded(*args: Any, **kwargs: Any) -> Any:
        run = current()
        return run.made(native(*[guards.pairs(run, value) for value in args], **kwargs))

    return guarded


def makes_defaultdict(native: Native) -> Native:
    """Guard `defaultdict`."""

    def guarded(factory: Any = None, /, *args: Any, **kwargs: Any) -> Any:
        return makes_dict(functools.partial(native, factory))(*args, **kwargs)

    return guarded


def from_keys(native: Native) -> Native:
    """Guard `dict.fromkeys`."""

    def guarded(keys: Any, value: Any = None) -> Any:
        run = current()
        return run.made(native(guards.whole_items(run, keys), value))

    return guarded


def makes_exception(native: type[Exception]) -> Native:
    """Guard an exception class. Only the built-in ones leave their arguments alone."""
    return native if native.__module__ == "builtins" else guards.reads(native)


def makes_zone(native: Native) -> Native:
    """Guard `ZoneInfo`, whose key names a file."""

    def guarded(key: Any) -> Any:
        if not isinstance(key, str) or not re.fullmatch(r"([A-Z][\w+-]{0,30}/?){1,3}", key[:99]):
            raise PlanRuntimeError('a time zone needs a name such as "Europe/Oslo" or "UTC"')
        current().spend(500)
        return native(key)

    return guarded


def check_zone_name(offset: Any, name: Any = "") -> None:
    """Bound the name of a `timezone`, which every datetime in it repeats when printed."""
    _require_short(name)


def _require_short(name: Any) -> None:
    if len(name) > _MAX_NAME:
        raise BoundExceeded(f"a name exceeds {_MAX_NAME} characters. Use a shorter one.")


class NamedTuple(tuple[Any, ...]):
    """The base of a plan's named tuples. `collections.namedtuple` would pass names to `eval`."""

    __slots__ = ()
    __match_args__: ClassVar[tuple[str, ...]] = ()

    def __repr__(self) -> str:
        fields = (f"{name}={v!r}" for name, v in zip(self.__match_args__, self, strict=True))
        return f"{type(self).__name__}({', '.join(fields)})"


def named_tuple_class(typename: Any, field_names: Any) -> type[NamedTuple]:
    """Return a new subclass of `NamedTuple`, after the checks that `namedtuple` makes."""
    if isinstance(field_names, str):
        field_names = field_names.replace(",", " ").split()
    names = tuple(map(text.to_str, guards.all_items(current(), field_names)))
    current().spend(500 + 50 * len(names))
    typename = text.to_str(typename)
    for name in typename, *names:
        _require_short(name)
        if not name.isidentifier():
            raise ValueError(f"Type names and field names must be valid identifiers: {name!r}")
        if keyword.iskeyword(name):
            raise ValueError(f"Type names and field names cannot be a keyword: {name!r}")
    fields: dict[str, Any] = {}
    for index, name in enumerate(names):
        if name.startswith("_"):
            raise ValueError(f"Field names cannot start with an underscore: {name!r}")
        if name in fields:
            raise ValueError(f"Encountered duplicate field name: {name!r}")
        fields[name] = property(operator.itemgetter(index))
    namespace = {"__slots__": (), "__match_args__": names, "__module__": "__main__", **fields}
    return type(typename, (NamedTuple,), namespace)


# Numbers


def total(items: Any, /, start: Any = 0) -> Any:
    """Do what `sum` does. Only plain numbers are left to it, as adding lists is quadratic."""
    if isinstance(start, str | bytes):
        return sum((), start)  # raises
    run = current()
    is_listed = isinstance(items, list | tuple | range)
    if is_listed and {type(start), *map(type, guards.all_items(run, items))} <= {int, float, bool}:
        return run.made(sum(run.read(items), start))
    rest = iter(guards.lazy_items(items))
    others = []

    def numbers() -> Iterable[Any]:
        for item in rest:
            if type(item) not in (float, bool) and not (
                type(item) is int and item.bit_length() < 256
            ):
                others.append(item)
                return
            yield item

    if type(start) in (int, float):
        start = sum(numbers(), start)
    for item in itertools.chain(others, rest):
        run.spend(3)
        start = _add(start, item)
    return start


def product(items: Any, /, *, start: Any = 1) -> Any:
    """Do what `math.prod` does."""
    return functools.reduce(Builtin("mul", _multiply), guards.lazy_items(items), start)


def power(base: Any, exp: Any, mod: Any = None) -> Any:
    """Do what `pow` does."""
    if mod is None:
        return operators.BINARY[ast.Pow](base, exp)
    run = current()
    exponent_bits, modulus_bits = (4 * bounds.measure(n).characters for n in (exp, mod))
    run.spend(exponent_bits * (1 + modulus_bits // 128) ** 2)
    return pow(run.read(base), exp, run.read(mod))


def check_round(number: Any, ndigits: Any = None) -> None:
    """Bound the power of ten that rounding an integer computes."""
    if isinstance(number, int) and isinstance(ndigits, int) and ndigits < 0:
        bounds.require_bits(-ndigits * 3)
        current().spend((ndigits // 100) ** 2)


def check_factors(n: Any, k: Any = None, /) -> None:
    """Bound `factorial` and `perm`, which multiply k factors of at most n."""
    if isinstance(n, int) and n > 0 and (factors := n if k is None else k) <= n:
        bits = max(factors, 0) * max(n.bit_length() - 2, 1)
        bounds.require_bits(bits)
        current().spend((bits // 512) ** 2 + bits // 16)


def check_comb(n: Any, k: Any, /) -> None:
    """Bound `comb`."""
    check_factors(n, min(k, n - k))


def lcm(*integers: Any) -> Any:
    """Do what `math.lcm` does, checking each intermediate result."""
    return functools.reduce(guards.reads(math.lcm), integers, 1)


def check_byte_count(number: Any, length: Any = 1, *_: Any, **__: Any) -> None:
    """Bound the result of `int.to_bytes`."""
    bounds.require_size(characters=length)


def check_slow_decimal(*_: Any, **__: Any) -> None:
    """Charge for a root, exponential or logarithm of a Decimal."""
    operators.charge_precision(current(), is_slow=True)


def statistic(native: Native) -> Native:
    """Guard a function of `statistics`, which computes with exact fractions."""

    def guarded(*args: Any, **kwargs: Any) -> Any:
        run = current()
        given = [list(value) if isinstance(value, Iterator) else value for value in args]
        for value in *given, *kwargs.values():
            size = bounds.measure(value)
            run.spend(400 + 10 * size.items + size.characters)
        if isinstance(intervals := kwargs.get("n"), int):
            run.spend(5 * max(intervals, 0))
        return guards.consumes(native)(*given, **kwargs)

    return guarded


def fixed_hash(value: Any, /) -> int:
    """Do what `hash` does, for the values whose hash is the same in every process."""
    result = hash(current().read(value))
    if not has_fixed_hash(value):
        raise PlanRuntimeError(
            f"the hash of a {type(value).__name__} changes from run to run. "
            "Use the value itself as the key."
        )
    return result


# Ordering


def sorts(native: Native) -> Native:
    """Guard `sorted`, `list.sort` and others that order their last positional argument."""

    def guarded(*args: Any, **kwargs: Any) -> Any:
        run = current()
        if "iterable" in kwargs:  # of nlargest and nsmallest
            kwargs["iterable"] = guards.whole_items(run, guards.lazy_items(kwargs["iterable"]))
        if len(args) == 3:
            *args, kwargs["key"] = args  # type: ignore[assignment]
        if key := guards.reading_results(kwargs.get("key")):
            kwargs["key"] = key
        prepare = guards.all_items if key else guards.whole_items
        run.spend(sum(map(bounds.length, args)))
        return run.made(native(*[prepare(run, value) for value in args], **kwargs))

    return guarded


def selects(native: Native) -> Native:
    """Guard `min` and `max`."""

    def guarded(*args: Any, **kwargs: Any) -> Any:
        run = current()
        if key := guards.reading_results(kwargs.get("key")):
            kwargs["key"] = key
        if len(args) != 1:
            return native(*(args if key else map(run.read, args)), **kwargs)
        if isinstance(args[0], Iterator) and not key:
            return native(map(run.read, args[0]), **kwargs)
        items = guards.all_items(run, args[0])
        return native(items if key else run.read(items), **kwargs)

    return guarded


def bisects(native: Native) -> Native:
    """Guard a function of `bisect`. No comparison takes longer than reading the item."""

    def guarded(a: Any, x: Any, *args: Any, key: Any = None, **kwargs: Any) -> Any:
        run = current()
        run.spend(10 + (bounds.length(a) // 500 if "insort" in native.__name__ else 0))
        return native(
            a, x if key else run.read(x), *args, key=guards.reading_results(key), **kwargs
        )

    return guarded


def sifts(native: Native) -> Native:
    """Guard a function of `heapq` that compares the items on one path through the heap."""

    def guarded(heap: Any, /, *args: Any) -> Any:
        run = current()
        for item in args:
            run.read(item)
        position = 1
        while native.__name__ != "heappush" and isinstance(heap, list) and position < len(heap):
            run.spend(2)
            if position + 1 < len(heap) and not _is_less(heap[position], heap[position + 1]):
                position += 1
            position = 2 * position + 1
        if native.__name__ == "heappop" and isinstance(heap, list) and heap:
            run.read(heap[-1])
        return native(heap, *args)

    return guarded


def _is_less(left: Any, right: Any) -> Any:
    """Compare two entries of a heap, whose first parts nearly always decide."""
    are_tuples = type(left) is tuple and type(right) is tuple and left and right
    if are_tuples and type(left[0]) in (int, float) and left[0] != right[0]:
        return left < right
    return _less(left, right)


def cmp_to_key(mycmp: Any) -> Builtin:
    """Do what `functools.cmp_to_key` does."""
    return Builtin("key", lambda obj: _Ordered(mycmp, obj))


def _by_comparator(compare: Native) -> Native:
    def method(self: "_Ordered", other: Any) -> Any:
        if not isinstance(other, _Ordered):
            raise TypeError("other argument must be K instance")
        return compare(self.comparator(self.item, other.item), 0)

    return method


@named("functools.KeyWrapper")
class _Ordered(Opaque):
    def __init__(self, comparator: Any, item: Any) -> None:
        self.comparator, self.item = comparator, item

    __lt__, __le__ = _by_comparator(operator.lt), _by_comparator(operator.le)
    __gt__, __ge__ = _by_comparator(operator.gt), _by_comparator(operator.ge)
    __eq__ = _by_comparator(operator.eq)


# Collections and iterators


def counts(native: Native) -> Native:
    """Guard a method of Counter that compares or adds all its counts."""

    def guarded(counter: Any, /, *args: Any, **kwargs: Any) -> Any:
        current().spend(2 * len(counter))
        return guards.reads(native)(counter, *args, **kwargs)

    return guarded


def rotates(native: Native) -> Native:
    """Guard `deque.rotate`."""

    def guarded(queue: Any, steps: Any = 1, /) -> Any:
        current().spend(min(abs(operator.index(steps)), len(queue)) // 100)
        return native(queue, steps)

    return guarded


def iterate(*args: Any) -> Any:
    """Do what `iter` does."""
    if len(args) == 1 and isinstance(args[0], Iterator):
        return args[0]
    if len(args) == 2:
        current().read(args[1])
    return metered(iter(*map(guards.iterable, args[:1]), *args[1:]))


def short_circuits(native: Native) -> Native:
    """Guard `any` and `all`."""
    return lambda *args: native(*map(guards.lazy_items, args))


def combines(native: Native) -> Native:
    """Guard an iterator over tuples of items, which first copies its arguments."""

    def guarded(*args: Any, **kwargs: Any) -> Any:
        run = current()
        numbers = [n for n in (*args, *kwargs.values()) if isinstance(n, int)]
        width = len(args) * max([1, *numbers])
        run.spend(width + max([0, *numbers]))
        given = [tuple(value) if isinstance(value, Iterator) else value for value in args]
        if native is itertools.permutations and not numbers:
            width = sum(map(bounds.length, (*given, *kwargs.values())))
        return metered(guards.copies(native)(*given, **kwargs), cost=3 + width // 2)

    return guarded


def endless(native: Native) -> Native:
    """Guard `count` and `repeat`."""

    def guarded(*args: Any, **kwargs: Any) -> Any:
        numbers = (*args, *kwargs.values()) if native is itertools.count else ()
        return metered(native(*args, **kwargs), cost=2 + bounds.measure(numbers).characters // 64)

    return guarded


def spreads(native: Native) -> Native:
    """Guard `starmap`, which copies each item into a tuple of arguments."""

    def guarded(function: Any, items: Any, /) -> Any:
        prepare = functools.partial(guards.all_items, current())
        return metered(native(function, map(prepare, guards.iterable(items))))

    return guarded


def merges(native: Native) -> Native:
    """Guard `heapq.merge`."""

    def guarded(*iterables: Any, key: Any = None, reverse: Any = False) -> Any:
        keys = guards.reading_results(key) or current().read
        return metered(native(*map(guards.iterable, iterables), key=keys, reverse=reverse), cost=8)

    return guarded


def chain(*iterables: Any) -> Any:
    """Do what `itertools.chain` does."""
    return chain_from_iterable(iterables)


def chain_from_iterable(iterables: Any, /) -> Any:
    """Do what `itertools.chain.from_iterable` does."""
    return metered(
        itertools.chain.from_iterable(map(guards.iterable, guards.lazy_items(iterables)))
    )


def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    """Do what `itertools.accumulate` does."""
    return metered(itertools.accumulate(guards.iterable(iterable), func or _add, initial=initial))


def groupby(iterable: Any, key: Any = None) -> Any:
    """Do what `itertools.groupby` does."""
    keys = guards.reading_results(key) or current().read
    groups = itertools.groupby(guards.lazy_items(iterable), keys)
    return metered(map(lambda pair: (pair[0], metered(pair[1])), groups), "itertools.groupby", 6)  # noqa: C417


def tee(iterable: Any, n: Any = 2, /) -> Any:
    """Do what `itertools.tee` does."""
    current().spend(10 * max(operator.index(n), 0))
    return tuple(map(metered, itertools.tee(itertools.chain(iterate(iterable)), n)))


def reduce(function: Any, items: Any, /, *initial: Any) -> Any:
    """Do what `functools.reduce` does."""
    return functools.reduce(function, guards.iterable(items), *initial)


def partial(function: Any, /, *args: Any, **kwargs: Any) -> Builtin:
    """Do what `functools.partial` does."""
    if not callable(function):
        raise TypeError("the first argument must be callable")
    return Builtin("partial", lambda *more, **named: function(*args, *more, **kwargs | named))


def lru_cache(maxsize: Any = 128, typed: Any = False) -> Builtin:
    """Do what `functools.lru_cache` does."""

    def decorate(function: Any) -> Builtin:
        if not callable(function):
            raise TypeError("the first argument must be callable")
        current().spend(50)
        cached = functools.lru_cache(maxsize, typed)(lambda *a, **k: function(*a, **k))
        methods = {name: Builtin(name, getattr(cached, name)) for name in _CACHE_METHODS}
        return Builtin("lru_cache", guards.reads(cached), methods)

    if callable(maxsize):
        function, maxsize = maxsize, 128
        return decorate(function)
    functools.lru_cache(maxsize)  # rejects a bad size at once
    return Builtin("lru_cache", decorate)


_CACHE_METHODS = ("cache_clear", "cache_info")


def copies_one(native: Native) -> Native:
    """Guard `copy.copy`."""
    return lambda x: guards.copies(native)(x) if isinstance(x, _MUTABLE) else native(x)


_MUTABLE: Any = (dict, *bounds.COLLECTIONS)


def check_deep_copy(x: Any, memo: Any = None) -> None:
    """Charge for `copy.deepcopy`, which is slow."""
    if memo is not None:
        raise PlanRuntimeError("`deepcopy` takes no memo here, as its keys are addresses")
    current().spend(10 + 6 * bounds.measure(x).items)


# JSON, time and output


def json_loads(s: Any, **options: Any) -> Any:
    """Do what `json.loads` does. A tool's result that was already parsed is parsed again."""
    _refuse_codec_class(options)
    if isinstance(s, JsonNumber):
        s = s.text
    elif isinstance(s, JsonList | JsonDict):
        s = original_text(current().read(s)) or json_dumps(s)
    current().spend(15 + bounds.length(s) // 10)
    if isinstance(s, str):  # each of these starts a value, which takes far more room than text
        current().spend(2 * (s.count("[") + s.count("{")))
    return current().made(json.loads(s, **options))


def json_dumps(obj: Any, **options: Any) -> Any:
    """Do what `json.dumps` does."""
    _refuse_codec_class(options)
    run, characters = current(), 0
    indent = options.get("indent")
    padding = max(indent, 0) if isinstance(indent, int) else bounds.length(indent)
    if separators := options.get("separators"):
        options["separators"] = separators = tuple(guards.all_items(run, separators))
    between = bounds.measure(separators).characters

    def checked(value: Any) -> Any:
        nonlocal characters
        size = bounds.measure(value)
        run.spend(15 + size.cost + size.items * (1 if indent is None else 3 + size.depth))
        characters += size.characters + (size.items + 1) * (between + padding * (size.depth + 1))
        bounds.require_size(characters=characters)
        return value

    if default := options.get("default"):
        options["default"] = lambda value: checked(default(value))
    return run.made(json.dumps(checked(obj), **options))


def _refuse_codec_class(options: dict[str, Any]) -> None:
    if options.get("cls") is not None:
        raise PlanRuntimeError("`cls` is not available. Use `default` or `object_hook`.")


def now(tz: tzinfo | None = None) -> datetime:
    """Do what `datetime.now` does, by the host's clock."""
    run = current()
    run.spend(20)
    moment = run.host.now()
    return moment.replace(tzinfo=None) if tz is None else moment.astimezone(tz)


def utc_from_timestamp(timestamp: Any, /) -> datetime:
    """Do what the deprecated `datetime.utcfromtimestamp` does."""
    return datetime.fromtimestamp(timestamp, UTC).replace(tzinfo=None)


def check_strptime(string: Any, format: Any) -> None:
    """Charge for `strptime`, which compiles its format to a pattern."""
    text.check_date_format(string, format)
    run = current()
    if isinstance(format, str) and format not in run.patterns:
        run.patterns[format] = None
        run.spend(2000 + 100 * len(format))


def sleep(seconds: Any, /) -> None:
    """Do what `time.sleep` does, through the host."""
    if not isinstance(seconds, float):
        seconds = operator.index(seconds)
    if math.isnan(seconds):
        raise ValueError("Invalid value NaN (not a number)")
    if seconds < 0:
        raise ValueError("sleep length must be non-negative")
    if seconds > 2**63 / 1e9:
        raise OverflowError("timestamp too large to convert to C _PyTime_t")
    run = current()
    run.spend(20)
    run.host.sleep(float(seconds))


def async_sleep(delay: Any, result: Any = None) -> Any:
    """Do what awaiting `asyncio.sleep` does."""
    sleep(max(delay, 0))
    return result


NO_RETURN_EXCEPTIONS = "`return_exceptions` is not supported. Put each call in a `try`."


def gather(*results: Any, return_exceptions: Any = False) -> list[Any]:
    """Do what awaiting `asyncio.gather` does. The calls have been made already."""
    if return_exceptions:
        raise PlanRuntimeError(NO_RETURN_EXCEPTIONS)
    return list(results)


def write(
    *values: Any, sep: Any = None, end: Any = None, file: Any = None, flush: Any = False
) -> None:
    """Do what `print` does, through the host."""
    if file is not None:
        raise PlanRuntimeError("`print` cannot write to a file. Leave out `file`.")
    for name, value in ("sep", sep), ("end", end):
        if value is not None and not isinstance(value, str):
            raise TypeError(f"{name} must be None or a string, not {type(value).__name__}")
    line = text.joins(str.join)(" " if sep is None else sep, list(map(text.to_str, values)))
    line += "\n" if end is None else end
    run = current()
    run.spend(20 + len(line) // 4)
    run.host.print(line)
