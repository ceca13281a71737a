import json
import logging
from pathlib import Path

import pytest
from support.turns import ScriptedAgents, call, final, lead, write_agent

from foreplan import Agent
from foreplan.agents.files.parser import read_agent_file
from foreplan.engine import Turns
from foreplan.errors import InputError
from foreplan.testing import ScriptedModel

TEMPLATE_IN_FRONT_MATTER = """---
name: clerk
description: Looks things up.
tools:
  - name: search
  - name: price
user_prompt_template: "Find {{thing}}{{#if shop}} at {{shop}}{{/if}}."
planning:
  enabled: true
---
Be brief.
---
Be kind.
"""
TEMPLATE_IN_BODY = """id: clerk
role: Looks things up.
parameters:
  thing: {description: What to find}
  count: {type: integer, default: 2}
tools: {search: {}, price: true, charge: false, mail: {enabled: no}}
---
Be brief.
```yaml
---
```
---
Find {{ thing }}{{#if shop}} at {{shop}}{{/if}}.
"""


async def first_message_of(text, goal=None, **inputs):
    Path("a.md").write_text(text)
    model = ScriptedModel([json.dumps(final())])
    await Agent.from_file("a.md", model=model).run(goal, inputs=inputs)
    return model.requests[0].messages[-1].content


@pytest.mark.parametrize(
    ("text", "instructions"),
    [
        (TEMPLATE_IN_FRONT_MATTER, "Be brief.\n---\nBe kind."),
        (TEMPLATE_IN_BODY, "Be brief.\n```yaml\n---\n```"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_both_dialects_read_alike(text, instructions, encoding):
    Path("a.md").write_text(text, encoding=encoding, newline="\r\n")
    read = read_agent_file(Path("a.md"))
    assert (read.id, read.description) == ("clerk", "Looks things up.")
    assert (read.instructions, list(read.tools)) == (instructions, ["search", "price"])
    assert read.first_message(None, {"thing": "a lamp"}, 8192) == "Find a lamp."
    assert read.first_message(None, {"thing": "it", "shop": "Oslo"}, 8192) == "Find it at Oslo."


def test_a_sidecar_overrides_only_the_defaults_that_it_names():
    Path("plain.md").write_text("Just instructions.")
    read = read_agent_file(Path("plain.md"))
    assert (read.id, read.turns) == ("plain", Turns(max_steps=50, max_plans=5, step_seconds=300))

    write_agent("a", planning={"enabled": True, "max_steps": 9})
    Path("a.json").write_text('{\n\t"planning": {"step_timeout_seconds": 0}\n}')
    assert read_agent_file(Path("a.md")).turns == Turns(plans=True, max_steps=9, step_seconds=None)


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ("id: a\ntool: [search]", r"line 3: there is no key `tool`. Did you mean `tools`"),
        ("planning:\n  enabled: true\n  max_step: 3", r"line 4: .* Did you mean `max_steps`"),
        ("planning:\n  enabled: maybe", r"line 3: `enabled` must be true or false"),
        ("planning:\n  max_steps: many", r"line 3: `max_steps` must be a number from 1"),
        ("parameters:\n  a:\n    type: strng", r"line 4: .* Did you mean `string`"),
        ("parameters:\n  a: {type: int, default: x}", r"line 3: the default does not fit"),
        (
            "tools:\n  - search\n  - prise",
            r"line 4: there is no tool `prise`. Did you mean `price`",
        ),
        ("tools: [mcp__git__git_log]", r"line 2: .* --mcp .mcp.json"),
        ("subagents: [helpr]", r"line 2: there is no agent `helpr`. Did you mean `helper`"),
        ("skills: [tidy]", r"line 2: there is no skill `tidy`"),
        ("ref_resolution: strikt", r"line 2: .* Did you mean `strict`"),
        ("id: a\nid: b", r"line 3: `id` is given twice"),
        ("id: a\ndescription: one: two", r"line 3: not valid YAML"),
        ("user_prompt_template: {{x}}", r"line 2: `user_prompt_template` must be text"),
        ("id: a\n---\nHi\n---\n\n{{#if x}} open", r"line 7: `{{#if x}}` has no end"),
        ("id: a\n---\nHi\n---\n{{#each x}}", r"line 6: `{{#each x}}` is not allowed here"),
        (
            "tools: {price: {requires_approval: true}}",
            r"line 2: there is no key `requires_approval`",
        ),
        ("context_tokens: 12", r"line 2: the context size"),
        ("response_mode: txt", r"line 2: .* Did you mean `text`"),
        ("user_prompt_template: |\n  Hi\n  {{#each x}}", r"line 4: `{{#each x}}`"),
        ("a: &a [*a]", r"too large or too deep"),
    ],
)
def test_an_error_names_the_file_the_line_and_a_close_match(office, head, message):
    write_agent("helper")
    Path("lead.md").write_text(f"---\n{head}\n---\nHi")
    with pytest.raises(InputError, match=rf"lead\.md, .*{message}"):
        lead(office, ScriptedAgents())


def test_an_error_in_a_sidecar_names_its_line():
    write_agent("a")
    Path("a.json").write_text('{\n  "temprature": 1\n}')
    with pytest.raises(InputError, match=r"a\.json, line 2: .* Did you mean `temperature`"):
        Agent.from_file("a.md")


async def test_inputs_are_checked_and_filled_in():
    text = TEMPLATE_IN_BODY.replace("tools:", "#").replace("{{ thing }}", "{{count}} of {{thing}}")
    assert await first_message_of(text, thing=7) == "Find 2 of 7."
    assert await first_message_of(text, "a lamp") == "Find 2 of a lamp."
    assert (
        await first_message_of(text, "Hurry.", thing="{{count}}")
        == "Find 2 of {{count}}.\n\nHurry."
    )
    with pytest.raises(InputError, match=r"needs the input `thing`.*`thng`"):
        await first_message_of(text, thng="x")
    with pytest.raises(InputError, match=r"`count` of `clerk` must be int"):
        await first_message_of(text, thing="x", count="two")


async def test_with_no_template_the_goal_and_inputs_make_the_message():
    assert (
        await first_message_of("Hi", "Sum these.", numbers=[1, 2])
        == "Sum these.\n\nInputs:\nnumbers: [1, 2]"
    )


async def test_a_template_with_no_value_warns_unless_it_is_strict(caplog):
    assert await first_message_of("---\n---\nHi\n---\nA{{x}}B \\{{y}}") == "AB {{y}}"
    assert "{{x}} in the template" in caplog.text
    with pytest.raises(InputError, match="needs the input `x`"):
        await first_message_of("ref_resolution: strict\n---\nHi\n---\n{{x}}")


async def test_an_agent_has_only_the_tools_that_it_lists(office):
    write_agent("lead", tools=["*price"])
    model = ScriptedAgents(lead=[(call("charge", amount=1), call("price", id=2)), final()])
    await lead(office, model).run("Go")
    assert office.calls == [("price", 2)]
    assert "there is no tool `charge`" in model.last_message("lead", 1)
    assert "charge" not in model.requests["lead"][0].text


async def test_a_named_model_overrides_the_sidecars(caplog):
    write_agent("a")
    Path("a.json").write_text('{"model": "ollama:small", "temperature": 0.5}')
    assert Agent.from_file("a.md").model.name == "ollama:small"
    model = ScriptedModel(["Hello"])
    await Agent.from_file("a.md", model=model).run("Hi")
    assert model.requests[0].temperature == 0.5

    Path("a.json").write_text('{"model": "gpt-4o"}')
    assert Agent.from_file("a.md").model.name.startswith("local:")
    assert "names no provider" in caplog.text


async def test_each_raw_reply_is_logged_before_it_is_checked(caplog):
    write_agent("a")
    with caplog.at_level(logging.DEBUG, "foreplan"):
        await Agent.from_file("a.md", model=ScriptedModel(['{"kind": oops', "Fine"])).run("Hi")
    assert '{"kind": oops' in caplog.text


async def test_an_input_that_the_model_will_not_see_is_warned_of(caplog):
    await first_message_of(
        "parameters: {occasion: {required: no}}\n---\nHi\n---\n{{occasion}}", ocasion="x"
    )
    assert "leaves out `ocasion`. Did you mean `occasion`?" in caplog.text
    await first_message_of("Hi", story="word " * 9000)
    assert "saw the input `story` without its middle" in caplog.text


def test_a_sub_agent_is_found_by_its_id_and_takes_only_the_names_that_it_knows():
    Path("code_review.md").write_text("id: reviewer\n---\nHi\n---\n{{city}}")
    write_agent("lead", subagents=["reviewer"])
    [diagnostic] = Agent.from_file("lead.md").check("reviewer(ctiy='a')").faults
    assert "Did you mean `city`" in diagnostic.message
