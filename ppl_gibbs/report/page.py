"""The files of a report: one self-contained page, the JSON, and each figure with its data."""

import base64
import csv
import io
from itertools import zip_longest

import jinja2
from PIL import Image

from .drawing import pictures
from .record import Figure, Report
from .text import percent, shown, spreadsheet_safe


def report_files(report: Report) -> dict[str, bytes]:
    contents = {"results.json": report.to_json().encode()}
    images = {}
    for name, figure in report.figures.items():
        drawn = pictures(figure, ("png", "pdf") if figure.panels else ("png",))
        images[name] = [_embedded(picture["png"]) for picture in drawn]
        if figure.panels:
            contents[f"figures/{name}.pdf"] = drawn[0]["pdf"]
            contents[f"figures/{name}.csv"] = _as_csv(figure).encode()
    environment = jinja2.Environment(loader=jinja2.PackageLoader("ppl_gibbs.report", "."), autoescape=True)
    environment.filters |= {"shown": shown, "percent": percent}
    page = environment.get_template("page.html").render(
        report=report, images=images, lead=report.figures.get(report.lead or next(iter(images), ""))
    )
    return contents | {"report.html": page.encode()}


def _embedded(png: bytes) -> str:
    """A palette makes the page a third of the size, small enough to send."""
    Image.open(io.BytesIO(png)).convert("RGB").quantize(method=Image.Quantize.FASTOCTREE).save(
        small := io.BytesIO(), "png"
    )
    return base64.b64encode(small.getvalue()).decode()


def _as_csv(figure: Figure) -> str:
    rows: list[tuple[object, ...]] = [("panel", "series", "x", "y", "low", "high", "value")]
    for panel in figure.panels:
        for series in panel.series:
            points = zip_longest(series.x, series.y, series.low, series.high, [])
            rows += [(panel.title, series.label or series.style, *point) for point in points]
        if grid := panel.grid:
            for y, values in zip(grid.y, grid.values, strict=True):
                rows += [
                    (panel.title, grid.label, x, y, None, None, v)
                    for x, v in zip(grid.x, values, strict=True)
                ]
    csv.writer(text := io.StringIO()).writerows(map(spreadsheet_safe, row) for row in rows)
    return text.getvalue()
