"""Print docs/flags.md from the settings: python scripts/flag_reference.py > docs/flags.md"""

import itertools

from worker.flags import long_flag
from worker.settings import FLAGS, Settings, show_value

INTRODUCTION = """# Flags

Defaults < [preset](running.md#presets) < typed flags. Counts may be written as `1e6`. The defaults here are
Collect's; other environments get [their own](environments.md#defaults). A resume cannot change a flag marked *fixed*.
`--preset`, `--dry-run`, `--wait` and `--overwrite` are not settings: see [Running](running.md).

`scripts/flag_reference.py` generates this page."""


def row(name: str) -> str:
    flag, default = FLAGS[name], getattr(Settings(), name)
    spellings = [flag.short, long_flag(name), long_flag(f"no_{name}") if isinstance(default, bool) else None]
    if isinstance(default, bool):
        shown = "on" if default else "off"
    else:
        shown = "" if default in (None, ()) else f"`{show_value(default)}`"
    names = " ".join(f"`{spelling}`" for spelling in spellings if spelling)
    return f"| {names} | {shown} | {flag.help}{' *Fixed.*' if flag.fixed else ''} |"


if __name__ == "__main__":
    print(INTRODUCTION)
    for group, members in itertools.groupby(FLAGS, lambda name: FLAGS[name].group):
        print(f"\n## {group}\n\n| Flag | Default | Meaning |\n|---|---|---|", *map(row, members), sep="\n")
