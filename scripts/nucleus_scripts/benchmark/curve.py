"""Quality against time for each decoder's settings, and our speed against each peer's at the same quality."""

from __future__ import annotations

from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from tabulate import tabulate

from fairseq_nucleus.backports import zip
from fairseq_nucleus.errors import InputError
from fairseq_nucleus.experiments.report import plots
from fairseq_nucleus.experiments.report.findings import is_as_good, merit_draws, texts_of
from fairseq_nucleus.experiments.sweep.cell_folder import CellFolder
from fairseq_nucleus.experiments.sweep.manifest import Manifest
from fairseq_nucleus.extras import import_extra
from fairseq_nucleus.metrics import Metrics
from fairseq_nucleus.metrics.significance import interval
from fairseq_nucleus.settings.sweep import ReportSettings

from .contenders import BASELINE, CELLS, CURVE, DECODERS, DYNAMIC, OURS
from .trials import Results

LEAST_LINES = 1000  # for a headline
MARGIN = ReportSettings.margin
_LOOKS = {OURS: ("#0072b2", "o"), "stock": ("#555555", "s"), "ctranslate2": ("#d55e00", "^")}


class Quality(NamedTuple):
    """Our outputs under each setting, on a larger sample than is timed."""

    texts: dict[str, list[str]]
    references: list[Any]
    timed: list[int]  # the places of the timed lines


def read_sweep(folder: Path, sources: dict[int, str]) -> Quality:
    """`sources` are the timed lines, by their numbers from 0."""
    sweep = Manifest.read(folder)
    ids = [example["id"] for example in sweep.examples]
    places = {line: place for place, line in enumerate(ids)}
    for line, text in sources.items():
        if line not in places or sweep.examples[places[line]]["source"] != text:
            raise InputError(
                f"the sweep in {folder} lacks line {line + 1:,} of --source: time only lines of its sample"
            )
    stored, texts = {cell.name: CellFolder(folder / cell.folder) for cell in sweep.cells}, {}
    for setting, name in CELLS.items():
        if name not in stored or not (results := stored[name].complete(ids)):
            raise InputError(f"the sweep in {folder} has no finished cell '{name}': run it with --grid small")
        texts[setting] = [text.strip() for text in texts_of(results)]
    return Quality(texts, sweep.references_of(ids), [places[line] for line in sources])


class Mark(NamedTuple):
    """One decoder under one setting."""

    engine: str
    setting: str
    batch_size: int
    times: list[float]
    score: float
    draws: Any  # the score on each resample
    equal: int  # timed lines with our text. For our own rows, with that of the lines that are scored.

    @property
    def seconds(self) -> float:
        return median(self.times)

    def gain_interval(self, other: Mark) -> tuple[float, float]:
        return interval(self.draws - other.draws)

    def difference(self, other: Mark) -> str:
        low, high = self.gain_interval(other)
        return f"{self.score - other.score:+.2f} ({low:+.2f} to {high:+.2f})"


class Curve:
    """Without a `quality`, each decoder's own outputs are scored. With one, ours stand for all under a setting."""

    def __init__(self, results: Results, references: list[Any], metric: str, quality: Quality | None) -> None:
        self.timed_lines, self.marks = len(references), []
        references = quality.references if quality else references
        self.lines, scored = len(references), {}
        ours = {CURVE[name][1]: trials[0].texts for name, (_, trials) in results.items() if CURVE[name][0] == OURS}
        for name, (size, trials) in results.items():
            (engine, setting), own = CURVE[name], trials[0].texts
            texts, model = tuple(quality.texts[setting] if quality else own), ours[setting]
            if quality and engine == OURS:
                model = [texts[place] for place in quality.timed]
            if texts not in scored:
                scores = Metrics([metric]).score(texts, references)
                self.metric, scored[texts] = next(iter(scores)), (scores.first, merit_draws(scores, self.lines))
            equal = sum(text.strip() == other.strip() for text, other in zip(own, model, strict=True))
            self.marks.append(Mark(engine, setting, size, [one.seconds for one in trials], *scored[texts], equal))
        self.baseline = self._find(OURS, BASELINE)

    def _find(self, engine: str, setting: str) -> Mark:
        return next(mark for mark in self.marks if (mark.engine, mark.setting) == (engine, setting))

    def _by_engine(self) -> dict[str, list[Mark]]:
        by_engine = {engine: [mark for mark in self.marks if mark.engine == engine] for engine in DECODERS}
        return {engine: marks for engine, marks in by_engine.items() if marks}

    def headline(self) -> str:
        """A peer that has no setting as good as dynamic beam gets its widest beam."""
        if self.lines < LEAST_LINES:
            return f"A headline needs the quality of {LEAST_LINES:,} lines, and this has {self.lines:,}: see --quality."
        ours = self._find(OURS, DYNAMIC)
        paragraphs = [
            f"Each peer gets its cheapest setting that is as good as {DYNAMIC}: the 95% interval of their paired "
            f"difference on {self.lines:,} lines rules out a loss of more than {MARGIN:g} {self.metric}."
        ]
        for engine, marks in list(self._by_engine().items())[1:]:
            sound = [mark for mark in marks if is_as_good(mark.gain_interval(ours), MARGIN)]
            theirs = min(sound, key=lambda mark: mark.seconds, default=self._find(engine, BASELINE))
            alike = theirs.seconds / self._find(OURS, theirs.setting).seconds
            text = f"Our {DYNAMIC} has {self._against(ours, theirs)} Our own {theirs.setting} has {alike:.2f}x."
            if cheaper := [mark for mark in marks if mark.seconds < theirs.seconds]:
                nearest = max(cheaper, key=lambda mark: mark.score)
                text += f" Short of the rule, {DYNAMIC} has {self._against(ours, nearest)}"
            paragraphs.append(text)
        return "\n".join(paragraphs)

    def _against(self, ours: Mark, theirs: Mark) -> str:
        return (
            f"{theirs.seconds / ours.seconds:.2f}x the speed of {DECODERS[theirs.engine]}'s {theirs.setting}, "
            f"at {ours.difference(theirs)} {self.metric}."
        )

    def table(self) -> str:
        dynamic = self._find(OURS, DYNAMIC)
        lines = [
            {
                "decoder": f"{DECODERS[mark.engine]}, {mark.setting}",
                "batch": mark.batch_size or "default",
                self.metric: f"{mark.score:.2f}",
                f"minus {BASELINE}'s": "" if mark is self.baseline else mark.difference(self.baseline),
                "seconds": f"{mark.seconds:.2f}",
                f"over {DYNAMIC}'s": f"{mark.seconds / dynamic.seconds:.2f}x",
                "same text": f"{mark.equal:,} of {self.timed_lines:,}",
            }
            for marks in self._by_engine().values()
            for mark in marks
        ]
        return tabulate(lines, headers="keys", tablefmt="github", disable_numparse=True)

    def picture(self, title: str) -> bytes:
        """As SVG. A line joins a decoder's beams."""
        with import_extra("matplotlib", "the curve").rc_context({**plots.STYLE, "font.size": 10}):
            figure, labels = plots.figure_of(7.5, 4.4), []
            axes = figure.subplots()
            for engine, marks in self._by_engine().items():
                colour, marker = _LOOKS[engine]
                beams = [(mark.seconds, mark.score) for mark in marks if mark.setting != DYNAMIC]
                axes.plot(*zip(*beams, strict=True), color=colour, marker=marker, linewidth=1.2, label=DECODERS[engine])
                for mark in marks:
                    low, high = (self.baseline.score + gain for gain in mark.gain_interval(self.baseline))
                    axes.vlines(mark.seconds, low, high, color=colour, linewidth=2, alpha=0.3)
                    axes.hlines(mark.score, min(mark.times), max(mark.times), color=colour, linewidth=2, alpha=0.3)
                    labels.append(plots.Label(mark.setting, mark.seconds, mark.score, colour))
            dynamic, colour = self._find(OURS, DYNAMIC), _LOOKS[OURS][0]
            axes.plot(dynamic.seconds, dynamic.score, color=colour, marker="*", markersize=14)
            loss = f"{MARGIN:g} below {BASELINE}"
            axes.axhline(self.baseline.score - MARGIN, color="#999999", linewidth=0.8, linestyle="--", label=loss)
            axes.set_xlim(0, 1.1 * axes.dataLim.xmax)
            axes.set(xlabel=f"seconds for {self.timed_lines:,} lines", ylabel=f"{self.metric} on {self.lines:,} lines")
            axes.set_title(f"{title}\nUpright bars are 95% intervals of the difference from {BASELINE}.", fontsize=10)
            axes.grid(color=plots.GRID_COLOUR)
            axes.set_axisbelow(True)
            axes.legend(loc="lower right", frameon=False)
            plots.add_labels(axes, labels)
            return plots.Plot("curve", title, "", figure).as_file("svg")
