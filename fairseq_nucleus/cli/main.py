from __future__ import annotations

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec

from ..errors import INSTALL_FAIRSEQ, NucleusError, UnfinishedError
from ..version import __version__
from . import decode, import_, path, prepare, report, score, sweep

COMMANDS = {
    "decode": decode,
    "score": score,
    "sweep": sweep,
    "report": report,
    "import": import_,
    "prepare": prepare,
    "path": path,
}
_NEED_NO_FAIRSEQ = ("path", "score", "report")
_UNFINISHED = 3
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports those signals


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="fairseq-nucleus", description="Decoding, models and data for fairseq.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        text = command.__doc__
        command.add_arguments(subparsers.add_parser(name, help=text, description=text, allow_abbrev=False))
    args = parser.parse_args(arguments)
    if args.command not in _NEED_NO_FAIRSEQ and find_spec("fairseq") is None:
        sys.exit(f"error: {INSTALL_FAIRSEQ}")
    logging.basicConfig(format="%(levelname)s: %(message)s", level=logging.WARNING, force=True)
    try:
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
