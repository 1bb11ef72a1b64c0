"""The plots of quality against cost, length against width and exactness against p, and what all plots share."""

from __future__ import annotations

import io
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any, Callable, NamedTuple

from ...backports import zip
from ...extras import import_extra
from ...metrics.scores import direction
from ..sweep.grid import name_of
from ..sweep.manifest import Manifest
from .findings import BASELINE, Finding, Findings
from .tables import HEADINGS

STYLE = {
    "svg.hashsalt": "report",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3 fonts.
    "text.parse_math": False,  # A dollar sign in a user's text is no formula.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
# This is left out of each format, so that the same sweep gives the same bytes.
_METADATA = {"svg": ("Date", "Creator", "Format", "Type"), "pdf": ("CreationDate", "Creator", "Producer")}
GRID_COLOUR = "#eeeeee"
# From the palette of Okabe and Ito, which stays distinct under colour blindness.
_COLOURS = ("#555555", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MARKERS = "s^oDvP<X"
_ROUND = (1, 2, 5)  # times a power of ten
_LINEAR_UP_TO = 2  # points of a difference
_LABEL_DISTANCES = (5, 13, 23, 35, 49)  # in points, from its mark
_LABEL_GROUND = {"facecolor": "white", "edgecolor": "none", "alpha": 0.75, "pad": 0.3}
_LABEL_SIDES = ((1, 1), (1, -1), (-1, 1), (-1, -1), (1, 0), (-1, 0), (0, 1), (0, -1))

_PANELS_ACROSS = 2
_LABELS = " A mark's label is its p, or else its beam."

Measure = Callable[[Finding], float]


class Plot(NamedTuple):
    name: str
    heading: str
    caption: str
    figure: Any

    def as_file(self, kind: str) -> bytes:
        """Call it under the `STYLE`."""
        self.figure.savefig(file := io.BytesIO(), format=kind, metadata=dict.fromkeys(_METADATA[kind]))
        self.figure.set_layout_engine("none")  # Another format takes the same layout.
        return file.getvalue()


class Label(NamedTuple):
    text: str
    x: float
    y: float
    colour: str


def looks_of(sweep: Manifest) -> dict[str, dict[str, str]]:
    """Each search's colour and marker, by the order of the cells. The baseline's comes first, and is grey."""
    searches = dict.fromkeys(cell.settings["search"] for cell in sweep.cells)
    looks = zip(searches, cycle(_COLOURS), cycle(_MARKERS))
    return {search: {"color": colour, "marker": marker} for search, colour, marker in looks}


def figure_of(width: float, height: float) -> Any:
    figure = import_extra("matplotlib.figure", "the report").Figure((width, height), layout="constrained")
    import_extra("matplotlib.backends.backend_agg", "the report").FigureCanvasAgg(figure)  # It measures the labels.
    return figure


def ratio_axis(axes: Any) -> None:
    """Make the horizontal axis logarithmic, if its values span enough for that to have round ticks."""
    low, high = axes.dataLim.intervalx
    if low > 0 and high >= 5 * low:
        axes.set_xscale("log")
        axes.set_xlim(low / 1.5, high * 1.5)
        _set_ticks(axes.xaxis, _round_values(*axes.get_xlim()))
    else:
        axes.set_xlim(0, 1.25 * max(high, 1))


def difference_axis(axes: Any) -> bool:
    """Make the vertical axis logarithmic far from zero, so that a collapse does not flatten all else, if it has one."""
    low, high = axes.get_ylim()
    if max(-low, high) < 5:
        return False
    axes.set_yscale("symlog", linthresh=_LINEAR_UP_TO, linscale=1.5, base=2)
    axes.autoscale_view()
    low, high = axes.get_ylim()
    ticks = [*(-value for value in _round_values(1, -low)), 0, *_round_values(1, high)]
    _set_ticks(axes.yaxis, sorted(ticks))
    return True


def _round_values(low: float, high: float) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(max(high, low))) + 1)
    return [digit * 10.0**power for power in powers for digit in _ROUND if low <= digit * 10.0**power <= high]


def _set_ticks(axis: Any, ticks: Sequence[float]) -> None:
    axis.set_ticks(ticks, [f"{tick:g}".replace("-", "\N{MINUS SIGN}") for tick in ticks])
    axis.set_ticks([], minor=True)


def add_labels(axes: Any, labels: Sequence[Label]) -> None:
    """Call this last. Each label takes the nearest free place, with a line to its mark if that is far."""
    axes.figure.draw_without_rendering()
    box_of = import_extra("matplotlib.transforms", "the report").Bbox
    renderer = axes.figure.canvas.get_renderer()
    centres = [axes.transData.transform((label.x, label.y)) for label in labels]
    taken = [box_of([centre, centre]).padded(4) for centre in centres]
    for label in labels:
        style = {"textcoords": "offset points", "fontsize": 7, "color": label.colour}
        note = axes.annotate(label.text, (label.x, label.y), (0, 0), bbox=_LABEL_GROUND, in_layout=False, **style)
        tried = []
        for distance, place in _places():
            note.set(**place)
            box = note.get_window_extent(renderer).padded(1)
            is_inside = all(axes.bbox.contains(*corner) for corner in box.corners())
            tried.append((box.count_overlaps(taken) + 2 * (not is_inside), distance, place, box))
            if not tried[-1][0]:
                break
        _, distance, place, box = min(tried, key=lambda attempt: attempt[0])
        note.set(**place)
        taken.append(box)
        if distance > _LABEL_DISTANCES[0]:
            line = {"arrowstyle": "-", "linewidth": 0.4, "color": label.colour, "shrinkA": 0, "shrinkB": 2}
            axes.annotate("", note.xy, place["position"], arrowprops=line, in_layout=False, **style)


def _places() -> Iterator[tuple[int, dict[str, Any]]]:
    for distance in _LABEL_DISTANCES:
        for across, up in _LABEL_SIDES:
            scale = distance / math.hypot(across, up)
            alignment = {"ha": ("right", "center", "left")[across + 1], "va": ("top", "center", "bottom")[up + 1]}
            yield distance, {"position": (across * scale, up * scale), **alignment}


def plots(findings: Findings, margin: float | None) -> Iterator[Plot]:
    if not any(map(findings.table, findings.sweep.tables)):  # Only a baseline is finished.
        return
    yield quality_plot(findings, margin)
    width, cells = ("live prefixes at a step", lambda found: found.width), findings.by_name.values()
    length = _PlotPanels(findings, width, (f"words over {BASELINE}'s", lambda found: found.relative_length))
    length.add_level(1)
    caption = (
        f"Against {BASELINE} on the same lines. A fall shows a search finding short outputs that the model overrates."
    )
    yield Plot("length", "Length against width", caption + _LABELS + _sample(findings), length.labelled())
    if any(found.empty_share for found in cells):
        empty = _PlotPanels(findings, width, ("empty outputs, %", lambda found: 100 * found.empty_share))
        caption = "Outputs without any text. They need --min-len 0, or a token that prints as nothing."
        yield Plot("empty", "Empty outputs against width", caption + _LABELS + _sample(findings), empty.labelled())
    provable = [found for found in cells if "search_p" in found.cell.settings and found.exact_share is not None]
    if any(found.exact_share for found in provable):
        caption = "The share of p-exact's results that no wider search of the same tree could beat." + _sample(findings)
        yield Plot("exact", "Provably exact results against p", caption, _exactness(findings, provable))


def quality_plot(findings: Findings, margin: float | None) -> Plot:
    metric = findings.titles[0]
    title = f"{metric} minus {BASELINE}'s" if direction(metric) > 0 else f"{BASELINE}'s {metric} minus the cell's"
    panels = _PlotPanels(
        findings, (f"decoder rows over {BASELINE}'s", lambda found: found.cost), (title, lambda f: f.gain)
    )
    for axes, cells in panels.cells.items():
        for found in cells:
            colour = panels.looks[found.search]["color"]
            axes.vlines(found.cost, *found.gain_interval, color=colour, linewidth=1.2, alpha=0.35, zorder=1)
    panels.add_level(0)
    caption = (
        f"Each mark is a cell, against {BASELINE} on the same lines, with its 95% interval. Up and to the left is "
        "better."
    )
    if margin is not None:
        panels.add_level(-margin, linestyle="--")
        caption += f" The dashed line is a loss of {margin:g}."
    if difference_axis(next(iter(panels.cells))):
        caption += " The vertical scale is logarithmic beyond 2."
    return Plot("quality", "Quality against cost", caption + _LABELS + _sample(findings), panels.labelled())


def _sample(findings: Findings) -> str:
    sizes = sorted({len(found.results) for found in findings.by_name.values()})
    if len(sizes) == 1:
        return f" All are on {sizes[0]:,} lines."
    return f" Filled marks are on {sizes[-1]:,} lines, and hollow ones on as few as {sizes[0]:,}."


class _PlotPanels:
    """A panel for each of the papers' tables. A user's grids share one, or two if only some cells are reranked."""

    def __init__(self, findings: Findings, x: tuple[str, Measure], y: tuple[str, Measure]) -> None:
        groups: dict[str, dict[str, Finding]] = defaultdict(dict)
        for title in findings.sweep.tables:
            for found in findings.table(title):
                custom = (
                    "Your cells, not reranked" if found.cell.settings.get("unnormalized") else "Your cells, reranked"
                )
                groups[HEADINGS.get(title, custom)][found.cell.name] = found
        across = min(len(groups), _PANELS_ACROSS)
        down = -(-len(groups) // across)
        self._figure, self.looks = figure_of(1.5 + 5 * across, 4.4 * down), looks_of(findings.sweep)
        grid = list(self._figure.subplots(down, across, sharey=True, squeeze=False).flat)
        self.cells = {axes: list(cells.values()) for axes, cells in zip(grid, groups.values(), strict=False)}
        self._labels: dict[Any, list[Label]] = defaultdict(list)
        for axes in grid[len(groups) :]:
            axes.set_visible(False)
        for (axes, cells), heading in zip(self.cells.items(), groups, strict=True):
            for search in dict.fromkeys(found.search for found in cells):
                self._draw(axes, findings, [found for found in cells if found.search == search], x[1], y[1])
            ratio_axis(axes)
            axes.set_title(heading, fontsize=10)
            axes.set_xlabel(x[0])
            axes.grid(color=GRID_COLOUR)
            axes.set_axisbelow(True)
        for axes in grid[::across]:
            axes.set_ylabel(y[0])
        entries = {name: line for axes in grid for line, name in zip(*axes.get_legend_handles_labels(), strict=True)}
        self._figure.legend(entries.values(), entries, loc="outside lower center", ncols=4, frameon=False)

    def _draw(self, axes: Any, findings: Findings, cells: list[Finding], x: Measure, y: Measure) -> None:
        """The cells of one search. A line joins those that differ only in their p, or else in their beam."""
        look, along = self.looks[cells[0].search], "search_p" if "search_p" in cells[0].cell.settings else "beam"
        settings = [found.cell.settings for found in cells]
        varied = {name for one in settings for name in one if any(other.get(name) != one[name] for other in settings)}
        curves = defaultdict(list)
        for found in sorted(cells, key=lambda found: found.cell.settings[along]):
            others = {name: value for name, value in found.cell.settings.items() if name in varied - {along}}
            rest = name_of({"search": "", **others})
            curves[rest].append(found)
            text = f"{found.cell.settings[along]:g}" + rest.replace(" beam=", " cap=")
            self._labels[axes].append(Label(text, x(found), y(found), look["color"]))
        for curve in curves.values():
            _curve(axes, findings, curve, x, y, label=cells[0].search, **look)

    def add_level(self, level: float, **style: Any) -> None:
        for axes in self.cells:
            axes.axhline(level, color="#999999", linewidth=0.8, zorder=1, **style)

    def labelled(self) -> Any:
        for axes, labels in self._labels.items():
            add_labels(axes, labels)
        return self._figure


def _exactness(findings: Findings, provable: list[Finding]) -> Any:
    figure, by_cap = figure_of(5, 3.2), defaultdict(list)
    axes = figure.subplots()

    def mass(found: Finding) -> float:
        return found.cell.settings["search_p"]

    for found in sorted(provable, key=mass):
        by_cap[found.cell.settings["beam"]].append(found)
    for place, (cap, cells) in enumerate(sorted(by_cap.items())):
        style = {"label": f"cap {cap}", "color": f"C{place}", "marker": "o"}
        _curve(axes, findings, cells, mass, lambda found: 100 * (found.exact_share or 0), **style)
    axes.set(xlabel="p", ylabel="provably exact, %", xlim=(0, 1.02), ylim=(-4, 104))
    axes.grid(color=GRID_COLOUR)
    axes.legend(frameon=False)
    return figure


def _curve(axes: Any, findings: Findings, cells: list[Finding], x: Measure, y: Measure, **style: Any) -> None:
    axes.plot([x(found) for found in cells], [y(found) for found in cells], linewidth=1, markersize=4.5, **style)
    fewer = [found for found in cells if not findings.is_whole(found)]
    hollow = {**style, "label": None, "linestyle": "", "markerfacecolor": "white"}
    axes.plot([x(found) for found in fewer], [y(found) for found in fewer], markersize=4.5, **hollow)
