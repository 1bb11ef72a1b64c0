"""Tokenize and binarize a test set for fairseq-generate."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..files.text import TextFile, line_pairs
from ..settings.decode import DecodeSettings
from ..settings.flags import add_flags, add_model_argument
from ..settings.model import ModelSettings
from ..settings.text import ReadingSettings, SourceSettings, role_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL --source FILE [--target FILE] --dest FOLDER [other flags]"
    parser.add_argument("--source", required=True, metavar="FILE", help="one input a line")
    parser.add_argument(
        "--target", metavar="FILE", help="the references, unless they are a field or column of --source"
    )
    parser.add_argument("--dest", type=Path, required=True, metavar="FOLDER", help="the data folder to write")
    parser.add_argument("--user-dir", metavar="FOLDER", help="the model's own fairseq extension")
    add_model_argument(parser)
    add_flags(
        parser,
        [*ReadingSettings.sections(), *role_flags("target"), *SourceSettings.sections(), *ModelSettings.sections()],
    )


def run(args: argparse.Namespace) -> None:
    from ..api.data_bin import prepare
    from ..model import Model
    from .printed_commands import fairseq_command

    reading, asked = ReadingSettings.pick(vars(args)), SourceSettings.pick(vars(args))
    sources = TextFile.of_sources(args.source, reading).streamed()
    references = None
    if args.target or args.target_field or args.target_column:
        references = TextFile.of_role("target", args.target or args.source, reading.encoding, args).streamed()
    opening = DecodeSettings.read({**ModelSettings.pick(vars(args)).explicit(), "user_dir": args.user_dir})
    model = Model(args.model, opening).folder
    examples = line_pairs(sources, references) if references else zip(sources.parsed())
    encoder = prepare(model, examples, args.dest, asked)
    summary = encoder.summary
    print(f"Wrote {summary.lines:,} lines to {args.dest}.")
    if asked.truncate:
        print(f"Sources truncated: {summary.faults['truncated']:,}.")
    if encoder.blank:
        print(f"Blank sources: {encoder.blank:,}. They keep their ids, and the model will make up an output for each.")
    if unknown := summary.faults["unknown"]:
        print(f"Sources with text that the model's vocabulary lacks: {unknown:,}{summary.notes.why_unknown}.")
    print(f"To decode:\n  {fairseq_command(args.dest, model, args.user_dir, asked.source_prefix)}")
