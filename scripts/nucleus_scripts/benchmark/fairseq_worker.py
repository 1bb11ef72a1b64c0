"""`fairseq-generate` with counters. The first argument is the JSON file to write them to."""

from __future__ import annotations

import json
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from fairseq.sequence_generator import EnsembleModel
from fairseq_cli import generate

from fairseq_nucleus.decoders.products import Product
from fairseq_nucleus.generator import NucleusGenerator
from fairseq_nucleus.generator.passes import Pass, Policy
from fairseq_nucleus.plugin.patching import wrap
from fairseq_nucleus.plugin.read_ahead import ReadAhead

from .peer_worker import peak_bytes

counts: Any = Counter()
_TOLD = 1.0  # no true bound on a score is positive


def _count_stock_rows(forward: Callable[..., Any], model: Any, tokens: Any, *args: Any) -> Any:
    counts["rows"] += len(tokens)
    return forward(model, tokens, *args)


def _count_our_rows(log_totals: Callable[..., Any], generator: NucleusGenerator) -> None:
    counts["rows"] += generator.totals.rows
    log_totals(generator)


def time_calls(owner: Any, name: str, total: str) -> None:
    """On a CPU only: a GPU's calls return before they finish."""

    def timed(call: Callable[..., Any], *args: Any) -> Any:
        start = time.perf_counter()
        result = call(*args)
        counts[total] += time.perf_counter() - start
        return result

    wrap(owner, name, timed)


def _then_with_optimal_bound(end: Callable[..., Any], own: Pass, best_cut: float, policy: Policy) -> Pass | None:
    """Count only the rows of one more pass, which is told the result's score beforehand."""
    wider, outcome = end(own, best_cut, policy), own.request.outcomes[own.place]
    if wider is not None or own.upper == _TOLD:
        return wider
    outcome.rows = 0
    return Pass(own.request, own.place, [policy.cap], outcome.hypotheses[-1].score, _TOLD)


def main() -> None:
    destination = Path(sys.argv.pop(1))
    wrap(EnsembleModel, "forward_decoder", _count_stock_rows)
    wrap(NucleusGenerator, "log_totals", _count_our_rows)
    if "--cpu" in sys.argv or not torch.cuda.is_available():
        time_calls(Product, "__call__", "product_seconds")
    if "--optimal-bound" in sys.argv:
        sys.argv.remove("--optimal-bound")
        wrap(Pass, "end", _then_with_optimal_bound)
    if "--one-call-each" in sys.argv:
        sys.argv.remove("--one-call-each")
        wrap(ReadAhead, "next_results", lambda *_: None)
    generate.cli_main()
    counts["peak_bytes"] = peak_bytes()
    destination.write_text(json.dumps(counts))


if __name__ == "__main__":
    main()
