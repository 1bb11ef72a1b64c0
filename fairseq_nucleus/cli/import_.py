"""Write a Hugging Face model as a fairseq model folder."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from ..backports import zip
from ..errors import InputError, SettingsError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", help="a name on the Hugging Face hub, or a local folder")
    parser.add_argument("dest", type=Path, help="the model folder to write")


def run(args: argparse.Namespace) -> None:
    from ..importers import import_model
    from ..models.folders.model_folder import ModelFolder
    from ..settings.model import ModelSettings
    from ..settings.option import as_words, path_word
    from .printed_commands import fairseq_command, suggested_search

    import_model(args.name, args.dest)
    model, folder = ModelFolder(args.dest), shlex.quote(path_word(args.dest))
    chosen = ""
    if model.languages and model.conventions.tokens.missing:
        pair = zip(("source_lang", "target_lang"), model.languages.example(), strict=True)
        languages = {name: language for name, language in pair if language}
        model = ModelFolder(args.dest, ModelSettings.read(languages))
        chosen = " " + shlex.join(as_words(languages))
    if model.conventions.can_chat:
        try:
            model, chosen = ModelFolder(args.dest, ModelSettings(chat=True)), " --chat"
            if model.conventions.tokens.missing:  # Its template takes the languages.
                asked = ModelSettings(chat=True, source_lang="en", target_lang="fr")
                model, chosen = ModelFolder(args.dest, asked), " " + shlex.join(as_words(asked.explicit()))
        except (InputError, SettingsError) as error:
            raise InputError(f"{error}; {args.dest} is written, but decodes only with --no-chat") from None
    task, *other_tasks = sorted(model.conventions.prefixes, key=lambda prefix: "translat" not in prefix) or [""]
    if task:
        chosen += f" --source-prefix {shlex.quote(task)}"
    search = shlex.join(suggested_search(model))
    print(f"Wrote {args.dest}. To decode with the model's own settings:")
    print(f"  fairseq-nucleus decode {folder}{chosen} -i input.txt -o output.txt {search}")
    if other_tasks:
        print(f"Its other tasks are {', '.join(map(shlex.quote, other_tasks))}.")
    if model.conventions.is_open_ended:
        print(f"Or, through fairseq-interactive:\n  {fairseq_command(args.dest, model)}")
    else:
        print("Or, through fairseq-generate:")
        print(f"  fairseq-nucleus prepare {folder}{chosen} --source input.txt --dest data-bin")
        print(f"  {fairseq_command(Path('data-bin'), model, prefix=task)}")
