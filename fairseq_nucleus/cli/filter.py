"""Drop the bad pairs of a corpus: the suspect ones, and those that models score lowest."""

from __future__ import annotations

import argparse
import logging

from ..settings.flags import add_flags, parsed
from ..settings.rerank import FilterSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --source FILE --target FILE -o FILE [FILE] [--forward MODEL --keep-share X] [other flags]"
    parser.add_argument("--source", required=True, metavar="FILE", help="one side of each pair")
    parser.add_argument("--target", metavar="FILE", help="the other side, unless it is a field or column of --source")
    parser.add_argument(
        "-o", "--output", required=True, nargs="+", metavar="FILE", help="the kept lines: one file for each input"
    )
    add_flags(parser, FilterSettings.sections())


def run(args: argparse.Namespace) -> None:
    from tqdm.contrib.logging import logging_redirect_tqdm

    from ..api.filtering import filter_pairs

    logging.getLogger("fairseq_nucleus").setLevel(logging.WARNING if args.quiet else logging.INFO)
    with logging_redirect_tqdm():
        filter_pairs(args.source, args.target or args.source, args.output, **parsed(args, FilterSettings.declared()))
