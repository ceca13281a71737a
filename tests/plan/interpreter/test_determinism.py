"""A plan behaves the same in every process."""

import os
import subprocess
import sys
from pathlib import Path

from support.interpreting import run

SCRIPT = """
words = set("the quick brown fox jumps over a lazy dog".split())
mixed = {None, "a", 1, 9, 17, 25, (2, "b"), date(2030, 1, 1), b"c", frozenset("xyz"), 2.5}
record = dict.fromkeys("abcdefg", 1)
print(words, mixed, [words], f"{mixed}", "%s" % words, "-".join(words), list(zip(words, mixed)))
print({n for n in mixed if type(n) is int}, mixed & set(range(30)), mixed - {None, "a"})
print(record.keys() - {"a"}, record.keys() | words, words ^ record.keys())
print(record.items() & record.items())
print(record.keys() & record.keys(), dict.fromkeys(words))
print(Counter(words), deque(words), [*words])
print(max(words, key=len), sorted(words, key=len), next(iter(words)), copy.deepcopy(words))
print(list(itertools.chain.from_iterable([words])), json.dumps(words, default=list))
print(KeyError(words))
print(words.pop(), words.pop(), mixed.copy().pop(), list(map(tuple, [words])))
print(outside, list(outside["tags"]), [tag for tag in outside["tags"]], outside["tags"] | {"z"})
print(list(itertools.chain.from_iterable(outside.values())), str(outside["tags"].union("ab")))
print(lambda: 0, len, "".join, iter([]), (x for x in []), map(len, []), object(), math, echo)
print(functools.partial(len), defaultdict(lambda: 0), re.finditer("a", ""), itertools.count())
for n in itertools.count():
    for word in words | {str(n)}:
        last[0] = n, word
"""
CHILD = f"""
from support.interpreting import RecordingHost, run
from foreplan.plan.interpreter import BoundExceeded, bounds
bounds.MAX_OPERATIONS = 100_000
host, last = RecordingHost(), [None]
try:
    run({SCRIPT!r}, host, last=last, outside={{"tags": set("pqrstuv")}})
except BoundExceeded:
    print(*host.log, last)
"""


def test_output_and_operation_counts_do_not_depend_on_the_hash_seed():
    path = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", CHILD],
            env=os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": path},
            text=True,
        )
        for seed in "123"
    }
    [output] = outputs
    assert "'brown', 'dog'" in output
    assert "[None]" not in output
    assert "0x" not in output


def test_a_set_of_strings_is_sorted():
    assert run("return list({'b', 'c', 'a'})") == ["a", "b", "c"]
