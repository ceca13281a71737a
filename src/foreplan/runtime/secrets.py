"""The vault, which keeps a run's secrets in memory and gives everything else references to them.

Theory of operation
-------------------
The engine, the journal and the models never see a secret. When one enters a run, as an input or
in a tool's result, the vault keeps its text and issues a reference (see `REFERENCE`). A
`SecretStr` becomes a `Secret`, and a string that quotes a known secret gets the reference in
that place. References are resolved just before a tool is called, so each tool gets exact values.

A reference cannot be used to guess its secret. After a restart the vault is empty. A secret that is
bound to a tool or is in the environment is found there again, one that a read returned is read
again, and any other must be given again. Until then, no call that needs it is made.

A secret that comes back can be recognized only by where it is: its path in the input or result, or
the name made from that path. If that is ambiguous, the secret stays missing, since a guess could
send one account's token with another account's request.
"""

import asyncio
import hashlib
import json
import logging
import re
import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from os.path import commonprefix
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus

from foreplan._util.text import suggest
from foreplan.engine import RunState, RunStatus
from foreplan.errors import InputError, MissingSecretError
from foreplan.plan import Effect, ToolSpec
from foreplan.plan.values.conversion import to_value
from foreplan.plan.values.display import as_text
from foreplan.plan.values.secrets import (
    MASK,
    REFERENCE,
    Revealed,
    Secret,
    has_secrets,
    with_references,
)
from foreplan.plan.values.serialization import canonical
from foreplan.plan.values.types import JsonDict, JsonList, map_leaves, walk_value
from foreplan.store.journal import root_id, subject_id
from foreplan.tools import ArgumentError, Tool
from foreplan.tools.protocol import CURRENT_VAULT, prepare_arguments
from foreplan.tools.redaction import CURRENT_REDACTOR, Credential, Redactor

REASON_PREFIX = "a secret is missing"
"""The start of the `reason` of a run that is waiting for a secret."""

_ENCODINGS: dict[str | None, Callable[[str], str]] = {
    None: str,
    "url": partial(quote, safe="", errors="surrogatepass"),
    "path": partial(quote, errors="surrogatepass"),
    "form": partial(quote_plus, errors="surrogatepass"),
    "json": lambda text: json.dumps(text)[1:-1],
    "repr": lambda text: repr(text)[1:-1],
}
"""How a quoted secret may be encoded, by the suffix that its reference then has."""

_SEPARATOR = re.compile("[^!-~]")
"""Whitespace, or any other character that no encoding of a secret adds."""

_ESCAPE = re.compile(r"""\\(['"\\/])|(?:\\u[0-9a-fA-F]{4}|\\[bfnrt])+""")

_COMMON_WORD = re.compile(r".{1,5}|\d{6}|[A-Za-z_]{6,12}")
"""A secret that a model may well write by chance, as a name or a number in its code."""

_texts_by_run: dict[str, dict[str, str]] = {}
"""The text of each reference, for each root run that may still continue."""

logger = logging.getLogger("foreplan")


class _Found(NamedTuple):
    """The text of a secret, and its path in the value that holds it."""

    path: tuple[Any, ...]
    text: str


class Vault:
    """The secrets of one run tree in this process. All vaults of a run tree share its secrets.

    So does the run's undo, whose inputs are the run's results.

    Args:
        run_id: The id of any run in the tree.
        bound: The secrets that the agent's tools were configured with.
    """

    def __init__(self, run_id: str, bound: tuple[Credential, ...] = ()) -> None:
        self._root, self._run = root_id(run_id), subject_id(run_id)
        # A redactor reports a secret by its name, so name each one by its reference.
        self._bound = bound and tuple(
            secret._replace(name=self._bound_reference(secret)) for secret in bound
        )

    @property
    def is_empty(self) -> bool:
        """Whether the vault knows no secret."""
        return not self._bound and self._run not in _texts_by_run

    def release(self, status: RunStatus) -> None:
        """Forget the secrets if a run with this status can never continue."""
        if status in (RunStatus.COMPLETED, RunStatus.CANCELLED):
            _texts_by_run.pop(self._run, None)

    # Values that enter the run

    def conceal(self, value: Any, name: str = "", source: Mapping[str, Any] | None = None) -> Any:
        """Return a value with a reference in place of each secret, and keep any new secrets.

        Args:
            value: An input, an answer or a result.
            name: The prefix for the names of new secrets, which continue with their paths.
            source: The "tool" and "args" of the read that returned it, if it can be repeated.
        """

        masked = self._masked(value) if source and has_secrets(value) else None

        def hold(leaf: Any, path: tuple[Any, ...]) -> Any:
            if not isinstance(leaf, Secret) or not leaf.has_text:
                return leaf
            text = leaf.get_secret_value()
            reference = text and self._hold(_name_of(name, *path), text)
            sources = {}
            if source and text:
                place = {"path": _name_of(*path), "item": _item_digest(masked, path)}
                sources[reference] = {**source, **place}
            return Secret(reference, leaf.is_string, sources, text)

        if has_secrets(value):
            value = map_leaves(value, hold)
        if self.is_empty:
            return value
        if not (redactor := self._redactor().for_data("\n".join(_strings(value)))):
            return value
        return map_leaves(value, partial(_map_text, partial(self._replace_quoted, redactor)))

    def conceal_reply(self, text: str) -> str:
        """Conceal a model's reply, which may be a script or JSON, so that it still means the same.

        A secret such as `admin` is left, since a variable of that name would lose its meaning.
        """
        known = (
            secret for secret in self._credentials() if not _COMMON_WORD.fullmatch(secret.text)
        )
        redactor = Redactor(known).for_data(text)
        return self._replace_quoted(redactor, text, is_code=True) if redactor else text

    def conceal_unfinished(self, text: str, conceal: Callable[[str], str] | None = None) -> str:
        """Conceal a text that is still being written, and leave out an end that may start a secret.

        However a secret is encoded, it has no more separators than in its plain form. So one that
        begins before that many more separators is complete, and is recognized.
        """
        if not (known := self._texts().values()):
            return text
        spanned = max(len(_SEPARATOR.findall(secret)) for secret in known) + 1
        ends = [0] * spanned + [found.end() for found in _SEPARATOR.finditer(text)]
        versions: list[str] = [*map(conceal or self.conceal, (text[: ends[-spanned]], text))]
        return commonprefix(versions)  # noqa: RUF071  # they are not paths

    def conceal_result(self, result: Any, step: str, spec: ToolSpec, args: dict[str, Any]) -> Any:
        """Return the result of a call with a reference in place of each secret."""
        if self.is_empty and not has_secrets(result):
            return result
        is_repeatable = spec.effect is Effect.READ and not spec.approve
        source = {"tool": spec.name, "args": args} if is_repeatable else None
        return self.conceal(result, step, source)

    def conceal_for_approval(self, shown: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        """Return arguments to show in an approval, in which each secret prints as `***`.

        Args:
            shown: The arguments after validation.
            given: The arguments before validation, with references.
        """
        concealed = self.conceal(_with_given_secrets(shown, given))

        def masked(leaf: Any, path: tuple[Any, ...]) -> Any:
            is_secret = isinstance(leaf, str) and any(self._references(leaf))
            return Secret(leaf, is_string=True) if is_secret else leaf

        return {k: map_leaves(v, masked) if has_secrets(v) else v for k, v in concealed.items()}

    def conceal_request(
        self, goal: str | None, inputs: dict[str, Any], context: dict[str, Any]
    ) -> dict[str, Any]:
        """Return a new run's `goal`, `inputs` and `context` by name, with references for secrets.

        Raises:
            InputError: An input holds a secret from a stored run, which has no text.
        """
        for name, value in inputs.items():
            if any(isinstance(part, Secret) and not part.has_text for part in walk_value(value)):
                raise InputError(
                    f"the input `{name}` holds a secret of a stored run, which has lost its text. "
                    "Give it as a SecretStr."
                )
        concealed = self.conceal(inputs) if has_secrets(inputs) or self._bound else inputs
        return {"goal": self.conceal(goal), "inputs": concealed, "context": self.conceal(context)}

    def redact(self, text: str) -> str:
        """Return a message with `***` for each secret."""
        return self._redactor().redact(text)

    def activate(self) -> None:
        """Use this vault in the current task, to resolve arguments and redact errors and logs."""
        CURRENT_VAULT.set(self)
        CURRENT_REDACTOR.set(self.redact)

    # Values that leave the run

    def missing(self, value: Any) -> list[str]:
        """Return the references in a value that cannot be resolved."""
        known = self._texts()
        return list(dict.fromkeys(ref for ref in self._references(value) if ref not in known))

    def reveal(self, value: Any) -> Any:
        """Return a value with its references resolved.

        Raises:
            MissingSecretError: A reference cannot be resolved.
            ArgumentError: The value holds a mask, an altered reference or another run's secret.
        """
        if self.is_empty and not has_secrets(value):
            return value
        known = self._texts()

        def resolve(text: str) -> str:
            # An id outside a whole reference means that the plan has altered the reference.
            rest = REFERENCE.sub("", text).lower()
            is_damaged = any(_id_in(reference) in rest for reference in known)
            if is_damaged or (text == MASK and self._run in _texts_by_run):
                raise ArgumentError(
                    "an argument holds the placeholder of a secret, and not the secret. "
                    "Pass the input or result that has the secret, unchanged."
                )
            if MASK in text and (lost := self.missing(text)):
                raise MissingSecretError(self._root, list(map(_name_in, lost)))
            return self._substitute(text) if MASK in text else text

        def revealed(leaf: Any, path: tuple[Any, ...]) -> Any:
            if isinstance(leaf, Secret):
                if leaf.reference and not any(self._references(leaf)):
                    raise ArgumentError("an argument holds a secret that this run was not given.")
                return Secret(leaf.reference, leaf.is_string, text=resolve(leaf.reference))
            return _map_text(resolve, leaf, path)

        return map_leaves(value, revealed)

    def reveal_output(self, output: Any) -> Any:
        """Return a run's output for the calling program, with the secrets that it quotes.

        A signed link, for example, is of no use with a reference in it.
        """

        def reveal_leaf(leaf: Any, path: tuple[Any, ...]) -> Any:
            is_text = isinstance(leaf, str | Secret)
            if not is_text or not any(self._references(leaf)) or self.missing(leaf):
                return leaf
            if isinstance(leaf, Secret):
                return Secret(leaf.reference, leaf.is_string, text=self._substitute(leaf.reference))
            revealed = Revealed(self._substitute(leaf))
            revealed.concealed = leaf
            return revealed

        if self.is_empty or not has_secrets(output):
            return output
        return map_leaves(output, reveal_leaf)

    def _substitute(self, text: str) -> str:
        known = self._texts()

        def resolve(found: re.Match[str]) -> str:
            text = known.get(_base_reference(found))
            return found[0] if text is None else _ENCODINGS.get(found["form"], str)(text)

        return REFERENCE.sub(resolve, text)

    # After a restart

    async def unresolved(self, value: Any, tools: Mapping[str, Tool]) -> list[str]:
        """Repeat the reads that returned a value's missing secrets. Return those still missing.

        The vault must be active, since the reads' own arguments may hold secrets.
        """
        if not has_secrets(value):
            return []
        parts = (part for part in walk_value(value) if isinstance(part, Secret))
        for reference, source in [pair for part in parts for pair in part.sources.items()]:
            tool = None if reference in self._texts() else tools.get(source["tool"])
            if tool and not await self.unresolved(source["args"], tools):
                result = await self._read_again(tool, source["args"])
                found = _find_by_name(result).get(source["path"])
                if found and _item_digest(self._masked(result), found.path) == source.get("item"):
                    _texts_by_run.setdefault(self._run, {})[reference] = found.text
        return self.missing(value)

    async def _read_again(self, tool: Tool, args: dict[str, Any]) -> Any:
        try:
            if tool.spec.effect is Effect.READ:  # the tool's effect may have changed since
                async with asyncio.timeout(tool.spec.timeout):
                    return to_value(await tool.invoke(prepare_arguments(tool, args)))
        except Exception as error:
            logger.warning("%s did not return its secret again: %s", tool.spec.name, error)
        return None

    def restore(self, state: RunState, inputs: Mapping[str, Any]) -> None:
        """Take the secrets that a stored run is given again when it is resumed.

        Raises:
            InputError: `inputs` has something other than the run's secrets and unchanged inputs.
            MissingSecretError: A secret input, or one that a call is waiting for, is not given.
        """
        reason = state.blocking_limit or ""
        awaited = reason if reason.startswith(REASON_PREFIX) else ""
        wanted = {ref: _name_in(ref) for ref in self._references([state.inputs, awaited])}
        if changed := _changed_input(state.inputs, dict(inputs), wanted.values()):
            raise InputError(
                f"`{changed}` is not a secret of run {self._root}, and its other inputs cannot "
                f"change.{suggest(changed, wanted.values())}"
            )
        named = _find_by_name(dict(inputs), also_strings=True)
        texts = {ref: named[name].text for ref, name in wanted.items() if name in named}
        given = dict(_leaves(dict(inputs)))
        for path, leaf in _leaves(state.inputs):  # the same path is surer than the same name
            if isinstance(leaf, Secret) and (text := _text_of(given.get(path), also_strings=True)):
                texts[leaf.reference] = text
        for reference in wanted.keys() & texts.keys():
            _texts_by_run.setdefault(self._run, {})[reference] = texts[reference]
        if names := [_name_in(reference) for reference in self.missing(list(wanted))]:
            raise MissingSecretError(self._root, names)

    # References

    def _texts(self) -> dict[str, str]:
        return {found.name: found.text for found in self._bound} | _texts_by_run.get(self._run, {})

    def _credentials(self) -> list[Credential]:
        held = (Credential(*pair) for pair in _texts_by_run.get(self._run, {}).items())
        return [*self._bound, *held]

    def _redactor(self, *others: Credential) -> Redactor:
        return Redactor([*self._credentials(), *others])

    def _masked(self, value: Any) -> Any:
        """Return a value with `***` for each secret in it, also where a string quotes one."""
        own = [
            Credential("", part.get_secret_value())
            for part in walk_value(value)
            if isinstance(part, Secret) and part.has_text and part
        ]
        redactor = self._redactor(*own).for_data("\n".join(_strings(value)))

        def mask(leaf: Any, path: tuple[Any, ...]) -> Any:
            return MASK if isinstance(leaf, Secret) else _map_text(redactor.redact, leaf, path)

        return map_leaves(value, mask)

    def _reference(self, name: str, nonce: str | None = None) -> str:
        """Make a reference. Its id is a nonce and a checksum that ties it to this run.

        Without a nonce it is the same in every process, which a bound secret's reference must be.
        """
        nonce = nonce or self._digest(name)
        return f"{MASK}{name}:{nonce}{self._digest(name + nonce)}{MASK}"

    def _bound_reference(self, secret: Credential) -> str:
        """Make a reference that is the same in every process.

        That of an environment variable or a global depends on its text, or a plan could compute it
        and so send any of them to a tool. Only long, random ones ever get a reference in data.
        """
        nonce = self._digest(secret.text) if secret.is_ambient else None
        return self._reference(_name_of(secret.name), nonce)

    def _digest(self, text: str) -> str:
        return hashlib.sha256(f"{self._run} {text}".encode(errors="replace")).hexdigest()[:4]

    def _is_own(self, found: re.Match[str]) -> bool:
        """Return whether this run issued a reference. Anything else is ordinary data."""
        return _base_reference(found) == self._reference(found["name"], found["id"][:4])

    def _references(self, value: Any) -> Iterator[str]:
        for text in _strings(value):
            yield from map(_base_reference, filter(self._is_own, REFERENCE.finditer(text)))

    def _hold(self, name: str, text: str) -> str:
        """Keep a secret's text, and return its reference."""
        held = _texts_by_run.setdefault(self._run, {})
        for reference, known in held.items():
            if known == text:
                return reference
        if name in map(_name_in, held):  # a name must identify one secret, for `restore`
            name = f"{name}-{len(held) + 1}"
        reference = self._reference(name, secrets.token_hex(2))
        held[reference] = text
        return reference

    def _replace_quoted(self, redactor: Redactor, text: str, *, is_code: bool = False) -> str:
        """Replace each known secret in a string with a reference that restores it as quoted.

        In code, it restores what a parser would have made of the escapes in a string literal.
        """

        def reference(found: Credential, quoted: str) -> str:
            if is_code and quoted != found.text:
                quoted = _ESCAPE.sub(_unescaped, quoted)
            for form, encode in _ENCODINGS.items():
                if encode(found.text) == quoted:
                    return f"{found.name.removesuffix(MASK)}:{form}{MASK}" if form else found.name
            return self._hold(f"{_name_in(found.name)}.encoded", quoted)

        pieces, end = list[str](), 0
        for known in REFERENCE.finditer(text):  # skip these: a name in one may equal a secret
            pieces += redactor.replace(text[end : known.start()], reference), known[0]
            end = known.end()
        return "".join([*pieces, redactor.replace(text[end:], reference)])


def missing_secret_reason(step: str, references: list[str]) -> str:
    """Return why a run is waiting. `Vault.restore` reads the references back from this string."""
    names = ", ".join(f"`{_name_in(reference)}`" for reference in references)
    return (
        f"{REASON_PREFIX}: `{step}` needs {' and '.join(references)}, and none is ever stored. "
        f"Resume the run with {names} as an input"
    )


def _changed_input(
    stored: dict[str, Any], given: dict[str, Any], secret_names: Collection[str]
) -> str | None:
    """Return the name of a given value that is not a secret, and differs from the stored one."""
    for name, value in given.items():
        if has_secrets(stored.get(name)):
            before = dict(_leaves(stored[name], name))
            for path, leaf in _leaves(value, name):
                is_plain = path in before and not has_secrets(before[path])
                if is_plain and canonical(leaf) != canonical(before[path]):
                    return _name_of(*path)
        elif _name_of(name) not in secret_names and canonical(value) != canonical(stored.get(name)):
            return name
    return None


def _with_given_secrets(shown: Any, given: Any) -> Any:
    """Put each secret back where it was given, since a validator may have transformed it.

    Where the two values differ in shape, the whole part becomes one `Secret`. The approved call
    then keeps its validated value there, instead of being reset to what was shown.
    """
    if not has_secrets(given):
        return shown
    if isinstance(shown, dict) and isinstance(given, dict) and not has_secrets([*given.keys()]):
        return {key: _with_given_secrets(part, given.get(key)) for key, part in shown.items()}
    if type(shown) in (list, tuple) and type(given) in (list, tuple) and len(shown) == len(given):
        return type(shown)(map(_with_given_secrets, shown, given))
    return given if isinstance(given, Secret) else Secret(as_text(with_references(given)), True)


def _map_text(convert: Callable[[str], str], leaf: Any, path: tuple[Any, ...]) -> Any:
    if isinstance(leaf, bytes):
        return convert(leaf.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    return convert(leaf) if isinstance(leaf, str) else leaf


def _unescaped(escape: re.Match[str]) -> str:
    return escape[1] or str(json.loads(f'"{escape[0]}"'))


def _strings(value: Any) -> Iterator[str]:
    for part in walk_value(value):
        if isinstance(part, str):
            yield part
        elif isinstance(part, bytes):
            yield part.decode(errors="surrogateescape")
        elif isinstance(part, Secret):
            yield part.reference
        elif isinstance(part, JsonList | JsonDict) and part.text:
            yield part.text


def _base_reference(found: re.Match[str]) -> str:
    """Return a matched reference without its encoding suffix."""
    return f"{MASK}{found['name']}:{found['id']}{MASK}"


def _name_in(reference: str) -> str:
    return reference[len(MASK) :].partition(":")[0]


def _id_in(reference: str) -> str:
    return reference.removesuffix(MASK).partition(":")[2]


def _name_of(*path: Any) -> str:
    """Return the name for a secret at a path, such as `db.password`."""
    return re.sub(r"[^\w.-]+", "_", ".".join(str(key) for key in path if key != "")) or "secret"


def _text_of(leaf: Any, *, also_strings: bool) -> str:
    """Return the text of a secret, or an empty string for any other value."""
    if isinstance(leaf, Secret):
        return leaf.get_secret_value() if leaf.has_text else ""
    return leaf if also_strings and isinstance(leaf, str) else ""


def _find_by_name(value: Any, *, also_strings: bool = False) -> dict[str, _Found]:
    """Return the secrets in a value by the names of their paths, without ambiguous names."""
    found: defaultdict[str, list[_Found]] = defaultdict(list)

    def collect(leaf: Any, path: tuple[Any, ...]) -> Any:
        if text := _text_of(leaf, also_strings=also_strings):
            found[_name_of(*path)].append(_Found(path, text))
        return leaf

    map_leaves(value, collect)
    return {name: each[0] for name, each in found.items() if len({f.text for f in each}) == 1}


def _leaves(value: Any, *path: Any) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield the path and the value of each leaf in nested dicts, lists and tuples."""
    if isinstance(value, dict | list | tuple):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(part, *path, key)
    else:
        yield path, value


def _item_digest(masked: Any, path: tuple[Any, ...]) -> str | None:
    """Identify the item of the outermost list that a path leads into, if there is one.

    A list may come back in another order, so an index alone does not identify a secret. For a
    list of bare secrets, only the length can be compared.
    """
    for key in path:
        if isinstance(masked, list | tuple):
            is_record = isinstance(masked[key], dict | list | tuple)
            text = canonical(masked[key] if is_record else len(masked))
            return hashlib.sha256(text.encode()).hexdigest()[:16]
        masked = masked.get(key) if isinstance(masked, dict) else None
    return None
