"""Write a Hugging Face model as a fairseq model folder."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from ..version import USER_DIR


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", help="a name on the Hugging Face hub, or a local folder")
    parser.add_argument("dest", type=Path, help="the model folder to write")


def run(args: argparse.Namespace) -> None:
    from ..checkpoints.model_folder import ModelFolder
    from ..importers import import_model
    from ..settings.model import ModelSettings
    from ..settings.option import as_words
    from .printed_commands import generate_command

    import_model(args.name, args.dest)
    model, folder = ModelFolder(args.dest), shlex.quote(str(args.dest))
    chosen = ""
    if model.languages and model.conventions.tokens.missing:
        pair = zip(("source_lang", "target_lang"), model.languages.example(), strict=True)
        languages = {name: language for name, language in pair if language}
        model = ModelFolder(args.dest, ModelSettings.read(languages))
        chosen = " " + shlex.join(as_words(languages))
    search = "--search penalty --beam 1" if model.conventions.continues else "--search dynamic-beam"
    print(f"Wrote {args.dest}. To decode with the model's own settings:")
    print(f"  fairseq-nucleus decode {folder}{chosen} -i input.txt -o output.txt {search}")
    if model.conventions.continues:
        flags = ["--task", "language_modeling", "--user-dir", str(USER_DIR), *model.generate_flags()]
        print(f"Or, through fairseq-interactive:\n  fairseq-interactive {folder} {shlex.join(flags)} {search}")
    else:
        print("Or, through fairseq-generate:")
        print(f"  fairseq-nucleus prepare {folder}{chosen} --source input.txt --dest data-bin")
        print(f"  {generate_command('data-bin', model.generate_flags())}")
