"""`--retry-loops`: a second try, with the penalty, for the outputs that loop."""

from __future__ import annotations

from collections.abc import Callable

from ..backports import zip
from ..metrics.suspects import loop_in
from .engine import Engine
from .journal import Record
from .sources import SourceLine


def without_loops(penalized: Callable[[], Engine], sources: list[SourceLine], records: list[Record]) -> list[Record]:
    """The others' records are returned as they are. The `penalized` engine is made only if it is needed."""
    by_id = {source.id: record for source, record in zip(sources, records, strict=True)}
    looping = [source for source in sources if loop_in(by_id[source.id]["text"], source.given)]
    for batch, found in penalized().decode(looping) if looping else ():
        for source, second in zip(batch, found, strict=True):
            first = by_id[source.id]
            is_mended = bool(second["text"].strip()) and not loop_in(second["text"], source.given)
            kept, dropped = (second, first) if is_mended else (first, second)
            by_id[source.id] = {
                **kept,
                "trace": {**kept["trace"], "rows": first["trace"]["rows"] + second["trace"]["rows"]},
                "retry": {"kept": is_mended, "repetition_penalty": penalized().alpha, "other_text": dropped["text"]},
            }
    return list(by_id.values())
