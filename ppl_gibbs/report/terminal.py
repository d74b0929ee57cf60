"""A report as plain text."""

import io
import shutil
from operator import attrgetter

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from .record import Report, Table
from .text import printable, shown


def _listing(items: list, *columns: str) -> Table:
    return Table(columns=list(columns), rows=list(map(attrgetter(*columns), items)))


def render(report: Report) -> str:
    text = io.StringIO()
    width = shutil.get_terminal_size((160, 24)).columns
    console = Console(file=text, width=width, markup=False, highlight=False, emoji=False, force_jupyter=False)
    tables = list(report.headline)
    if ordinary := [check for check in report.checks if not check.is_planted]:
        tables.insert(0, _listing(ordinary, "name", "measured", "expected", "tolerance", "status"))
    if (faults := report.faults).rows:
        tables.append(Table(columns=faults.columns[:3], rows=[row[:3] for row in faults.rows]))
    if report.findings:
        tables.append(_listing(report.findings, "claim", "verdict"))
    for table in tables:
        grid = RichTable(title=table.title or None, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
        for index, column in enumerate(table.columns):
            is_text = any(isinstance(row[index], str) for row in table.rows)
            grid.add_column(printable(column), justify="left" if is_text else "right", overflow="fold")
        for row in table.rows:
            grid.add_row(*(printable(shown(value)) for value in row))
        console.print(grid)
    troubles = [f"{check.name}: {check.detail}" for check in report.checks if check.status != "pass"]
    for line in [*troubles, report.verdict, *report.summary]:
        console.print(printable(line), soft_wrap=True)
    return printable("\n".join(line.rstrip() for line in text.getvalue().splitlines()))
