"""--help: two columns, with a heading for each group of flags."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from rich.text import Text

from launch.views.terminal import out

_WIDEST_PAGE, _WIDEST_NAMES = 120, 30

Row = tuple[Text, str]


def print_help(title: str, description: str, parameters: Sequence[Any], commands: dict[str, str]) -> None:
    """`parameters` are typer's arguments and options. With `commands`, their list stands for the first paragraph."""
    arguments = [each for each in parameters if each.param_type_name == "argument"]
    sections: dict[str, list[Row]] = defaultdict(list)
    for name, summary in commands.items():
        sections["Commands"].append((Text(name, "cyan"), summary))
    for argument in arguments:
        sections["Arguments"].append((Text(argument.metavar.strip("[]."), "yellow"), argument.help))
    for option in parameters:
        if option not in arguments and not option.hidden:
            sections[option.rich_help_panel or "Options"].append((_spellings(option), option.help))

    width = max(min(out.width, _WIDEST_PAGE), 50)
    out.print(Text.assemble(("Usage: ", "bold"), " ".join([title, *(each.metavar for each in arguments), "[FLAGS]"])))
    for paragraph in description.split("\n\n")[bool(commands) :]:
        is_example = paragraph.startswith(" ")
        out.print(f"\n{paragraph if is_example else textwrap.fill(paragraph, width)}")
    for heading, rows in sections.items():
        out.print(f"\n{heading}", style="bold")
        # Sections of flags line up with each other.
        aligned = rows if heading == "Commands" else [row for each in sections.values() for row in each]
        indent = min(max(len(names) for names, _ in aligned) + 4, _WIDEST_NAMES)
        for names, text in rows:
            out.print(_row(names, text, indent, width))


def _spellings(option: Any) -> Text:
    names = Text(", ".join([*sorted(option.opts, key=len), *option.secondary_opts]), "cyan")
    return names if option.is_flag else names.append(f" {option.metavar}", "yellow")


def _row(names: Text, text: str, indent: int, width: int) -> Text:
    """Names that overflow their column get a line of their own."""
    margin, gap = "\n" + " " * indent, indent - 2 - len(names)
    lines = textwrap.wrap(text, width - indent, break_long_words=False, break_on_hyphens=False)
    return Text.assemble("  ", names, " " * gap if gap >= 2 else margin, margin.join(lines))
