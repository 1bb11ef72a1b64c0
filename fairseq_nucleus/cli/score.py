"""Score a system's output, as plain lines or as fairseq-generate printed it, against raw references."""

from __future__ import annotations

import argparse
import logging

from ..metrics import Metrics
from ..pipeline.hypotheses import read_hypotheses
from ..pipeline.options import READING
from ..pipeline.text import STANDARD_STREAM, TextFile, read_pairs
from ..rules import add_flags

logger = logging.getLogger("fairseq_nucleus")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-i", "--input", default=STANDARD_STREAM, help="the outputs (default: standard input)")
    parser.add_argument("--reference", required=True, help="one reference a line")
    parser.add_argument("--reference-field", help="the references are JSON Lines, and this key holds the text")
    Metrics.add_flags(parser)
    add_flags(parser, "input", READING)


def run(args: argparse.Namespace) -> None:
    metrics = Metrics.from_flags(args)
    system = TextFile(args.input, args.encoding, args.field)
    gold = TextFile(args.reference, args.encoding, args.reference_field, "--reference-field")
    pairs = list(read_pairs(system, gold, read_hypotheses(list(system), system.name)))
    hypotheses, references = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    if split := sum("\u2581" in text or "@@ " in text for text in hypotheses):
        logger.warning(f"{split:,} outputs still hold subword marks: was fairseq-generate given --post-process?")
    for scores in metrics.each(hypotheses, references):
        for title, score in scores.items():
            print(f"{title} = {score:.2f}  {scores.signature}")
