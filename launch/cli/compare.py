"""launch compare."""

from rich.progress import Progress

from launch.comparison import tables
from launch.comparison.comparing import compare
from launch.views.payload import print_payload, reserving_stdout
from launch.views.terminal import err

_FORMS = {
    None: tables.as_text,
    "json": tables.as_json,
    "csv": tables.as_csv,
    "markdown": tables.as_markdown,
    "latex": tables.as_latex,
}


def run(paths: list[str], episodes: str | None, step: str | None, form: str | None, trust: bool = False) -> None:
    with reserving_stdout():
        with Progress(console=err, transient=True, disable=not err.is_terminal) as progress:
            bar = progress.add_task("Scoring")
            found = compare(
                paths, episodes, step, lambda done, total: progress.update(bar, completed=done, total=total), trust
            )
        print_payload(_FORMS[form](found))
    for warning in found.warnings:
        err.print(warning, style="yellow")
