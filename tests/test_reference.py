"""The reference is complete and current, and the site's build finds broken links."""

import ast
import re
import subprocess
from pathlib import Path
from pkgutil import resolve_name
from textwrap import dedent
from types import SimpleNamespace

import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config
from mkdocs.exceptions import Abort
from support.surface import RETURNED, ROOT, public_names

import foreplan
from docs._tools import cli_page
from foreplan import Agent, tool
from foreplan.testing import ScriptedModel


def test_the_page_of_commands_is_current():
    committed = cli_page.PAGE.read_text(encoding="utf-8")
    assert committed == cli_page.page(), "run: python docs/_tools/cli_page.py"


def test_the_reference_lists_every_public_name():
    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/reference/*.md"))
    listed = [resolve_name(path) for path in re.findall(r"^::: (\S+)", text, re.MULTILINE)]
    public = [f"{module}:{name}" for module, names in public_names().items() for name in names]
    assert [
        path for path in [*public, *RETURNED.values()] if resolve_name(path) not in listed
    ] == []


async def test_the_examples_in_the_main_docstrings_run(capsys):
    weather = tool(name="weather", effect="read")(lambda city: 4)
    refund = tool(name="refund", approve=True)(lambda order: "refunded")
    model = ScriptedModel(["return weather('Oslo')"] * 3 + ["return refund('A1')"])
    names = vars(foreplan) | {"agent": Agent([weather, refund], model), "tools": []}

    async def run_example(documented):
        source = dedent(re.search(r"```python\n(.*?) *```", documented.__doc__, re.DOTALL)[1])
        code = compile(source, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if coroutine := eval(code, names):
            await coroutine
        return names.pop("run", None)

    for method in Agent.run, Agent.execute, Agent.start, Agent.stream:
        assert (await run_example(method)).output == 4
    assert (await run_example(Agent.approve)).output == "refunded"
    assert "refund {'order': 'A1'}" in capsys.readouterr().out

    names["bank"] = SimpleNamespace(charge=lambda amount, key: key)
    await run_example(foreplan.current_step)
    assert (await Agent([names["charge"]], model).execute("return charge(5)")).output
    await run_example(foreplan.Limits)
    assert names["agent"].limits.steps == 20


def build_site(page="", readme=""):
    """Build a small repository with the project's settings, and return its first page."""
    files = {
        "docs/index.md": f"# Home\n\n## Set `x.y` first\n\n{page}",
        "README.md": f"# Read me\n\n## Install\n\n{readme}",
        "examples/tools.py": "handlers[0](event)",
        ".gitignore": "private.txt",
        "private.txt": "",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    subprocess.run(["git", "init", "--quiet"], check=True)
    folders = {name: str(Path(name[:4]).absolute()) for name in ("docs_dir", "site_dir")}
    settings = {"nav": ["index.md"], "plugins": [], "strict": True, **folders}
    build(load_config(str(ROOT / "mkdocs.yml"), **settings))
    return Path("site/index.html").read_text(encoding="utf-8")


def test_a_link_out_of_the_manual_leads_to_a_page_of_the_site():
    page = "[a](../README.md#install) [b](../examples) [c](../examples/tools.py) `calls[0](x)`"
    html = build_site(page, readme="[back](docs/index.md#set-xy-first)")
    links = re.findall(r'<a href="([^"#]*)[^"]*">[abc]</a>', html)
    readme, folder, file = (Path("site", link).read_text(encoding="utf-8") for link in links)
    assert 'href="../index.html#set-xy-first"' in readme
    assert 'href="tools.py.html"' in folder
    assert "handlers" in file


@pytest.mark.parametrize(
    ("where", "link"),
    [
        ("page", "gone.md"),
        ("page", "#gone"),
        ("page", "../examples/gone.py"),
        ("page", "../README.md#gone"),
        ("page", "../private.txt"),
        ("readme", "docs/gone.md"),
        ("readme", "docs/index.md#gone"),
    ],
)
def test_a_broken_link_fails_the_build(where, link, caplog):
    with pytest.raises(Abort):
        build_site(**{where: f"[text]({link})"})
    assert Path(link).name in caplog.text
