"""`--help` leads a newcomer to the right command, and its examples can be copied."""

import re
import shlex

import pytest
from support.cli import foreplan
from typer.main import get_command

from foreplan.cli.app import app
from foreplan.cli.help import OPTION_SECTIONS

COMMANDS = get_command(app).commands


def sections(*command):
    """Return the terms of each section of a help text, by its title."""
    found = re.findall(r"^(\S.*):\n((?: .*\n)+)", help_of(*command), re.MULTILINE)
    return {title: re.findall(r"^  (\S+)", rows, re.MULTILINE) for title, rows in found}


def help_of(*command):
    result = foreplan(shlex.join([*command, "--help"]))
    assert result.exit_code == 0
    return result.output


def test_the_first_five_commands_come_first_and_none_is_left_out():
    *groups, options = sections().values()
    assert groups[0] == ["run", "show", "approve", "resume", "ui"]
    assert sorted(name for group in groups for name in group) == sorted(COMMANDS)
    assert options == ["--version", "--help"]


def test_options_are_grouped_by_subject_unless_there_are_few():
    assert sections("run")["Model"][0] == "--model"
    assert sections("approve")["Options"][:2] == ["--all", "--except"]
    assert list(sections("prune")) == ["Examples", "Options"]


def test_the_sections_name_only_real_flags():
    flags = {option.opts[0] for command in COMMANDS.values() for option in command.params}
    assert set(" ".join(OPTION_SECTIONS.values()).split()) <= flags


def test_help_shows_arguments_defaults_and_variables():
    assert "approve RUN [STEP...] [OPTIONS]" in help_of("approve")
    text = " ".join(help_of("ui").split())
    assert "any free one. Default: 0. [$FOREPLAN_PORT]" in text


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_lists_each_option_once_and_its_examples_parse(name):
    command, text = COMMANDS[name], help_of(name)
    flags = [flag for option in command.params for flag in option.opts if flag.startswith("--")]
    listed = re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.MULTILINE)
    assert sorted(listed) == sorted([*flags, "--help"])

    examples = re.findall(r"^ +foreplan (.*)", text + help_of(), re.MULTILINE)
    own = [words[1:] for words in map(shlex.split, examples) if words[0] == name]
    assert own
    for arguments in own:
        command.make_context(name, arguments)  # raises a usage error if they do not parse
