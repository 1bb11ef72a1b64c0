"""Join the parts of decode --num-shards, or the outputs of a sharded fairseq-generate, in the input's order."""

from __future__ import annotations

import argparse
import logging

from ..files.text import STANDARD_STREAM


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("parts", nargs="+", metavar="PART", help="all of them, in any order")
    parser.add_argument("-o", "--output", default=STANDARD_STREAM, metavar="FILE", help="default: standard output")
    parser.add_argument("--search-trace", metavar="FILE", help="also write the trace, from decode's parts")


def run(args: argparse.Namespace) -> None:
    from ..corpus.parts import merge

    logging.getLogger("fairseq_nucleus").setLevel(logging.INFO)
    merge(args.parts, args.output, args.search_trace)
