"""Choose each line's best candidate by other models' scores, or tune the weights of those."""

from __future__ import annotations

import argparse
import logging
import sys
from typing import Any

from ..errors import SettingsError
from ..files.text import STANDARD_STREAM
from ..metrics.scores import direction
from ..settings.flags import add_flags, parsed
from ..settings.rerank import RerankSettings

logger = logging.getLogger("fairseq_nucleus")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s -i CANDIDATES... --source FILE [--reverse MODEL] [--weights FILE] [other flags]"
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "FILE"}
    kinds = "decode's JSON Lines, fairseq-generate's output, or several systems' files (default: standard input)"
    parser.add_argument("-i", "--input", **several, help=kinds)
    parser.add_argument("--source", metavar="FILE", help="one source a line")
    parser.add_argument("--reference", **several, help="for --tune: one raw reference a line; it may be repeated")
    parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output, or with --tune none")
    add_flags(parser, RerankSettings.sections())


def run(args: argparse.Namespace) -> None:
    from tqdm.contrib.logging import logging_redirect_tqdm

    from ..api.rerank import rerank

    if args.tune and args.weights is None:
        raise SettingsError("--tune needs --weights, the file to write")
    logger.setLevel(logging.WARNING if args.quiet else logging.INFO)
    output, references = args.output or (None if args.tune else STANDARD_STREAM), args.reference and (*args.reference,)
    with logging_redirect_tqdm():
        settings = parsed(args, RerankSettings.declared())
        tuned = rerank(args.input or STANDARD_STREAM, args.source, output, references, **settings)
    if args.tune:
        print(*_in_words(tuned), sep="\n", file=sys.stderr if STANDARD_STREAM in (output, args.weights) else None)


def _in_words(tuned: dict[str, Any]) -> list[str]:
    found = tuned["tuning"]
    (low, high), gain = found["interval"], found["reranked"] - found["first"]
    lines = [
        "weights: " + ", ".join(f"{name} {weight:g}" for name, weight in tuned["weights"].items()),
        f"{found['metric']} on {found['folds']} held-out folds of {found['lines']:,} lines: {found['first']:.2f} for "
        f"the first candidates, {found['reranked']:.2f} reranked ({gain:+.2f} [{low:+.2f}, {high:+.2f}], "
        f"p = {found['p_value']:.3f})",
    ]
    if min(direction(found["metric"]) * bound for bound in (low, high)) <= 0:
        lines.append("This shows no gain: tune on more lines, or add other scores or candidates.")
    return lines
