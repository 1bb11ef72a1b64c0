from __future__ import annotations

import argparse
import logging
import sys
from collections.abc import Sequence
from importlib.util import find_spec

from ..errors import INSTALL_FAIRSEQ, NucleusError
from ..version import __version__
from . import import_, path, prepare

COMMANDS = {"import": import_, "prepare": prepare, "path": path}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="fairseq-nucleus", description="Models and data for fairseq_nucleus.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        command.add_arguments(subparsers.add_parser(name, help=command.__doc__, description=command.__doc__))
    args = parser.parse_args(arguments)
    if args.command != "path" and find_spec("fairseq") is None:
        sys.exit(f"error: {INSTALL_FAIRSEQ}")
    logging.basicConfig(format="%(levelname)s: %(message)s", level=logging.WARNING, force=True)
    try:
        COMMANDS[args.command].run(args)
    except NucleusError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
