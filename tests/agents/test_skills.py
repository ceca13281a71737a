from pathlib import Path

import pytest
from support.turns import (
    NO_REFLECTION,
    ScriptedAgents,
    call,
    final,
    lead,
    step,
    submit,
    write_agent,
)

from foreplan import Agent
from foreplan.errors import InputError

pytestmark = pytest.mark.both_drivers

USE = {"kind": "invoke_skill", "skill_name": "haggle", "parameters": {"goal": "A lamp"}}


def write_skill(folder, more=""):
    Path(folder).mkdir(parents=True)
    text = f"---\nname: haggle\ndescription: Gets a better price.\nlicense: MIT\n{more}---\n"
    Path(folder, "SKILL.md").write_text(text + "You are haggle. Offer half.")


@pytest.mark.parametrize("folder", ["haggle", "skills/haggle", "skills/other-name"])
async def test_a_skills_body_is_loaded_only_on_use(office, folder):
    write_skill(folder)
    write_agent("lead", skills=["haggle"])
    model = ScriptedAgents(lead=[USE, final()])
    assert (await lead(office, model).run("Buy")).status == "completed"
    first, second = (request.text for request in model.requests["lead"])
    assert ("Gets a better price." in first, "Offer half" in first) == (True, False)
    assert "Offer half" in second


async def test_as_a_step_a_skill_is_a_run_with_its_callers_tools(office):
    write_skill("skills/haggle")
    write_agent("lead", skills=["haggle"], tools=["price", "note"], planning=NO_REFLECTION)
    plan = submit({"id": "deal", **USE}, step("told", "note", text="{{deal.message}}"))
    haggle = [(call("charge", amount=1), call("price", id=2)), final("Half")]
    await lead(office, ScriptedAgents(lead=[plan, final()], haggle=haggle)).run()
    assert office.calls == [("price", 2), ("note", "Half")]


async def test_a_script_calls_a_skill_whose_effect_is_that_of_the_tools_it_allows(office):
    write_skill("library/haggle", "allowed-tools: price, quote\n")
    agent = Agent(
        office.agent().tools.values(), ScriptedAgents(haggle=[final("Half")]), skills=["library"]
    )
    assert agent.specs[-1].effect == "read"
    assert (await agent.execute("return haggle(goal='A lamp').message")).output == "Half"


@pytest.mark.local("a skill's tools are chosen when it is loaded")
@pytest.mark.parametrize(
    "line", ["disallowed-tools: charge", "disallowed_tools: [Charge(9*)]", "disallowed-tools: ch*"]
)
async def test_a_skill_never_calls_a_disallowed_tool_even_in_a_tool_loop(office, line):
    write_skill("skills/haggle", f"{line}\n")
    write_agent("lead", skills=["haggle"], tools=["price", "charge"])
    haggle = [(call("charge", amount=1), call("price", id=2)), final("Half")]
    await lead(office, ScriptedAgents(lead=[USE, final()], haggle=haggle)).run("Buy")
    assert office.calls == [("price", 2)]


def test_a_skill_needs_a_description():
    Path("a").mkdir()
    with pytest.raises(InputError, match="there is no skill in a"):
        Agent(skills=["a"])
    Path("a/SKILL.md").write_text("---\nname: a\n---\nDo it.")
    with pytest.raises(InputError, match=r"SKILL\.md, line 2: a skill needs a `description`"):
        Agent(skills=["a"])


def read_file(path, **more):
    return call("read_skill_file", skill="haggle", path=path, **more)


def bundle(**files):
    write_skill("skills/haggle")
    for name, text in ({"notes/prices.md": "Start at ten."} | files).items():
        Path("skills/haggle", name).parent.mkdir(parents=True, exist_ok=True)
        Path("skills/haggle", name).write_text(text, encoding="utf-8")


@pytest.mark.parametrize(
    "path", ["notes/prices.md", r".\notes\Prices.md#top", "${CLAUDE_SKILL_DIR}/notes/prices.md"]
)
async def test_a_tool_loop_reads_a_bundled_file_on_demand(office, path):
    bundle()
    write_agent("lead", skills=["haggle"])
    model = ScriptedAgents(lead=[USE, read_file(path), final()])
    await lead(office, model).run("Go")
    loaded = model.requests["lead"][1].text
    assert "notes/prices.md" in loaded and "Start at ten" not in loaded
    assert "Start at ten." in model.last_message("lead")


async def test_a_skill_that_is_a_step_reads_its_files_and_its_caller_gains_no_tool(office):
    bundle()
    model = ScriptedAgents(haggle=[read_file("notes"), read_file("notes/prices.md"), final()])
    agent = Agent([], model, skills=["skills"])
    await agent.execute("haggle(goal='A lamp')")
    assert '"text": "notes/prices.md"' in model.last_message("haggle", 1)
    assert "Start at ten." in model.last_message("haggle")
    assert [spec.name for spec in agent.specs] == ["haggle"]
    assert agent.check("read_skill_file('haggle', 'notes')").faults


@pytest.mark.local("the folder is checked inside the tool")
async def test_nothing_outside_a_skills_folder_is_read(office):
    bundle(**{".env": "zebra7", ".git/config": "zebra7", "in/SKILL.md": "Hi", "in/a.md": "zebra7"})
    (secret := Path("skills/haggle-private/key.txt")).parent.mkdir()
    secret.write_text("zebra7")
    for name, target in ("link", secret), ("folder", secret.parent), ("env", "skills/haggle/.env"):
        Path("skills/haggle", name).symlink_to(Path(target).absolute())
    paths = ["../haggle-private/key.txt", r"notes\..\..\haggle-private\key.txt", "..", "a\0b"]
    paths += [str(secret.absolute()), "link", "folder/key.txt", "env", ".ENV", ".git/config"]
    paths += ["in/a.md", "a" * 5000]
    write_agent("lead", skills=["haggle"])
    model = ScriptedAgents(lead=[USE, *map(read_file, paths), final()])
    await lead(office, model).run("Go")
    assert model.last_message("lead", 1).count("\n" + "notes/prices.md") == 1
    assert "zebra7" not in model.requests["lead"][-1].text
    for turn in range(len(paths)):
        assert "folder has no file" in model.last_message("lead", turn + 2)


@pytest.mark.local("the parts are cut inside the tool")
async def test_a_long_file_comes_in_parts_that_are_shown_whole(office):
    text = "".join(f'Line {number}: "é"\n' for number in range(700))
    bundle(**{"long.md": text})
    write_agent("lead", skills=["haggle"])
    start, parts = 0, []
    while start is not None:
        model = ScriptedAgents(lead=[read_file("long.md", start=start), final()])
        run = await lead(office, model).run("Go")
        result = run.steps["call1"].result
        start, parts = result["next_start"], [*parts, result["text"]]
        assert not run.warnings
    assert ("".join(parts), len(parts) > 1) == (text, True)


async def test_a_skill_that_only_a_person_may_start_waits_for_one(office):
    write_skill("skills/haggle", "disable-model-invocation: true\n")
    write_agent("lead", skills=["haggle"])
    model = ScriptedAgents(lead=[USE, final()], haggle=[final("Half")])
    run = await lead(office, model).run("Go")
    assert (run.status, list(model.requests)) == ("waiting", ["lead"])
    assert (await lead(office, model).approve(run.id, "call1")).status == "completed"


@pytest.mark.local("a skill's tools are chosen when it is loaded")
async def test_a_skill_keeps_its_users_approvals_and_loses_the_tools_that_it_hooks(office):
    write_skill("skills/haggle", "hooks: {PreToolUse: [{matcher: note}]}\n")
    write_agent("lead", skills=["haggle"], tools=["charge", "note"], permissionMode="default")
    model = ScriptedAgents(lead=[USE], haggle=[(call("note", text="a"), call("charge", amount=1))])
    run = await lead(office, model).run("Go")
    assert "there is no tool `note`" in model.last_message("haggle")
    assert (run.status, office.calls) == ("waiting", [])


def test_an_unusable_skill_is_left_out_of_a_folder_and_refused_alone(caplog):
    write_skill("skills/haggle", "hooks: {Stop: [{hooks: []}]}\n")
    Path("skills/plain").mkdir()
    Path("skills/plain/SKILL.md").write_text("# Plain\n\nSays it\nplainly.\n\nBe brief.")
    [spec] = Agent(skills=["skills"]).specs
    assert (spec.name, spec.description) == ("plain", "Says it plainly.")
    assert "A skill is left out" in caplog.text
    with pytest.raises(InputError, match="`Stop` hook"):
        Agent(skills=["skills/haggle"])
