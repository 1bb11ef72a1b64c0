"""`fairseq-generate` with counters. The first argument is the JSON file to write them to.

After `NEXT_RUN` come the arguments of a further run, which saves the start of a process.
"""

from __future__ import annotations

import gc
import json
import sys
from collections import Counter
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Any

from fairseq.sequence_generator import EnsembleModel
from fairseq_cli import generate

from fairseq_nucleus.engine import beam
from fairseq_nucleus.engine.request import Request
from fairseq_nucleus.engine.summary import Summary
from fairseq_nucleus.plugin.patching import wrap

from .contenders import NEXT_RUN
from .peer_worker import peak_bytes

counts: Any = Counter()
_told: set[Request] = set()
_OPTIMAL_BOUND = "--optimal-bound"


def _count_stock_rows(forward: Callable[..., Any], model: Any, tokens: Any, *args: Any) -> Any:
    counts["rows"] += len(tokens)
    return forward(model, tokens, *args)


def _count_our_rows(add_search: Callable[..., Any], summary: Summary, trace: dict[str, Any], *args: Any) -> None:
    counts.update(rows=trace["rows"], passes=trace["passes"])
    add_search(summary, trace, *args)


def _then_with_optimal_bound(end_pass: Callable[..., Any], request: Request) -> bool:
    """Count only the rows of one more pass, which is told the result's score beforehand."""
    if end_pass(request):
        return True
    if request in _told:
        return False
    _told.add(request)
    request.rows, request.caps, request.floor = 0, [request.params.cap], request.hypotheses[-1].score
    return True


def _run(destination: str, *flags: str) -> None:
    counts.clear()
    end_pass = beam.end_pass
    if _OPTIMAL_BOUND in flags:
        wrap(beam, "end_pass", _then_with_optimal_bound)
    sys.argv[1:] = [flag for flag in flags if flag != _OPTIMAL_BOUND]
    generate.cli_main()
    beam.end_pass = end_pass
    counts["peak_bytes"] = peak_bytes()
    Path(destination).write_text(json.dumps(counts))
    gc.collect()  # The next run loads the model anew, since ours has freed the original weights.


def main() -> None:
    wrap(EnsembleModel, "forward_decoder", _count_stock_rows)
    wrap(Summary, "add_search", _count_our_rows)
    for is_between, words in groupby(sys.argv[1:], NEXT_RUN.__eq__):
        if is_between:
            for stream in (sys.stdout, sys.stderr):
                print(f"\n{NEXT_RUN}", file=stream, flush=True)
        else:
            _run(*words)


if __name__ == "__main__":
    main()
