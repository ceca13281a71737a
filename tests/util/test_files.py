"""Each kind of input file is read the same however it was saved, or rejected with the cause."""

import codecs
import json
import shutil
import unicodedata
from pathlib import Path

import pytest
from support import pddl

from foreplan import Plan, PlanError
from foreplan._util.files import read_text
from foreplan.agents.files.parser import read_agent_file
from foreplan.agents.files.skills import read_skill
from foreplan.agents.library import PlanLibrary
from foreplan.classical import validate
from foreplan.documents import DocumentIndex
from foreplan.errors import InputError
from foreplan.evals import load_cases
from foreplan.evals.questions import load_questions
from foreplan.models import Message, Request
from foreplan.models.recording import Recorder, ReplayModel
from foreplan.plan.formats.outline import outline_of
from foreplan.testing import ScriptedModel
from foreplan.tools import load_tools
from foreplan.tools.mcp.config import read_config

AGENT = "---\nid: café\ntools:\n  - weather\nplanning:\n  max_steps: 7\n---\nBe a guide.\n"
SCRIPT = 'a = find("café")\nif a:\n    b = tell(a)\nsend("done")\n'
SERVERS = '{\n"mcpServers": {"a": {"command": "café", "args": ["http://b", "c,]"]}}\n}\n'
QUESTIONS = [("Which café?", ("Zoë's",)), ("When, then?", ("1998",))]
TABLE = 'question,answer\nWhich café?,Zoë\'s\n"When, then?",1998\n'
RECORDS = [{"question": question, "answer": answer} for question, (answer,) in QUESTIONS]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def write_file(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def tools_called(path):
    return [step.tool for step in Plan.load(path).steps]


def goals(path):
    return [subtask.description for subtask in outline_of(Plan.load(path).steps)]


def agent(path):
    read = read_agent_file(path)
    return read.id, list(read.tools), read.turns.max_steps, read.instructions


def sidecar(path):
    return read_agent_file(write_file(path.with_name("guide.md"), AGENT)).model


def skill(path):
    read = read_skill(path)
    return read.description, *read.allow_lists, read.body()


def case(path):
    [read] = load_cases(path.parent)
    return read.inputs, read.prompt, read.criteria


def questions(path):
    return [(quiz.question, quiz.answers) for quiz in load_questions(path)]


def servers(path):
    return [(server.command, server.args) for server in read_config(path)]


def passages(path):
    return [(found.heading, found.text) for found in DocumentIndex(path.parent).search("opens", 3)]


def domain(path):
    return validate(path, pddl.files()[1], pddl.CROSSING).cost


def actions(path):
    return validate(*pddl.files(), path).cost


OPENS = [("Café", "It opens.")]
KINDS = {
    "a.plan": (SCRIPT, tools_called, ["find", "tell", "send"]),
    "plan.json": ('{"steps": [\n{"id": "a", "tool": "café"}]}\n', tools_called, ["café"]),
    "list.md": ("1. Find a café\n2. Book it\n", goals, ["Find a café", "Book it"]),
    "agent.md": (AGENT, agent, ("café", ["weather"], 7, "Be a guide.")),
    "guide.json": ('{\n"model": "café"\n}\n', sidecar, "café"),
    "skill.md": (
        "---\ndescription: Café\nallowed-tools: a\n---\nPay.\n",
        skill,
        ("Café", ("a",), "Pay."),
    ),
    "case.md": (
        "---\ninputs:\n  at: café\n---\nGo.\n---\nWell.\n",
        case,
        ({"at": "café"}, "Go.", "Well."),
    ),
    "quiz.csv": (TABLE, questions, QUESTIONS),
    "quiz.jsonl": (LINES, questions, QUESTIONS),
    "quiz.json": (json.dumps(RECORDS, indent=2, ensure_ascii=False), questions, QUESTIONS),
    "mcp.json": (SERVERS, servers, [("café", ["http://b", "c,]"])]),
    "doc.md": ("# Café\n\nIt opens.\n", passages, OPENS),
    "doc.html": ("<h1>Café</h1>\n<p>It opens.</p>\n", passages, OPENS),
    "doc.jsonl": ('{"title": "Café", "text": "It opens."}\n', passages, OPENS),
    "tools.py": ("def café():\n    pass\n", lambda path: load_tools(path)[0].spec.name, "café"),
    "ferry.pddl": ("; café\n" + pddl.DOMAIN, domain, 3),
    "crossing.txt": ("; café\n" + "\n".join(pddl.CROSSING) + "\n", actions, 3),
}
ENCODERS = {
    "plain": str.encode,
    "with a mark": lambda text: text.encode("utf-8-sig"),
    "for Windows": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "for old Macs": lambda text: text.replace("\n", "\r").encode(),
    "with blank lines": lambda text: f"\n\n{text}\n  \n".encode(),
    "with spaces at the ends": lambda text: text.replace("\n", " \n").rstrip().encode(),
}


@pytest.mark.parametrize("name", KINDS)
def test_encoding_line_endings_and_file_name_do_not_change_the_result(name):
    text, read, expected = KINDS[name]
    for style, save in ENCODERS.items():
        spelled = name if style == "plain" else name.upper()
        assert read(write_file(f"Zoë's [new] files {style}/{spelled}", save(text))) == expected, (
            style
        )


def fenced(text):
    return f"```text\n{text.rstrip()}\n```\n"


def decomposed(text):
    return unicodedata.normalize("NFD", text)


def from_a_web_page(text):
    return text.replace(" ", "\xa0")


@pytest.mark.parametrize(
    ("name", "change"),
    [
        *((name, fenced) for name in KINDS if not name.startswith(("doc", "tools"))),
        *((name, decomposed) for name in ("agent.md", "case.md", "quiz.csv", "doc.md", "doc.html")),
        *((name, from_a_web_page) for name in ("a.plan", "list.md", "mcp.json", "ferry.pddl")),
        ("agent.md", lambda text: text.replace("  ", "\xa0\xa0").replace(": ", ":\xa0")),
        ("agent.md", lambda text: text.replace("max_steps", "Max-Steps")),
        ("agent.md", lambda text: "<!-- mine -->\n<!-- all mine -->\n" + text),
        ("agent.md", lambda text: "  " + text.replace("\n", "\n  ")),
        ("skill.md", lambda text: text.replace("allowed-tools", "Allowed_Tools")),
        ("mcp.json", lambda text: "// mine\n" + text.replace("]}}", "],}} /* a, */,")),
        ("plan.json", lambda text: text.replace("{", '{"version": 1.0, ', 1)),
        (
            "quiz.csv",
            lambda text: "sep=;\nMy quiz\n\n" + text.replace(",", ";").replace("; ", ", "),
        ),
        ("quiz.csv", lambda text: text.replace("\n", "\n,\n\ufeff Question ,ANSWER\n", 2)),
        ("quiz.jsonl", lambda text: text.replace('"1998"', "1998.0").replace("\n", ",\n")),
        ("quiz.jsonl", lambda text: json.dumps(RECORDS, indent=2)),
        ("ferry.pddl", lambda text: text.upper().replace("-", "\N{EN DASH}")),
    ],
)
def test_editor_and_copy_paste_artifacts_do_not_change_the_result(name, change):
    text, read, expected = KINDS[name]
    assert read(write_file(f"files/{name}", change(text))) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("agent.md", AGENT.encode("cp1252"), "line 2, is not UTF-8"),
        ("a.plan", "a = b()\0\0", "NUL bytes.*Save it as UTF-8"),
        ("agent.md", r"{\rtf1\ansi Be a guide.}", "rich text.*Save it as plain text"),
        ("agent.md", AGENT.replace("---", "\N{EM DASH}"), "between lines of `---`"),
        ("agent.md", "# Guide\n" + AGENT, "comes first"),
        ("agent.md", "+++\nid = 'a'\n+++\nHi", "front matter is YAML"),
        ("agent.md", AGENT.replace("café", "\x1b[32m"), "line 2: .* U\\+001B"),
        ("agent.md", AGENT.replace("tools", "ID"), "`ID` is given twice"),
        ("case.md", "---\ninputs: {<<: {a: 1}}\n---\n", "`<<` merges nothing"),
        ("case.md", '---\nplan: "a\\0/b"\n---\n', "there is no file"),
        ("case.md", f"---\nplan: {'a' * 300}/b\n---\n", "there is no file"),
        ("mcp.json", SERVERS.replace('"a"', "“a”"), "line 2: .* straight double quotes"),
        ("mcp.json", SERVERS.replace("café", r"C:\Users"), "each backslash twice"),
        ("mcp.json", SERVERS.replace("café", r"C:\new"), "lone backslash"),
        ("mcp.json", SERVERS.replace("café", "${config:key}"), "only an editor"),
        ("mcp.json", SERVERS.replace("args", "command"), "`command` appears twice"),
        ("mcp.json", SERVERS.replace('"args"', '"cwd": "~no one", "args"'), "Write the path out"),
        ("mcp.json", SERVERS[:-3], "Is it cut off"),
        ("quiz.csv", "question,answer,Answer\na,b,c", "two columns named `answer`"),
        ("quiz.csv", "My quiz\n\n" + TABLE.replace('"', ""), "line 5, has more cells"),
        ("quiz.csv", 'question,answer\na,"[""a"",' + "[" * 5000 + '"', "line 2, needs"),
        ("quiz.jsonl", '{"question": "a", "answer": NaN}', "line 1, needs"),
        ("ferry.pddl", pddl.DOMAIN + pddl.PROBLEM, "a file of its own"),
        ("plan.json", '{"steps": [],}', "Take out the comma"),
        (
            "plan.json",
            '[{"id": "a", "value": "{{}}"}, {"id": "b", "tool": "c", "after": "a"}]',
            "plain braces.$",
        ),
        ("list.md", "|id|description|\n|---|---x|\n|1|Go|", "line 2: `---` is no id"),
        # Neither may be mistaken for prose, and be dropped.
        ("a.plan", SCRIPT.replace("send", "\u200bsend"), "line 4: .* U\\+200B"),
        ("a.plan", SCRIPT.replace('("done")', "\uff081\uff09"), "line 4: .*U\\+FF08"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_an_invalid_or_ambiguous_file_is_rejected_with_its_cause(name, content, message):
    with pytest.raises((InputError, PlanError), match=message):
        KINDS[name][1](write_file(f"files/{name}", content))


def test_a_file_is_found_as_windows_and_macos_would_find_it():
    plan = write_file(decomposed("plans/Café.PLAN"), SCRIPT)
    [read] = load_cases(write_file("a.md", "---\nplan: plans\\café\n---\n"))
    assert read.plan.samefile(plan)


def test_a_saved_plan_survives_a_copy_through_another_system():
    saved = PlanLibrary(shutil.copytree(Path(__file__).parents[1] / "fixtures/saved-v1", "plans"))
    write_file("copies/trip.JSON", ENCODERS["for Windows"](read_text(Path("plans/trip.json"))))
    write_file("copies/._trip.json", b"\0\5\26\7")
    assert PlanLibrary("copies").names() == ["trip"]
    assert PlanLibrary("copies").load("trip") == saved.load("trip")


@pytest.mark.parametrize(
    "change", [str.rstrip, "```json\n{}```".format, "[{}]".format, "// Approved\n{}".format]
)
async def test_an_edited_recording_is_replayed_and_can_be_added_to(change):
    path, asked = Path("calls.jsonl"), [Request((Message("user", text),)) for text in "ab"]
    await Recorder(path).wrap(ScriptedModel(["one"])).complete(asked[0])
    write_file(path, change(path.read_text()))
    assert (await ReplayModel(path).complete(asked[0])).text == "one"
    await Recorder(path, append=True).wrap(ScriptedModel(["two"])).complete(asked[1])
    assert [(await ReplayModel(path).complete(one)).text for one in asked] == ["one", "two"]


@pytest.mark.parametrize(
    ("value", "hint"),
    [('\xa0"a"', "no-break space"), ("\u201ca\u201d", "curly quote"), (r'"C:\Users"', "backslash")],
)
def test_a_mistyped_line_of_toml_is_rejected_with_its_cause(value, hint):
    with pytest.raises(InputError, match=f"line 2.*{hint}"):
        read_config(write_file("config.toml", f"[mcp_servers.a]\ncommand ={value}\n"))


def test_a_page_may_leave_its_tags_open():
    assert (
        passages(write_file("files/a.html", "<h1>Café</h1>" + "<div>" * 3000 + "It opens."))
        == OPENS
    )


def test_a_page_in_undeclared_utf_8_is_not_read_in_another_encoding():
    text = "It opens. Nege \N{WOMAN}\N{ZERO WIDTH JOINER}\N{PERSONAL COMPUTER} \u2705"
    page = write_file("files/a.html", f"<h1>Café</h1>\n<p>{text}</p>\n")
    assert passages(page) == [("Café", text)]


def test_a_document_on_one_line_is_no_heading():
    assert {heading for heading, _ in passages(write_file("files/a.md", "# It opens. " * 200))} == {
        ""
    }
