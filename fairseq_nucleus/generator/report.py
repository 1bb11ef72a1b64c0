"""What a run tells its user: the signature, the trace and the closing counts."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..errors import InputError
from ..search import BeamSearch
from ..settings import GeneratorSettings
from ..version import __version__
from .passes import Outcome

logger = logging.getLogger("fairseq_nucleus")

TRACE_FORMAT = 1


def signature(search: BeamSearch, settings: GeneratorSettings, cap: int, lm_weight: float, precision: str) -> str:
    parts = {
        "search": search.name,
        **search.signature(),
        "beam": cap,
        "nbest": settings.nbest,
        "rerank": f"lenpen={settings.len_penalty:g}" if settings.normalize_scores else "no",
        **(search.penalty.signature() if search.penalty else {}),
        "min-len": settings.min_len,
        "max-len": f"{settings.max_len_a:g}x+{settings.max_len_b}",
        "temperature": settings.temperature if settings.temperature != 1 else None,
        "unkpen": settings.unk_penalty or None,
        "no-repeat": settings.no_repeat_ngram_size or None,
        "lm-weight": lm_weight or None,
        "force-bos": "yes" if settings.force_bos else None,
        "precision": precision,
        "version": __version__,
    }
    return "|".join(f"{name}:{value}" for name, value in parts.items() if value is not None)


def trace_record(sentence_id: int, outcome: Outcome, model_score: float) -> dict[str, Any]:
    best = outcome.hypotheses[0]
    return {
        "id": sentence_id,
        "rows": outcome.rows,
        "widths": best.widths,
        "max_rank": best.max_rank,
        "exact": outcome.exact,
        "model_score": model_score,
        "format": TRACE_FORMAT,
    }


def write_trace(path: str, records: Iterable[dict[str, Any]], append: bool) -> None:
    try:
        with open(path, "a" if append else "w", encoding="utf-8") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)
    except OSError as error:
        raise InputError(f"--search-trace must be a writable file, got {path!r}: {error.strerror}") from None


@dataclass
class Totals:
    sentences: int = 0
    rows: int = 0
    steps: int = 0
    provable: int = 0
    exact: int = 0
    short_lists: int = 0
    below_min_len: int = 0
    at_limit: int = 0

    def add(self, outcome: Outcome, nbest: int, limit: int) -> None:
        self.sentences += 1
        self.rows += outcome.rows
        self.steps += len(outcome.hypotheses[0].widths)
        self.provable += outcome.exact is not None
        self.exact += bool(outcome.exact)
        self.short_lists += len(outcome.hypotheses) < nbest
        self.at_limit += len(outcome.hypotheses[0].tokens) > limit

    def log(self, settings: GeneratorSettings) -> None:
        of_all = f"of {self.sentences:,}"
        if self.sentences:
            logger.info(f"decoded {self.rows:,} rows, {self.rows / self.steps:.2f} a step")
        if self.provable:
            logger.info(f"{self.exact:,} {of_all} results are provably exact")
        if self.short_lists:
            logger.warning(
                f"{self.short_lists:,} {of_all} sentences have fewer than --nbest {settings.nbest} hypotheses"
            )
        if self.at_limit:
            logger.warning(f"{self.at_limit:,} {of_all} outputs were ended by the length limit")
        if self.below_min_len:
            logger.warning(
                f"{self.below_min_len:,} {of_all} sentences have a length limit below --min-len {settings.min_len}, "
                "and end at that limit"
            )
