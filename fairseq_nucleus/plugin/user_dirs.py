"""fairseq keeps only the last --user-dir. Where that is ours, the others are loaded too."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from fairseq import utils

from ..version import USER_DIR


def install() -> None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--user-dir", action="append", nargs="?", default=[])
    for folder in parser.parse_known_args(sys.argv[1:])[0].user_dir[:-1]:
        if folder and Path(folder).name != USER_DIR.name:
            utils.import_user_module(argparse.Namespace(user_dir=folder))
