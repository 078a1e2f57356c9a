"""A comparison as plain text, Markdown, LaTeX, CSV or JSON."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from launch.views.spreadsheet import csv_text

Row = dict[str, Any]
Table = list[list[str]]
"""The first row is the header."""

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}"} | {
    each: f"\\{each}" for each in "&%$#_{}"
}


@dataclass(frozen=True)
class ComparisonRows:
    """The fields of `launch compare --json`."""

    groups: list[Row]
    pairs: list[Row]
    runs: list[Row]
    warnings: list[str]


def as_text(comparison: ComparisonRows) -> str:
    def lines(table: Table) -> list[str]:
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]

    return _joined(comparison, lines)


def as_markdown(comparison: ComparisonRows) -> str:
    def lines(table: Table) -> list[str]:
        header, *rows = (f"| {' | '.join(map(_markdown, row))} |" for row in table)
        return [header, "|---" * len(table[0]) + "|", *rows]

    return _joined(comparison, lines)


def as_latex(comparison: ComparisonRows) -> str:
    """It needs no package."""

    def lines(table: Table) -> list[str]:
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in table)
        begin = rf"\begin{{tabular}}{{{'l' * len(table[0])}}}"
        return [begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]

    return _joined(comparison, lines)


def as_csv(comparison: ComparisonRows) -> str:
    """One row for each group, with the probability that the first group of its task beats it."""
    firsts = {group["task"]: group["label"] for group in reversed(comparison.groups)}
    pairs = {
        (pair["task"], pair["other"]): pair for pair in comparison.pairs if pair["label"] == firsts.get(pair["task"])
    }
    names, rows = ("probability", "probability_low", "probability_high", "finding"), []
    for group in comparison.groups:
        pair = pairs.get((group["task"], group["label"]), {})
        rows.append(group | {"beaten_by": pair.get("label")} | {name: pair.get(name) for name in names})
    return csv_text([list(rows[0]), *(row.values() for row in rows)]).removesuffix("\n")


def as_json(comparison: ComparisonRows) -> str:
    return json.dumps(asdict(comparison), indent=2)


def with_interval(row: Row, name: str, digits: int) -> str:
    value, low, high = (row[name + suffix] for suffix in ("", "_low", "_high"))
    return f"{value:,.{digits}f}" + ("" if low is None else f" [{low:,.{digits}f}, {high:,.{digits}f}]")


def digits_for(score: float) -> int:
    """Decimal places that give three significant digits, or more."""
    return max(0, 2 - math.floor(math.log10(abs(score)))) if score else 2


def _joined(comparison: ComparisonRows, lines: Callable[[Table], list[str]]) -> str:
    largest = {group["task"]: abs(group["mean"]) for group in sorted(comparison.groups, key=lambda g: abs(g["mean"]))}
    groups = [["Task", "Group", "Seeds", "Step", "Mean [95% CI]", "IQM [95% CI]"]]
    for group in comparison.groups:
        figures = (with_interval(group, name, digits_for(largest[group["task"]])) for name in ("mean", "iqm"))
        groups.append([group["task"], group["label"], str(group["seeds"]), f"{group['step']:,}", *figures])
    pairs = [["Task", "X", "Y", "P(X beats Y) [95% CI]", "Finding"]]
    for pair in comparison.pairs:
        # Without an interval, 1.00 would read as a certainty.
        probability = "" if pair["probability_low"] is None else with_interval(pair, "probability", 2)
        finding = f"X is {pair['finding']}" if pair["finding"] in ("better", "worse") else pair["finding"]
        pairs.append([pair["task"], pair["label"], pair["other"], probability, finding])
    tables = ([[" ".join(cell.split()) for cell in row] for row in table] for table in (groups, pairs) if table[1:])
    return "\n\n".join("\n".join(lines(table)) for table in tables)


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_|<>&~$]|(?<=\])[(\[]", r"\\\g<0>", text)


def _latex(text: str) -> str:
    """Two hyphens would become a dash, and a hyphen is no minus sign."""
    escaped = "".join(_LATEX.get(character, character) for character in text)
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", escaped).replace("--", "-{}-")
