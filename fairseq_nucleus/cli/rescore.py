"""Print the model's score of each given target, with each token's log-probability, rank and least nucleus."""

from __future__ import annotations

import argparse

from ..files.text import STANDARD_STREAM
from ..settings.decode import RescoreSettings
from ..settings.flags import add_flags, add_model_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL --source FILE --target FILE [-o FILE] [other flags]"
    parser.add_argument("--source", required=True, metavar="FILE", help="one input, or prompt, a line")
    parser.add_argument("--target", required=True, metavar="FILE", help="one output, or continuation, a line")
    parser.add_argument("-o", "--output", default=STANDARD_STREAM, metavar="FILE", help="default: standard output")
    add_model_argument(parser)
    add_flags(parser, RescoreSettings.sections())


def run(args: argparse.Namespace) -> None:
    from ..api.quiet import quietly
    from ..api.rescore import rescore_windows
    from ..files.line_breaks import json_line
    from ..files.output_file import output_file

    settings = RescoreSettings.pick(vars(args)).explicit()
    with quietly(settings.get("quiet")), output_file(args.output) as file:
        for records in rescore_windows(args.model, args.source, args.target, args.output, **settings):
            file.write(map(json_line, records))
