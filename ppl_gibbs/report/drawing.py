"""Panels on Matplotlib axes, and ArviZ's diagnostic plots."""

import io
import textwrap
from functools import partial
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from ppl_gibbs.errors import InputError
from ppl_gibbs.support.process import ignoring_warnings

from .record import Chains, Figure, Panel, Series

# Okabe and Ito's colours, which stay apart for colour-blind readers; two more, and grey.
_PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_PALETTE += ["#882255", "#999933", "#777777"]
_STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.titlesize": 10.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.6,
    "legend.labelspacing": 0.3,
    "pdf.fonttype": 42,
}


_LINES: Any = {
    "line": {"linestyle": "-", "linewidth": 1.4},
    "dashed": {"linestyle": "--", "linewidth": 1.4},
    "marked": {"linestyle": "-", "linewidth": 1.4, "marker": "o", "markersize": 4},
    "crosses": {"linestyle": "", "marker": "x", "markersize": 6, "zorder": 4},
    "dots": {"linestyle": "", "marker": ".", "markersize": 3.5, "alpha": 0.55},
    "star": {
        "linestyle": "",
        "marker": "*",
        "markersize": 14,
        "markeredgecolor": "white",
        "markeredgewidth": 0.6,
        "zorder": 5,
    },
}


def draw_panel(panel: Panel, ax: Axes | None = None) -> Axes:
    with mpl.rc_context(_STYLE):
        if ax is None:
            _, ax = plt.subplots(layout="constrained")
        if grid := panel.grid:
            values = np.array(grid.values, float)
            mesh = ax.pcolormesh(grid.x, grid.y, values, shading="nearest", cmap="RdBu_r", rasterized=True)
            reach = np.nanmax(np.abs(values))
            mesh.set_clim(-reach, reach)
            ax.figure.colorbar(mesh, ax=ax, label=grid.label)
        labelled = []
        for position, series in enumerate(panel.series):
            colour = _PALETTE[(position if series.colour is None else series.colour) % len(_PALETTE)]
            handle = _draw_series(ax, series, colour)
            if series.label:
                labelled.append((handle, series.label))
        ax.set(title=panel.title, xlabel=panel.xlabel, ylabel=panel.ylabel)
        for name, scale, axis in [("xscale", panel.xscale, ax.xaxis), ("yscale", panel.yscale, ax.yaxis)]:
            if scale != "linear":
                ax.set(**{name: scale})
                # The usual logarithmic labels are mathematical text, which is off to keep users' names plain.
                axis.set_major_formatter("{x:g}")
                low, high = axis.get_view_interval()
                axis.set_minor_formatter(_minor_label if 0 < high < 50 * low else "")
        if isinstance(ax.xaxis.get_major_locator(), mpl.ticker.AutoLocator):
            ax.locator_params("x", nbins=6)
        # Tick labels made later, outside this style, would read a name's dollar signs as mathematics.
        ax.get_xticklabels()
        if labelled:
            _add_legend(ax, labelled)
    return ax


def _add_legend(ax: Axes, labelled: list[tuple[Any, str]]) -> None:
    """Between the title and the axes, where it covers nothing."""
    handles, labels = zip(*labelled, strict=True)
    points = ax.get_position().width * ax.figure.get_figwidth() * 72  # type: ignore[union-attr]
    columns = int(np.clip(points // (4.3 * max(map(len, labels)) + 22), 1, len(labels)))
    ax.legend(handles, labels, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns, borderaxespad=0.1)
    ax.set_title(ax.get_title(), pad=10 + 11.5 * -(-len(labels) // columns))


def _minor_label(value: float, _: float) -> str:
    return f"{value:g}" if f"{value:e}"[0] in "25" else ""


def _draw_series(ax: Axes, series: Series, colour: str) -> Any:
    y, low, high = (np.array(values, float) for values in (series.y, series.low, series.high))
    is_named = any(isinstance(value, str) for value in series.x)
    x = ["\n".join(textwrap.wrap(name, 22)) for name in series.x] if is_named else np.array(series.x, float)
    common: dict[str, Any] = {"color": colour, "label": series.label or None}
    handle: Any
    if series.style == "points":
        errors = np.abs([y - low, high - y]) if len(low) else None
        handle = ax.errorbar(x, y, errors, fmt="o", markersize=4.5, capsize=2, **common)
    elif series.style == "bars":
        width = 0.6 if is_named or len(x) < 2 else np.diff(x).min()
        handle = ax.bar(x, y, width, alpha=0.45, **common)
    else:
        (handle,) = ax.plot(x, y, **_LINES[series.style], **common)
        if len(low):
            ax.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
    if is_named and series.style == "points":
        ax.set_xmargin(0.5 / max(len(x) - 1, 1))
    if is_named and len(x) > 4:
        ax.tick_params(axis="x", labelrotation=35, labelrotation_mode="xtick")
    return handle


def draw_figure(figure: Figure, axes: Any = None) -> Any:
    if figure.chains:
        raise InputError(f"{figure.name} is drawn by ArviZ, on axes of its own; see report.html.")
    if axes is None:
        axes = _axes(figure, plt.figure)
    if np.size(axes) != len(figure.panels):
        raise InputError(f"{figure.name} has {len(figure.panels)} panels, so it needs that many axes.")
    for panel, ax in zip(figure.panels, np.ravel(axes), strict=True):
        draw_panel(panel, ax)
    return axes


def _axes(figure: Figure, new_canvas: Any) -> Any:
    count = len(figure.panels)
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    with mpl.rc_context(_STYLE):
        canvas = new_canvas(figsize=({1: 7, 2: 10, 3: 11.5}[columns], 3.8 * rows), layout="constrained")
        return np.array([canvas.add_subplot(rows, columns, i + 1) for i in range(count)])


def pictures(figure: Figure, formats: tuple[str, ...]) -> list[dict[str, bytes]]:
    """Each of the figure's pictures, in each format."""
    with mpl.rc_context(_STYLE), ignoring_warnings("Glyph .* missing"):
        canvases = (
            _diagnostics(figure.chains)
            if figure.chains
            else [draw_figure(figure, _axes(figure, Canvas))[0].figure]
        )
        return [{kind: _saved(canvas, kind) for kind in formats} for canvas in canvases]


def _saved(canvas: Any, kind: str) -> bytes:
    metadata = {"CreationDate": None} if kind == "pdf" else None
    canvas.savefig(buffer := io.BytesIO(), format=kind, dpi=110, metadata=metadata)
    canvas.set_layout_engine("none")  # The first pass has placed everything.
    return buffer.getvalue()


def _diagnostics(chains: Chains) -> list[Any]:
    import arviz as az  # Slow to load, and only chains need it.

    posterior = {name: np.array(draws, float) for name, draws in chains.posterior.items()}
    tree = az.from_dict({"posterior": posterior, "sample_stats": {"energy": np.array(chains.energy, float)}})
    canvases = []
    # The rank plot's test assumes independent draws.
    for plot in (az.plot_trace, partial(az.plot_rank, thin=True), az.plot_energy):
        options = {"figsize": (11.5, 2.6), "layout": "constrained"}
        with plt.ioff(), ignoring_warnings(category=FutureWarning):
            canvases.append(plot(tree, backend="matplotlib", figure_kwargs=options).viz["figure"].item())
        plt.close(canvases[-1])
    return canvases
