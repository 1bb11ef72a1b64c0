"""`fairseq-generate` with counters. The first argument is the JSON file to write them to."""

from __future__ import annotations

import json
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.sequence_generator import EnsembleModel
from fairseq_cli import generate

from fairseq_nucleus.decoders.products import Product
from fairseq_nucleus.generator import NucleusGenerator, passes
from fairseq_nucleus.generator.ledger import Ledger
from fairseq_nucleus.plugin.patching import wrap
from fairseq_nucleus.rows import Rows

from .peer_worker import peak_bytes

counts: Any = Counter()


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


def _decode_with_optimal_bound(decode: Callable[..., Any], *args: Any) -> Any:
    """Count the rows of one pass that is told each result's score beforehand."""
    batch, decoder, loop, policy, cap, nbest, device = args
    outcomes = decode(*args)
    floors = np.array([outcome.hypotheses[-1].score for outcome in outcomes])
    ledger = Ledger(policy, cap, nbest, loop.allowed.ends, batch.limits, floors)
    rows = Rows.one_each(np.arange(len(batch)), device)
    loop.run(batch, decoder.start(batch.source, rows), rows, ledger)
    for outcome, widths in zip(outcomes, ledger.results()[1], strict=True):
        outcome.rows = sum(widths)
    return outcomes


def main() -> None:
    destination = Path(sys.argv.pop(1))
    wrap(EnsembleModel, "forward_decoder", _count_stock_rows)
    wrap(NucleusGenerator, "log_totals", _count_our_rows)
    if "--cpu" in sys.argv or not torch.cuda.is_available():
        time_calls(Product, "__call__", "product_seconds")
    if "--optimal-bound" in sys.argv:
        sys.argv.remove("--optimal-bound")
        wrap(passes, "decode", _decode_with_optimal_bound)
    generate.cli_main()
    counts["peak_bytes"] = peak_bytes()
    destination.write_text(json.dumps(counts))


if __name__ == "__main__":
    main()
