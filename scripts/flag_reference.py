"""Print docs/flags.md from the command line's own declarations: python scripts/flag_reference.py > docs/flags.md"""

import itertools
from typing import Any

import launch.cli.commands  # noqa: F401 (declares the commands)
from launch.cli.options import COMMANDS, parameters_of, summary_of
from worker.algorithms.catalogue import BY_HEADING
from worker.common.flags import flags_of, long_flag
from worker.config.flags import FLAGS, GENERAL_FLAGS, show_value
from worker.settings import Settings

INTRODUCTION = """# Flags

`launch`, `launch resume` and `launch sweep` take every setting below. Each [command](#commands) also has options of
its own. [Python](python.md) takes them as keywords.

Counts may be written as `1e6`. The defaults here are the lowest of [four layers](defaults.md), and `--dry-run` shows
what a command would get. A resume cannot change a flag marked *fixed*.

`scripts/flag_reference.py` generates this page."""
TABLE_HEAD = "| Flag | Default | Meaning |\n|---|---|---|"


def setting_row(name: str, default: Any) -> str:
    flag = FLAGS[name]
    spellings = [flag.short, long_flag(name), long_flag(f"no_{name}") if isinstance(default, bool) else None]
    if isinstance(default, bool):
        shown = "on" if default else "off"
    else:
        shown = "" if default in (None, (), "") else f"`{show_value(default)}`"
    names = " ".join(f"`{spelling}`" for spelling in spellings if spelling)
    return f"| {names} | {shown} | {flag.help}{' *Fixed.*' if flag.fixed else ''} |"


def option_row(option: Any) -> str:
    names = [*sorted(option.opts, key=len), *option.secondary_opts]
    if not option.is_flag:
        names[-1] += f" {option.metavar}"
    cells = " ".join(f"`{name}`" for name in names), option.help
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def print_command(name: str) -> None:
    parameters = parameters_of(name)
    arguments = [each.metavar for each in parameters if each.param_type_name == "argument"]
    settings = FLAGS if Settings in COMMANDS[name].flags else ()
    options = [each for each in parameters if each.param_type_name == "option" and each.name not in settings]
    print(f"\n### `{' '.join(['launch', name, *arguments])}`\n\n{summary_of(name)}")
    if options:
        print("\n| Option | Meaning |\n|---|---|", *map(option_row, options), sep="\n")


if __name__ == "__main__":
    print(INTRODUCTION)
    for group, members in itertools.groupby(GENERAL_FLAGS, lambda name: FLAGS[name].group):
        print(f"\n## {group}\n\n{TABLE_HEAD}", *(setting_row(name, FLAGS[name].default) for name in members), sep="\n")
    print("\n## Algorithms\n\nAnother algorithm's flag is ignored, with a warning.")
    for algorithm, spec in BY_HEADING.items():
        rows = (setting_row(name, spec.default_of(name)) for name in flags_of(spec.options))
        print(f"\n### {algorithm}\n\n{TABLE_HEAD}", *rows, sep="\n")
    print("\n## Commands")
    for command in COMMANDS:
        print_command(command)
