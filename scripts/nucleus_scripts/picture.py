"""Draws what `explain` finds for one sentence as a tree. `python -m nucleus_scripts.picture` writes the manual's."""

from __future__ import annotations

import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from fairseq_nucleus.experiments.explain.explanation import Explanation, explain
from fairseq_nucleus.experiments.explain.steps import FINISHED, KEPT
from fairseq_nucleus.settings.decode import DecodeSettings
from fairseq_nucleus.version import USER_DIR

SENTENCE = "The museum is closed on Mondays."
SETTINGS = {"search": "dynamic-beam", "source_prefix": "translate English to French: "}
_RESULT, _KEPT, _CUT = "#0072b2", "#222222", "#767676"
_MOST_SHOWN = 3  # candidates of a step


def draw(found: Explanation, path: Path) -> None:
    figure = Figure(figsize=(1.05 * len(found.steps), 2.1), layout="constrained")
    axes = figure.subplots()
    places: dict[tuple[int, ...], int] = {(): 0}  # Each prefix has its row, in the column of its length.
    for step, prefixes in enumerate(found.steps):
        pairs = sorted(
            ((one, prefix) for prefix in prefixes for one in prefix.candidates), key=lambda pair: -pair[0].score
        )
        for row, (candidate, prefix) in enumerate(pair for pair in pairs[:_MOST_SHOWN] if pair[1].tokens in places):
            tokens, survives = (*prefix.tokens, candidate.token), candidate.fate in (KEPT, FINISHED)
            colour = _RESULT if found.tokens[: len(tokens)] == tokens else _KEPT if survives else _CUT
            places[tokens] = row
            if step:
                width = 1.5 if survives else 0.5
                axes.plot([step - 0.68, step - 0.32], [places[prefix.tokens], row], color=colour, linewidth=width)
            piece = found.text_of((candidate.token,)) or found.model.target.piece(candidate.token)
            label = f"{piece}\n{candidate.probability:.0%}"
            box = {"boxstyle": "round", "facecolor": "white", "edgecolor": colour if survives else "none"}
            axes.text(step, row, label, color=colour, bbox=box, ha="center", va="center", fontsize=9)
    axes.set(xlim=(-0.5, len(found.steps) - 0.5), ylim=(_MOST_SHOWN - 0.5, -0.5))
    axes.set_title(f"{found.source}  \N{RIGHTWARDS ARROW}  {found.text}", fontsize=11)
    axes.set_axis_off()
    with matplotlib.rc_context({"svg.hashsalt": "nucleus", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


if __name__ == "__main__":
    destination = Path(sys.argv[1]) if sys.argv[1:] else USER_DIR.parent / "docs/search.svg"
    draw(explain("google-t5/t5-small", SENTENCE, DecodeSettings.read(SETTINGS), None, None), destination)
