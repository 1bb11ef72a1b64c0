"""Write a Hugging Face T5, Flan-T5 or BART as a fairseq model folder."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from .path import generate_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", help="a name on the Hugging Face hub, or a local folder")
    parser.add_argument("dest", type=Path, help="the model folder to write")


def run(args: argparse.Namespace) -> None:
    from ..importers import import_model
    from ..pipeline.model_folder import ModelFolder

    import_model(args.name, args.dest)
    print(f"Wrote {args.dest}. To decode with the model's own settings:")
    print(f"  fairseq-nucleus decode {shlex.quote(str(args.dest))} -i input.txt -o output.txt --search dynamic-beam")
    print("Or, through fairseq-generate:")
    print(f"  fairseq-nucleus prepare {shlex.quote(str(args.dest))} --source input.txt --dest data-bin")
    print(f"  {generate_command('data-bin', ModelFolder(args.dest).generate_flags())}")
