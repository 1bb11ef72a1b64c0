from __future__ import annotations

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib.util import find_spec

from ..errors import INSTALL_FAIRSEQ, NucleusError, UnfinishedError
from ..version import __version__
from . import check, decode, explain, import_, path, prepare, report, rescore, score, sweep
from .searches import asks_for_help, registered_searches

COMMANDS = {
    "decode": decode,
    "score": score,
    "rescore": rescore,
    "explain": explain,
    "sweep": sweep,
    "report": report,
    "import": import_,
    "prepare": prepare,
    "check": check,
    "path": path,
}
_NEED_NO_FAIRSEQ = ("path", "score", "report")
_TAKE_A_SEARCH = ("decode", "explain", "sweep")
_UNFINISHED = 3
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports those signals


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Only the command that is named gets its flags, since those of the searches take an import to learn."""
    parser = argparse.ArgumentParser(prog="fairseq-nucleus", description="Decoding, models and data for fairseq.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        subparsers.add_parser(name, help=command.__doc__, description=command.__doc__, allow_abbrev=False)
    name = arguments[0] if arguments else ""
    if name not in COMMANDS:
        return parser.parse_args(arguments)
    if not (name in _NEED_NO_FAIRSEQ or asks_for_help(arguments) or find_spec("fairseq")):
        raise NucleusError(INSTALL_FAIRSEQ)
    with registered_searches(arguments) if name in _TAKE_A_SEARCH else nullcontext():
        COMMANDS[name].add_arguments(subparsers.choices[name])
        return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        args = _parse(sys.argv[1:] if arguments is None else arguments)
        logging.basicConfig(format="%(levelname)s: %(message)s", level=logging.WARNING, force=True)
        COMMANDS[args.command].run(args)
    except UnfinishedError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(_UNFINISHED)
    except NucleusError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush complains
        sys.exit(_PIPE_CLOSED)
