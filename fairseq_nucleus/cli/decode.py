"""Decode text to text, one output line for each input line."""

from __future__ import annotations

import argparse
import logging

from ..pipeline import options
from ..pipeline.text import STANDARD_STREAM
from ..rules import add_flags, given
from .prepare import add_model_and_input_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [-i FILE] [-o FILE] [--search SEARCH] [other flags]"
    parser.add_argument("-i", "--input", default=STANDARD_STREAM, metavar="FILE", help="default: standard input")
    parser.add_argument(
        "-o", "--output", default=STANDARD_STREAM, metavar="FILE", help="default: standard output, which cannot resume"
    )
    add_flags(parser, "decoding (the model's own settings are the defaults)", options.SEARCHING)
    add_flags(parser, "running", options.RUNNING)
    add_model_and_input_flags(parser)


def run(args: argparse.Namespace) -> None:
    from tqdm.contrib.logging import logging_redirect_tqdm

    from ..text_decoder import decode

    logging.getLogger("fairseq_nucleus").setLevel(logging.WARNING if args.quiet else logging.INFO)
    with logging_redirect_tqdm():
        decode(args.model, args.input, args.output, **given(args, options.DECODE))
