"""--help: two columns, with a heading for each group of flags."""

import textwrap
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.text import Text

from launch.views.terminal import out
from worker.algorithms.catalogue import ALGORITHMS, BY_HEADING, spec_of
from worker.algorithms.spec import AlgorithmSpec
from worker.algorithms.user_options import OptionsClass
from worker.common.flags import Flag, flags_of, long_flag
from worker.config.flags import FLAGS, show_value
from worker.settings import Settings

_WIDEST_PAGE, _WIDEST_NAMES = 120, 30
_MOST_NEEDED = {
    "env_id": "The task: maze, a Gymnasium id, or module:Name.",
    "alg": FLAGS["alg"].help,
    "preset": "Flag values to start from. See: launch presets",
    "log": "The run folder. Default: a new one under ./runs.",
    "num_workers": "Worker processes, or auto for one per core.",
    "num_ps": "Parameter servers.",
    "max_step": "Finish after this many steps.",
    "seed": "Seed of all randomness.",
    "gpu": "GPU ids.",
    "mode": FLAGS["mode"].help,
    "wait": "Stay in the foreground until it ends.",
    "dry_run": "Print the commands and change nothing.",
}

Row = tuple[Text, str]


def explained(flag: Flag, default: Any) -> str:
    shown = ("on" if default else "off") if isinstance(default, bool) else show_value(default)
    return flag.help if default in (None, (), "") else f"{flag.help} Default: {shown}."


def print_summary(parameters: Sequence[Any], commands: Sequence[str]) -> None:
    """`parameters` are typer's options. It fits a terminal of 80 by 24."""
    options = {each.name: each for each in parameters}
    _print_usage("launch [COMMAND] [FLAGS]")
    out.print("Trains by distributed RL, as in: launch --preset cartpole -l runs/a --wait\n")
    _print_sections({"": [(_spellings(options[name]), text) for name, text in _MOST_NEEDED.items()]})
    _print_paragraph(f"Commands, each with its own --help: {', '.join(commands)}.")
    out.print("An algorithm's own flags: launch -a SAC --help. Every flag: launch --help-all")


def print_all(title: str, description: str, parameters: Sequence[Any], commands: dict[str, str]) -> None:
    """`parameters` are typer's arguments and options. With `commands`, their list stands for the first paragraph."""
    arguments = [each for each in parameters if each.param_type_name == "argument"]
    sections: dict[str, list[Row]] = defaultdict(list)
    for argument in arguments:
        sections["Arguments"].append((Text(argument.metavar.strip("[]."), "yellow"), argument.help))
    for option in parameters:
        if option not in arguments and not option.hidden:
            sections[getattr(option, "rich_help_panel", None) or "Options"].append((_spellings(option), option.help))

    _print_usage(" ".join([title, *(each.metavar for each in arguments), "[FLAGS]"]))
    for paragraph in description.split("\n\n")[bool(commands) :]:
        _print_paragraph(paragraph)
    if commands:
        _print_sections({"Commands": [(Text(name, "cyan"), summary) for name, summary in commands.items()]})
    _print_sections(sections)


def print_algorithm(name: str) -> None:
    _print_usage(f"launch -a {name} [FLAGS]")
    settings, own = Settings(alg=name, directory=str(Path.cwd())), {}
    if name not in ALGORITHMS:
        from worker.algorithms.base import algorithm_class, base_of  # Imports torch, as the user's module will anyway.

        settings = settings.changed(base_alg=base_of(algorithm := algorithm_class(settings)))
        own = OptionsClass(algorithm).described()
    spec = spec_of(settings)
    _print_paragraph(f"{name} takes {', '.join(spec.actions)}. A task's kind may change the defaults.")
    sections = {
        f"The flags of {settings.base_alg}" if settings.base_alg else "Its own flags": _option_rows(spec, own),
        "Its options, each set by --alg-arg KEY=VALUE": [(Text(key, "cyan"), text) for key, text in own.items()],
    }
    sections |= {each: _option_rows(other) for each, other in BY_HEADING.items() if each.startswith(f"{name} ")}
    _print_sections({heading: rows for heading, rows in sections.items() if rows})
    general = [long_flag(each) for each in FLAGS if each in spec.reads]
    _print_paragraph(f"It also reads {', '.join(general)}." if general else "It uses no optimiser.")
    out.print("The flags that most runs need: launch --help. Every flag: launch --help-all")


def print_options_by_algorithm() -> None:
    _print_sections({f"Only with -a {name}": _option_rows(spec) for name, spec in BY_HEADING.items()})


def _option_rows(spec: AlgorithmSpec, left_out: Container[str] = ()) -> list[Row]:
    rows = []
    for name, flag in flags_of(spec.options).items():
        names = Text(", ".join(filter(None, [flag.short, long_flag(name)])), "cyan")
        names.append(f", {long_flag(f'no_{name}')}") if flag.hint is bool else names.append(
            f" {flag.metavar}", "yellow"
        )
        rows += [] if name in left_out else [(names, explained(flag, spec.default_of(name)))]
    return rows


def _width() -> int:
    return max(min(out.width, _WIDEST_PAGE), 50)


def _print_usage(usage: str) -> None:
    out.print(Text.assemble(("Usage: ", "bold"), usage))


def _print_paragraph(text: str) -> None:
    is_example = text.startswith(" ")
    out.print(f"\n{text if is_example else textwrap.fill(text, _width(), break_on_hyphens=False)}")


def _print_sections(sections: Mapping[str, list[Row]]) -> None:
    """They line up with each other."""
    indent = min(max((len(names) for rows in sections.values() for names, _ in rows), default=0) + 4, _WIDEST_NAMES)
    for heading, rows in sections.items():
        if heading:
            out.print(f"\n{heading}", style="bold")
        for names, text in rows:
            out.print(_row(names, text, indent, _width()))


def _spellings(option: Any) -> Text:
    names = Text(", ".join([*sorted(option.opts, key=len), *option.secondary_opts]), "cyan")
    return names if option.is_flag else names.append(f" {option.metavar}", "yellow")


def _row(names: Text, text: str, indent: int, width: int) -> Text:
    """Names that overflow their column get a line of their own."""
    margin, gap = "\n" + " " * indent, indent - 2 - len(names)
    lines = textwrap.wrap(text, width - indent, break_long_words=False, break_on_hyphens=False)
    return Text.assemble("  ", names, " " * gap if gap >= 2 else margin, margin.join(lines))
