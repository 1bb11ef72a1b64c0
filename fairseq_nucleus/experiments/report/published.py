"""The figures of Shaham and Levy (arXiv 2107.09729), from their own models."""

from __future__ import annotations

import csv
from pathlib import Path

from ..sweep.grid import Settings

# For each task, the columns of published.tsv by our metrics' titles.
TASKS = {
    "wmt14": {"BLEU": "wmt14_bleu"},
    "iwslt14": {"BLEU": "iwslt14_bleu"},
    "xsum": {"ROUGE-1": "xsum_r1", "ROUGE-2": "xsum_r2", "ROUGE-L": "xsum_rl"},
}
# WMT'14 at p = 0.6, without and with a prefix ranked below 5: sentences, beam 5's BLEU, dynamic beam's.
RANK_SPLIT = {"wmt14": ((2618, 42.2, 42.3), (385, 32.9, 32.2))}


def published_scores(task: str | None, table: str, cell: Settings) -> dict[str, float]:
    """Empty if the paper has no such cell."""
    if task is None:
        return {}
    with Path(__file__).with_name("published.tsv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            key = (row["table"], row["search"], float(row["beam_or_p"]))
            if key == (table, cell["search"], cell.get("search_p", cell["beam"])):
                return {title: float(row[column]) for title, column in TASKS[task].items()}
    return {}
