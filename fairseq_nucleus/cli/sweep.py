"""Decode a test set over a grid of searches and settings, and score each cell."""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path

from ..metrics import Metrics
from ..settings.flags import add_flags, add_model_argument
from ..settings.sweep import SweepSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL --source FILE --reference FILE --out FOLDER [--grid WORD...] [other flags]"
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FOLDER", help="new, or that of a sweep to go on with"
    )
    parser.add_argument(
        "--grid",
        nargs="+",
        action="append",
        default=[],
        metavar="WORD",
        help="small (the default) is beams 1, 2, 3 and 5, and both nucleus searches at three values of p. The papers' "
        "tables are plain, cap5 and reranked, or for a language model methods, top50, alpha, window and eos (its "
        "default: all five), and space. Or else a product of settings, such as search=p-exact,dynamic-beam "
        "search-p=0.5,0.7; it may be repeated",
    )
    parser.add_argument(
        "--tune-on",
        nargs="+",
        default=[],
        metavar="DEV",
        help="a source file and its references, or a split of --data-bin: run the grid on that, and only each "
        "search's and each sampler's best cell, by the first metric, on the test set. Prompts need no references",
    )
    Metrics.add_flags(parser, "bleu chrf; for a language model, diversity length greedy-ratio sr", taken=["lowercase"])
    add_model_argument(parser)
    add_flags(parser, SweepSettings.sections())


def _metrics(args: argparse.Namespace, continues: bool, language: str) -> Metrics:
    """--lowercase is also the model's flag, so it is no stray without BLEU."""
    has_bleu = "bleu" in (args.metrics or ([] if continues else ["bleu"]))
    return Metrics.from_flags(
        args if has_bleu else argparse.Namespace(**{**vars(args), "lowercase": None}), continues, language
    )


def run(args: argparse.Namespace) -> None:
    from tqdm.contrib.logging import logging_redirect_tqdm

    from ..experiments.sweep.run import Sweep

    with logging_redirect_tqdm():
        settings = SweepSettings.pick(vars(args))
        Sweep(args.model, settings, args.grid, args.tune_on, partial(_metrics, args), args.out).run()
