"""The layout of `--help`: commands and options in sections, and examples.

A command's docstring is its help text, and may end with an `Examples:` block of command lines.
Typer groups only in Rich panels, which are slow to import, so these classes do it in plain text.
"""

import inspect
from typing import TYPE_CHECKING

from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

if TYPE_CHECKING:
    from typer._click import Context, HelpFormatter

Row = tuple[str, str]
"""A term, such as `--model MODEL`, and its description."""

OPTION_SECTIONS = {
    "Tools and agent files": "--tools --docs --mcp --agent --subagent --skills --signal "
    "--agent-name",
    "Model": "--model --base-url --price --temperature --reasoning-effort --context-tokens",
    "Input and output": "--input --secret --context --thread --instructions --output-schema --json",
    "Approval and recovery": "--approve --review --retries --remedy --recover",
    "Limits": "--max-steps --max-model-calls --max-tokens --max-dollars --max-revisions "
    "--max-seconds --concurrency --tool-concurrency --max-depth --approval-seconds",
    "Planning": "--planner --planning --candidates --self-review --critic --executor --library",
    "Question files": "--method --sample --seed --skip --results",
    "For --method published": "--threshold --verify-retries --embeddings --embeddings-url",
    "Run store": "--store --temporal --queue --shared",
}
"""The flags of each section, in order. Any other flag is listed first, under `Options`."""

_SMALLEST_SECTION = 3
_TERM_WIDTH = 26


class SectionedCommand(TyperCommand):
    """A command whose help shows its examples, and then its options by subject."""

    @property
    def description(self) -> str:
        """The help text, without the examples."""
        return inspect.cleandoc(self.help or "").partition("Examples:")[0].strip()

    @property
    def examples(self) -> list[str]:
        """The command lines under `Examples:`."""
        lines = (self.help or "").partition("Examples:")[2].strip().splitlines()
        return [line.strip() for line in lines]

    def sections(self, ctx: "Context") -> dict[str, list[Row]]:
        """Return the rows of the arguments and options, by the title of their section."""
        arguments = [(_placeholder(a), a.help or "") for a in self._arguments()]
        others = {
            option.opts[0]: _option_row(option, ctx)
            for option in self.get_params(ctx)
            if isinstance(option, TyperOption)
        }
        by_subject = {}
        for title, flags in OPTION_SECTIONS.items():
            present = [flag for flag in flags.split() if flag in others]
            if len(present) >= _SMALLEST_SECTION:
                by_subject[title] = [others.pop(flag) for flag in present]
        sections = {"Arguments": arguments, "Options": list(others.values()), **by_subject}
        return {title: rows for title, rows in sections.items() if rows}

    def collect_usage_pieces(self, ctx: "Context") -> list[str]:
        return [*map(_placeholder, self._arguments()), "[OPTIONS]"]

    def format_help(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        self.format_usage(ctx, formatter)
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(self.description)
        if self.examples:
            with formatter.section("Examples"):
                # Not wrapped, so that each can be copied.
                formatter.write("".join(f"  {line}\n" for line in self.examples))
        _write_sections(self.sections(ctx), formatter)

    def _arguments(self) -> list[TyperArgument]:
        return [parameter for parameter in self.params if isinstance(parameter, TyperArgument)]


class SectionedGroup(TyperGroup):
    """The `foreplan` command, whose help lists each command under its `rich_help_panel`."""

    def sections(self) -> dict[str, list[Row]]:
        """Return each command's name and first line, by the title of its section."""
        sections: dict[str, list[Row]] = {}
        for name, command in self.commands.items():
            assert isinstance(command, SectionedCommand)
            row = name, command.description.splitlines()[0]
            sections.setdefault(str(command.rich_help_panel), []).append(row)
        return sections

    def format_options(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        options = [_option_row(o, ctx) for o in self.get_params(ctx) if isinstance(o, TyperOption)]
        _write_sections(self.sections() | {"Options": options}, formatter)


def _write_sections(sections: dict[str, list[Row]], formatter: "HelpFormatter") -> None:
    # All sections share one column width.
    width = min(max(len(term) for rows in sections.values() for term, _ in rows), _TERM_WIDTH)
    for title, rows in sections.items():
        with formatter.section(title):
            formatter.write_dl([(term.ljust(width), text) for term, text in rows], col_max=width)


def _placeholder(argument: TyperArgument) -> str:
    name = f"{argument.metavar}{'...' * (argument.nargs == -1)}"
    return name if argument.required else f"[{name}]"


def _option_row(option: TyperOption, ctx: "Context") -> Row:
    term, _ = option.get_help_record(ctx) or ("", "")
    default = None if option.is_flag else option.default
    if isinstance(default, float):
        default = f"{default:g}"
    text = option.help or ""
    if option.required:
        text += " Required."
    if default is not None:
        text += f" Default: {default}."
    if option.envvar:
        text += f" [${option.envvar}]"
    return term, text
