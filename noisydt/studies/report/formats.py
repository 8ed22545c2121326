"""Tables as CSV, Markdown and LaTeX. Whatever a cell holds stays text."""

import csv
import io
import re

from noisydt.studies.report.tables import Table

LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}


def _one_line(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def as_csv(records: list[dict[str, object]]) -> str:
    def inert(value: object) -> object:
        """A spreadsheet would run text that begins like a formula."""
        if not isinstance(value, str):
            return value
        return re.sub(r"^(?=\s*[-=+@])", "'", _one_line(value))

    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]))
    writer.writeheader()
    writer.writerows({name: inert(value) for name, value in row.items()} for row in records)
    return text.getvalue()


def as_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&#~$!@]|:(?=//)", r"\\\g<0>", _one_line(text))

    rows = [table.header, ["---"] * len(table.header), *table.rows]
    lines = [f"| {' | '.join(map(escape, row))} |" for row in rows]
    return "\n".join([f"## {escape(table.title)}", "", *lines, "", escape(table.note), ""])


def as_latex(table: Table) -> str:
    def escape(text: str) -> str:
        return "".join(LATEX.get(char, char) for char in _one_line(text))

    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in [table.header, *table.rows])
    others = len(table.header) - 1
    columns = "l" + "r" * others if any(table.header) else "l" * others + r"p{0.7\linewidth}"
    caption = escape(f"{table.title}. {table.note}".strip())
    lines = [r"\begin{table}", r"\centering\small", rf"\caption{{{caption}}}"]
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\hline"]
    if any(table.header):
        lines += [header, r"\hline"]
    return "\n".join([*lines, *rows, r"\hline", r"\end{tabular}", r"\end{table}", ""])
