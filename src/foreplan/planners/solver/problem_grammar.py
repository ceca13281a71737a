"""A grammar that leads a small model through the translation of a description, clause by clause.

The description is split into clauses. Each is inserted into the reply as a PDDL comment, and the
model may then write only facts made of the domain's predicates and the words of that clause. The
clauses about the initial state come first, then a question for each object whose type is still
ambiguous, and then the clauses about the goal.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from foreplan._util.language import content_words, is_negated
from foreplan.classical.parser import Domain, Parameters
from foreplan.classical.syntax import Group, parse
from foreplan.models.gbnf import Rules, terminal
from foreplan.models.protocol import Constraint

_OPENING = "(:init\n"
_TYPE_QUESTION = "the kind of "

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_CLAUSE_END = re.compile(r"(?:[,;:] +(?:and +)?| and )")
_GOAL_CUE = re.compile(r"\b(?:goal|aim|wants?|should|must|needs?|in the end)\b", re.IGNORECASE)
_STATE_CUE = re.compile(
    r"\b(?:initial(?:ly)?|now|currently|at (?:the start|first))\b", re.IGNORECASE
)
_LEAD_IN = re.compile(r"\b(?:that|the following|as follows):?$", re.IGNORECASE)
_NAME = re.compile(r"[^\W\d_][\w-]*")
_MIN_CLAUSE_WORDS = 3


class ProblemGrammar:
    """A `Grammar` for the `:init` and `:goal` (or `:htn`) sections of one described problem."""

    def __init__(self, domain: Domain, description: str) -> None:
        self._domain = domain
        derived = {rule.group_at(1).head for rule in domain.derived}
        self._predicates = {k: v for k, v in domain.predicates.items() if k not in derived}
        self._tasks = {name: task.parameters for name, task in domain.tasks.items()}
        self._clauses = split_clauses(description, domain.predicates)

    def __call__(self, so_far: str) -> Constraint | None:
        """Return the constraint on the next part of the reply, or `None` when it is complete."""
        if not so_far:
            return Constraint("", f"root ::= {terminal(_OPENING)}\n")
        state, has_goal, goal = so_far.partition(self._goal_opening)
        if not has_goal:
            comments = [c.text for c in self._clauses if not c.is_goal]
            comments += [_TYPE_QUESTION + name for name in self._type_options(state)]
            if (done := state.count("\n;")) < len(comments):
                return self._next(so_far, comments[done], self._predicates)
            so_far += self._goal_opening
        goal_clauses = [clause.text for clause in self._clauses if clause.is_goal]
        if (done := f"\n{goal}".count("\n;")) < len(goal_clauses):
            known = {*self._objects(state), *dict(self._domain.constants)}
            heads = self._tasks or self._predicates
            if known.isdisjoint(
                candidate_names(goal_clauses[done])
            ):  # such as "your goal is to tidy up"
                heads = {head: parameters for head, parameters in heads.items() if not parameters}
            return self._next(so_far, goal_clauses[done], heads)
        return None if so_far.endswith("\n))") else Constraint(so_far, 'root ::= "))"\n')

    @property
    def _goal_opening(self) -> str:
        return ")\n(:htn :subtasks (and\n" if self._tasks else ")\n(:goal (and\n"

    def _objects(self, state: str) -> dict[str, str]:
        lines = (line for line in state.splitlines() if line.startswith("(") and line.endswith(")"))
        return infer_types(parse("\n".join(lines), "the facts"), self._domain)

    def _type_options(self, state: str) -> dict[str, list[str]]:
        """Return the possible types of each object whose type the facts leave ambiguous."""
        domain, fluents = self._domain, self._domain.fluents
        types = self._objects(state)
        # An untyped domain uses static unary predicates as its types.
        static = [k for k, v in self._predicates.items() if len(v) == 1 and k not in fluents]
        kinds = {
            n: domain.subtypes(kind) if domain.parents else static for n, kind in types.items()
        }
        return {name: options for name, options in kinds.items() if options}

    def _next(self, so_far: str, clause: str, heads: Mapping[str, Parameters]) -> Constraint:
        """Insert a clause as a comment, and allow the facts that it could state, or none."""
        rules = Rules()
        if clause.startswith(_TYPE_QUESTION):
            name = clause.removeprefix(_TYPE_QUESTION)
            options = [terminal(f"({kind} {name})\n") for kind in self._type_options(so_far)[name]]
            most = 1
        else:
            options = list(self._facts(clause, heads, rules))
            most = 1 + 2 * clause.count(" and ")
        facts = rules.choice(options)
        root = rules.choice([facts and f"{facts}{{1,{most}}}", r'"\n"'])
        return Constraint(f"{so_far}; {clause}\n", rules.render(root))

    def _facts(self, clause: str, heads: Mapping[str, Parameters], rules: Rules) -> Iterator[str]:
        constants = [name for name, _ in self._domain.constants]
        names = [name for name in candidate_names(clause) if name not in heads or name in constants]
        value = rules.choice(map(terminal, names))
        spelled = {head: heads[head] for head in heads if _is_spelled_out(head, clause)}
        for head, parameters in (heads if " and " in clause else spelled or heads).items():
            if len(parameters) <= len(names):
                fact = terminal(f"({head}") + f' " " {value}' * len(parameters) + ' ")"'
                yield rf'"(not " {fact} ")\n"' if is_negated(clause) else rf'{fact} "\n"'


def infer_types(facts: Group, domain: Domain) -> dict[str, str]:
    """Return each object's type: the narrowest that the predicates it appears in require."""
    signatures = domain.predicates | domain.functions
    signatures |= {name: task.parameters for name, task in domain.tasks.items()}
    uses: defaultdict[str, list[str]] = defaultdict(list)
    for fact in facts.walk():
        for term, (_, types) in zip(fact[1:], signatures.get(fact.head, ()), strict=False):
            if isinstance(term, str) and term[0] != "?" and term not in dict(domain.constants):
                uses[term] += types[:1]
    return {
        n: max(types, key=lambda kind: len(domain.supertypes([kind]))) for n, types in uses.items()
    }


class Clause(NamedTuple):
    """A clause of a description, and whether it is about the goal or the initial state."""

    text: str
    is_goal: bool


def split_clauses(description: str, predicates: Collection[str]) -> list[Clause]:
    """Split a description into clauses.

    The goal starts at a sentence with a cue such as "want", and lasts until one with a cue such as
    "currently". With no cue, it is the last sentence. A lead-in such as "I know that" is left out,
    or the model would make an object of one of its words.
    """
    sentences = [s.strip(" .!") for s in _SENTENCE_END.split(description) if s.strip(" .!")]
    has_goal_cue, is_goal, clauses = _GOAL_CUE.search(description), False, []
    for number, sentence in enumerate(sentences, start=1):
        is_goal = bool(_GOAL_CUE.search(sentence)) or (is_goal and not _STATE_CUE.search(sentence))
        is_goal |= not has_goal_cue and number == len(sentences)
        clauses += [Clause(text, is_goal) for text in _split_sentence(sentence, predicates)]
    return [clause for clause in clauses if not _LEAD_IN.search(clause.text)]


def candidate_names(text: str) -> list[str]:
    """Return the words that could name an object. Single letters count, so `a` does too."""
    words = dict.fromkeys(_NAME.findall(text.lower()))
    return [word for word in words if content_words(word) or len(word) == 1]


def _is_spelled_out(predicate: str, clause: str) -> bool:
    """Return whether two adjacent words form the name, as "in the dock" does for `in-dock`."""
    words = [word for word in _NAME.findall(clause.lower()) if word not in ("the", "is", "are")]
    return re.sub("[-_]", "", predicate) in map("".join, pairwise(words))


def _split_sentence(sentence: str, predicates: Collection[str]) -> Iterator[str]:
    """Yield the clauses. A very short part, like "a" in "a and b are red", joins the next."""
    pending = ""
    for part in _CLAUSE_END.split(sentence):
        words = part.lower().split()
        pending = f"{pending} and {part}" if pending else part
        if len(words) >= _MIN_CLAUSE_WORDS or any(word in predicates for word in words):
            yield pending
            pending = ""
    yield from filter(None, [pending])
