"""Tokenize and binarize a test set for fairseq-generate."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..pipeline import options
from ..pipeline.text import TextFile, read_pairs
from ..rules import add_flags, given, read_keywords
from .path import generate_command


def add_model_and_input_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a fairseq model folder, or a Hugging Face name or folder")
    add_flags(parser, "input", options.READING | options.SOURCES)
    add_flags(parser, "model", options.MODEL, {"source_lang": "-s", "target_lang": "-t"})


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL --source FILE [--target FILE] --dest FOLDER [other flags]"
    parser.add_argument("--source", required=True, metavar="FILE", help="one input a line")
    parser.add_argument("--target", metavar="FILE", help="the references, if there are any")
    parser.add_argument("--target-field", help="the key of the references, in --target or else in --source")
    parser.add_argument("--dest", type=Path, required=True, metavar="FOLDER", help="the data folder to write")
    add_model_and_input_flags(parser)


def run(args: argparse.Namespace) -> None:
    from ..importers import locate_model
    from ..pipeline.model_folder import ModelFolder
    from ..pipeline.prepare import prepare

    asked = read_keywords(given(args, options.SOURCES), options.SOURCES)
    sources = TextFile(args.source, args.encoding, args.field)
    has_references = args.target or args.target_field
    references = has_references and TextFile(
        args.target or args.source, args.encoding, args.target_field, "--target-field"
    )
    model = ModelFolder(locate_model(args.model), **given(args, options.MODEL))
    examples = read_pairs(sources, references) if references else zip(sources)
    counts = prepare(model, examples, args.dest, **given(asked, options.SOURCES))
    print(f"Wrote {counts.lines:,} lines to {args.dest}.")
    if args.truncate:
        print(f"Sources truncated: {counts.truncated:,}.")
    if counts.blank:
        print(f"Blank sources: {counts.blank:,}. They keep their ids, and the model will make up an output for each.")
    if counts.with_unknowns:
        print(f"Sources with text that the model's vocabulary lacks: {counts.with_unknowns:,}.")
    print(f"To decode:\n  {generate_command(str(args.dest), model.generate_flags())}")
