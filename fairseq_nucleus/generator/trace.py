"""The trace: one record of the search for each sentence."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from ..errors import InputError
from .passes import Outcome

TRACE_FORMAT = 1


def trace_record(sentence_id: int, outcome: Outcome, model_score: float, tags: int, limit: int) -> dict[str, Any]:
    best = outcome.hypotheses[0]
    return {
        "id": sentence_id,
        "rows": outcome.rows,
        "widths": best.widths,
        "max_rank": best.max_rank,
        "exact": outcome.exact,
        "model_score": model_score,
        "length": len(best.tokens) - 1 - tags,
        "limit": limit - tags,
        "format": TRACE_FORMAT,
    }


def write_trace(path: str, records: Iterable[dict[str, Any]], append: bool) -> None:
    try:
        with open(path, "a" if append else "w", encoding="utf-8") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)
    except OSError as error:
        raise InputError(f"--search-trace must be a writable file, got {path!r}: {error.strerror}") from None
