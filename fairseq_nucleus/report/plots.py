"""What the paper lacks: quality against cost, length against width, and exactness against p."""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle
from typing import Any, Callable, NamedTuple

from ..backports import zip
from ..extras import import_extra
from ..metrics.scores import direction
from ..sweep.grid import BASELINE_BEAM
from ..sweep.store import Manifest
from .findings import Finding, Findings
from .tables import HEADINGS

# From the palette of Okabe and Ito, which stays distinct under colour blindness.
_COLOURS = ("#555555", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MARKERS = "s^oDvP<X"
_PANELS_ACROSS = 3
STYLE = {"svg.hashsalt": "report", "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}

Measure = Callable[[Finding], float]


class Plot(NamedTuple):
    name: str
    heading: str
    caption: str
    svg: str


def plots(findings: Findings) -> Iterator[Plot]:
    sizes = sorted({len(found.results) for found in findings.by_name.values()})
    sample = f" Filled marks are on {sizes[-1]:,} lines" + (f", hollow ones on {sizes[0]:,}." if sizes[1:] else ".")
    metric, beam = findings.titles[0], f"beam {BASELINE_BEAM}"
    width = "live prefixes at a step", lambda found: found.width
    yield Plot(
        "quality",
        "Quality against cost",
        f"Each mark is a cell, against {beam} on the same lines. Up and to the left is better. The vertical scale "
        "is logarithmic beyond 2." + sample,
        _panels(
            findings,
            (f"decoder rows over {beam}'s", lambda found: found.cost),
            (
                f"{metric} minus {beam}'s" if direction(metric) > 0 else f"{beam}'s {metric} minus the cell's",
                lambda found: found.gain,
            ),
            level=0,
        ),
    )
    yield Plot(
        "length",
        "Length against width",
        f"Against {beam} on the same lines. A fall shows a search finding short outputs that the model overrates."
        + sample,
        _panels(findings, width, (f"words over {beam}'s", lambda found: found.relative_length), level=1),
    )
    yield Plot(
        "empty",
        "Empty outputs against width",
        "Outputs without any text. They need --min-len 0, or a token that prints as nothing." + sample,
        _panels(findings, width, ("empty outputs, %", lambda found: 100 * found.empty_share)),
    )
    with_p = (found for found in findings.by_name.values() if "search_p" in found.cell.settings)
    if provable := [found for found in with_p if found.exact_share is not None]:
        caption = "The share of p-exact's results that no wider search of the same tree could beat."
        yield Plot("exact", "Provably exact results against p", caption + sample, _exactness(findings, provable))


def looks_of(sweep: Manifest) -> dict[str, dict[str, str]]:
    """Each search's colour and marker, by the order of the cells. The baseline's comes first, and is grey."""
    searches = dict.fromkeys(cell.settings["search"] for cell in sweep.cells)
    looks = zip(searches, cycle(_COLOURS), cycle(_MARKERS))
    return {search: {"color": colour, "marker": marker} for search, colour, marker in looks}


def figure_of(width: float, height: float) -> Any:
    return import_extra("matplotlib.figure", "the report").Figure((width, height), layout="constrained")


def _panels(findings: Findings, x: tuple[str, Measure], y: tuple[str, Measure], level: float | None = None) -> str:
    """One for each table."""
    tables = {title: cells for title in findings.sweep.tables if (cells := findings.table(title))}
    looks = looks_of(findings.sweep)
    across = max(1, min(len(tables), _PANELS_ACROSS))
    down = max(1, -(-len(tables) // across))
    figure = figure_of(max(5.0, 3.3 * across), 3.2 * down)
    grid = list(figure.subplots(down, across, sharey=True, squeeze=False).flat)
    for axes in grid[len(tables) :]:
        axes.set_visible(False)
    for axes, (title, cells) in zip(grid, tables.items(), strict=False):
        for search in dict.fromkeys(found.search for found in cells):
            own = sorted((found for found in cells if found.search == search), key=x[1])
            _curve(axes, findings, own, x[1], y[1], label=search, **looks[search])
        if level is not None:
            axes.axhline(level, color="#bbbbbb", linewidth=0.8, zorder=0)
        axes.set_title(HEADINGS.get(title) or title.replace(" ", "\n"), fontsize=10, parse_math=False)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_xlabel(x[0])
        axes.grid(color="#eeeeee")
        axes.legend(frameon=False)
    if level == 0:  # so that a collapse does not flatten all else
        grid[0].set_yscale("symlog", linthresh=2, linscale=1.5, base=2)
        grid[0].yaxis.set_major_formatter("{x:g}")
        grid[0].autoscale_view()
    elif level is None:
        top = max(1, grid[0].get_ylim()[1])
        grid[0].set_ylim(-0.04 * top, top)
    grid[0].set_ylabel(y[0])
    return svg_of(figure)


def _exactness(findings: Findings, provable: list[Finding]) -> str:
    figure, by_cap = figure_of(5, 3.2), defaultdict(list)
    axes = figure.subplots()

    def mass(found: Finding) -> float:
        return found.cell.settings["search_p"]

    for found in sorted(provable, key=mass):
        by_cap[found.cell.settings["beam"]].append(found)
    for place, (cap, cells) in enumerate(sorted(by_cap.items())):
        style = {"label": f"cap {cap}", "color": f"C{place}", "marker": "o"}
        _curve(axes, findings, cells, mass, lambda found: 100 * (found.exact_share or 0), **style)
    axes.set(xlabel="p", ylabel="provably exact, %", ylim=(-4, 104))
    axes.grid(color="#eeeeee")
    axes.legend(frameon=False)
    return svg_of(figure)


def _curve(axes: Any, findings: Findings, cells: list[Finding], x: Measure, y: Measure, **style: Any) -> None:
    axes.plot([x(found) for found in cells], [y(found) for found in cells], linewidth=1, markersize=4.5, **style)
    fewer = [found for found in cells if not findings.is_whole(found)]
    hollow = {**style, "label": None, "linestyle": "", "markerfacecolor": "white"}
    axes.plot([x(found) for found in fewer], [y(found) for found in fewer], markersize=4.5, **hollow)


def svg_of(figure: Any) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return text.getvalue()
