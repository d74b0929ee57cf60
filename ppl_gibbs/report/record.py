"""The one record of a run. The terminal, `results.json` and `report.html` all render it."""

import json
import math
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_serializer

from ppl_gibbs import report as renderings
from ppl_gibbs.errors import InputError, require_format, require_known
from ppl_gibbs.support.folder import Folder

FORMAT = 1
_LIBRARIES = ("ppl-gibbs", "pymc", "pytensor", "arviz", "jax", "nutpie", "numpy", "scipy")


@cache
def versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in _LIBRARIES}


def strict(value: Any) -> Any:
    """What JSON can hold: None for NaN and infinity, and text for dates and other labels."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(key): strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [strict(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def _for_plotting(values: Any) -> Any:
    """Seven digits draw the same picture in half the file."""
    return [float(f"{value:.7g}") if isinstance(value, float) else value for value in strict(values)]


Strict = Annotated[Any, BeforeValidator(strict)]
Numbers = Annotated[Any, BeforeValidator(_for_plotting)]
Status = Literal["pass", "fail", "inconclusive"]


class _Growing(BaseModel):
    """These entries are left out when empty, so that a file without them is written back as it was."""

    @model_serializer(mode="wrap")
    def _without_empty_options(self, dump: Any) -> dict[str, Any]:
        options = ("smallest_beta_error", "table", "lead")
        return {key: value for key, value in dump(self).items() if key not in options or value}


class Check(_Growing):
    """A test of this package's own code."""

    name: str
    status: Status
    measured: Strict
    expected: Strict
    tolerance: Strict
    detail: str = ""
    smallest_beta_error: Strict = None
    """The relative error in β that would move the expected value by the tolerance."""

    @property
    def is_planted(self) -> bool:
        return self.name.startswith("planted")

    @property
    def share_of_tolerance(self) -> float:
        if None in (self.measured, self.expected, self.tolerance):
            return math.inf
        return abs(self.measured - self.expected) / (self.tolerance or 1e-300)


class Table(BaseModel):
    title: str = ""
    columns: list[str]
    rows: Strict

    @classmethod
    def of(cls, frame: Any, title: str = "") -> Table:
        return cls(title=title, columns=list(map(str, frame.columns)), rows=frame.astype(object).to_numpy())

    @classmethod
    def from_rows(cls, rows: list[dict[str, Any]], title: str = "") -> Table:
        columns = list(dict.fromkeys(key for row in rows for key in row))
        return cls(title=title, columns=columns, rows=[[row.get(key) for key in columns] for row in rows])

    def select(self, *columns: str) -> Any:
        return [[row[self.columns.index(column)] for row in self.rows] for column in columns]


class Finding(_Growing):
    """A claim of the paper, and what the computation says of it."""

    claim: str
    verdict: Literal["holds", "holds in part", "fails"]
    evidence: str
    table: Table | None = None


class Series(BaseModel):
    label: str = ""
    x: Numbers
    y: Numbers
    low: Numbers = []
    high: Numbers = []
    style: Literal["line", "dashed", "points", "marked", "dots", "crosses", "star", "bars"] = "line"
    colour: int | None = None
    """An index into the palette, -1 for grey; by default the series' position."""

    @classmethod
    def guide(cls, x: Any, y: Any, label: str = "") -> Series:
        """A grey, dashed line that the others should follow. A single y makes it level."""
        return cls(label=label, x=x, y=np.full(len(x), y), style="dashed", colour=-1)

    @classmethod
    def around(cls, label: str, x: Any, y: Any, se: Any, **options: Any) -> Series:
        """With a band, or bars, of two standard errors."""
        y = np.asarray(y, float)
        error = 2 * np.asarray(se)
        return cls(label=label, x=x, y=y, low=y - error, high=y + error, **options)


class Grid(BaseModel):
    """A coloured map, with a row of values for each y."""

    label: str
    x: Numbers
    y: Numbers
    values: Strict


class Panel(BaseModel):
    title: str = ""
    xlabel: str = ""
    ylabel: str = ""
    xscale: str = "linear"
    yscale: str = "linear"
    series: list[Series] = []
    grid: Grid | None = None

    @classmethod
    def of(cls, title: str, xlabel: str, ylabel: str, *series: Series, **scales: Any) -> Panel:
        return cls(title=title, xlabel=xlabel, ylabel=ylabel, series=list(series), **scales)

    def draw(self, ax: Any = None) -> Any:
        return renderings.drawing.draw_panel(self, ax)


class Chains(BaseModel):
    """A few variables of a NUTS run, as (chain, draw), for ArviZ's plots."""

    posterior: dict[str, Strict]
    energy: Strict


class Figure(BaseModel):
    name: str
    caption: str
    panels: list[Panel] = []
    chains: Chains | None = None

    @classmethod
    def of(cls, name: str, caption: str, *panels: Panel) -> Figure:
        return cls(name=name, caption=caption, panels=list(panels))

    def draw(self, axes: Any = None) -> Any:
        """Draw the panels on the given Matplotlib axes, one each, or on a new figure."""
        return renderings.drawing.draw_figure(self, axes)


class Section(BaseModel):
    title: str
    text: str
    figures: list[Figure] = []
    tables: list[Table] = []

    @classmethod
    def of(cls, title: str, text: str, *parts: Figure | Table) -> Section:
        figures = [p for p in parts if isinstance(p, Figure)]
        tables = [p for p in parts if isinstance(p, Table)]
        return cls(title=title, text=text, figures=figures, tables=tables)


class Report(_Growing):
    """Further top-level entries, such as `best` or `peers`, depend on the command."""

    model_config = ConfigDict(extra="allow")

    format: int = FORMAT
    title: str
    ok: bool
    verdict: str
    summary: list[str] = []
    lead: str = ""
    """The figure that opens the page; by default the first."""
    headline: list[Table] = []
    checks: list[Check] = []
    findings: list[Finding] = []
    sections: list[Section] = []
    settings: Strict = {}
    seeds: Strict = {}
    versions: dict[str, str] = Field(default_factory=versions)
    timings: Strict = {}

    @property
    def figures(self) -> dict[str, Figure]:
        return {figure.name: figure for section in self.sections for figure in section.figures}

    @property
    def faults(self) -> Table:
        """The planted checks, in words that cannot be taken for those of an ordinary one."""
        rows = [
            [
                check.name.removeprefix("planted: "),
                "caught" if check.status == "pass" else "MISSED",
                round(share) if 10 < (share := check.share_of_tolerance) < 1e9 else round(share, 1),
                check.detail.removeprefix("caught by: "),
            ]
            for check in self.checks
            if check.is_planted
        ]
        return Table(
            columns=["planted fault", "outcome", "deviation / tolerance", "objecting checks"], rows=rows
        )

    def figure(self, name: str, axes: Any = None) -> Any:
        """Draw a figure by its name, on the given axes (one for each panel) or on new ones."""
        require_known("figure", self.figures, name)
        return self.figures[name].draw(axes)

    def to_json(self) -> str:
        return json.dumps(strict(self.model_dump()), allow_nan=False, ensure_ascii=False)

    def save(self, folder: str | Path) -> None:
        """Write `report.html`, `results.json`, and each figure as PDF and CSV."""
        with Folder(folder).opened(to_write=()) as opened:
            opened.write(self.files())

    def files(self) -> dict[str, bytes]:
        return renderings.page.report_files(self)

    @classmethod
    def read(cls, folder: str | Path) -> Report:
        path = Path(folder) / "results.json"
        try:
            stored = json.loads(path.read_bytes())
            require_format(stored["format"], FORMAT, path)
            return cls.model_validate(stored)
        except (json.JSONDecodeError, UnicodeError, ValidationError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is damaged, or is not a ppl-gibbs result. Run its command again."
            ) from error

    def __repr__(self) -> str:
        return renderings.terminal.render(self)

    __str__ = __repr__
