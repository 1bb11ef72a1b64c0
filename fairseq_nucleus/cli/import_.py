"""Write a Hugging Face T5, Flan-T5, BART or GPT-2 as a fairseq model folder."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from ..version import USER_DIR
from .path import generate_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", help="a name on the Hugging Face hub, or a local folder")
    parser.add_argument("dest", type=Path, help="the model folder to write")


def run(args: argparse.Namespace) -> None:
    from ..checkpoints.model_folder import ModelFolder
    from ..importers import import_model

    import_model(args.name, args.dest)
    model, folder = ModelFolder(args.dest), shlex.quote(str(args.dest))
    search = "--search penalty --beam 1" if model.conventions.continues else "--search dynamic-beam"
    print(f"Wrote {args.dest}. To decode with the model's own settings:")
    print(f"  fairseq-nucleus decode {folder} -i input.txt -o output.txt {search}")
    if model.conventions.continues:
        flags = ["--task", "language_modeling", "--user-dir", str(USER_DIR), *model.generate_flags()]
        print(f"Or, through fairseq-interactive:\n  fairseq-interactive {folder} {shlex.join(flags)} {search}")
    else:
        print("Or, through fairseq-generate:")
        print(f"  fairseq-nucleus prepare {folder} --source input.txt --dest data-bin")
        print(f"  {generate_command('data-bin', model.generate_flags())}")
