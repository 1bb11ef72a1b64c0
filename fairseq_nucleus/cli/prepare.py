"""Tokenize and binarize a test set for a model folder."""

from __future__ import annotations

import argparse
from pathlib import Path

from .path import generate_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a model folder")
    parser.add_argument("--source", type=Path, required=True, help="plain text, one input a line")
    parser.add_argument("--target", type=Path, help="the references, if there are any")
    parser.add_argument("--dest", type=Path, required=True, help="the data folder to write")
    parser.add_argument("--source-prefix", default="", help="put before each source line, such as T5's task")
    parser.add_argument("--truncate", action="store_true", help="cut sources that are too long, and count them")
    parser.add_argument("--source-lang", help="which dict.*.txt to use, if the checkpoint does not say")
    parser.add_argument("--target-lang", help="likewise")
    parser.add_argument("--max-source-tokens", type=int, help="a lower limit than the model's own")
    parser.add_argument("--encoding", default="utf-8", help="of files without a byte order mark (default: utf-8)")
    parser.add_argument("--trust-checkpoint", action="store_true", help="load a checkpoint even though it can run code")


def run(args: argparse.Namespace) -> None:
    from ..pipeline.model_folder import ModelFolder
    from ..pipeline.prepare import prepare
    from ..pipeline.text import read_lines, read_pairs

    model = ModelFolder(args.model, args.trust_checkpoint, (args.source_lang, args.target_lang))
    examples = (
        read_pairs(args.source, args.target, args.encoding)
        if args.target
        else zip(read_lines(args.source, args.encoding))
    )
    counts = prepare(model, examples, args.dest, args.source_prefix, args.truncate, args.max_source_tokens)
    print(f"Wrote {counts.lines:,} lines to {args.dest}.")
    if args.truncate:
        print(f"Sources truncated: {counts.truncated:,}.")
    if counts.blank:
        print(f"Blank sources: {counts.blank:,}. They keep their ids, and the model will make up an output for each.")
    if counts.with_unknowns:
        print(f"Sources with text that the model's vocabulary lacks: {counts.with_unknowns:,}.")
    print(f"To decode:\n  {generate_command(str(args.dest), model.generate_flags())}")
