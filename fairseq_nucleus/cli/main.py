"""The command line. Its imports are light, so that an early Ctrl-C finds our handler in place."""

from __future__ import annotations

import argparse
import gc
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ..errors import INSTALL_FAIRSEQ, NucleusError
from ..settings.flags import warn_of_repeats
from ..version import __version__
from .endings import ending_in_one_line

COMMANDS = (
    *("decode", "merge", "score", "judge", "rescore", "rerank", "filter"),
    *("explain", "sweep", "report", "import", "prepare", "check", "path"),
)
_NEED_NO_FAIRSEQ = ("path", "score", "judge", "report")
_TAKE_A_SEARCH = ("decode", "explain", "sweep")


def _command(name: str) -> Any:
    return import_module(".import_" if name == "import" else f".{name}", __package__)


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Only the command that is named gets its flags, since those of the searches take an import to learn."""
    parser = argparse.ArgumentParser(prog="fairseq-nucleus", description="Decoding, models and data for fairseq.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    name = arguments[0] if arguments else ""
    for listed in [name] if name in COMMANDS else COMMANDS:
        purpose = _command(listed).__doc__
        warn_of_repeats(subparsers.add_parser(listed, help=purpose, description=purpose, allow_abbrev=False))
    if name not in COMMANDS:
        return parser.parse_args(arguments)
    if not (name in _NEED_NO_FAIRSEQ or asks_for_help(arguments) or find_spec("fairseq")):
        raise NucleusError(INSTALL_FAIRSEQ)
    command = _command(name)
    with registered_searches(arguments) if name in _TAKE_A_SEARCH else nullcontext():
        command.add_arguments(subparsers.choices[name])
        _log_plainly()
        return parser.parse_args(arguments)


def _log_plainly() -> None:
    """After fairseq's import, which sets a format of its own."""
    logging.basicConfig(format="%(levelname)s: %(message)s", level=logging.WARNING, force=True)


def main(arguments: Sequence[str] | None = None) -> None:
    with ending_in_one_line():
        with nullcontext() if "torch" in sys.modules else _kept_for_good():
            args = _parse(sys.argv[1:] if arguments is None else arguments)
        _command(args.command).run(args)


@contextmanager
def _kept_for_good() -> Iterator[None]:
    """Spares the garbage collector what is imported inside. It would search torch and fairseq for a second in all."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def asks_for_help(arguments: Sequence[str]) -> bool:
    return bool({"-h", "--help"} & set(arguments))


@contextmanager
def registered_searches(arguments: Sequence[str]) -> Iterator[None]:
    """Make the searches known, since their keywords are flags. --help needs only their declarations, which is quick."""
    from ..settings.builtin import for_help
    from ..settings.registry import REGISTRY

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--user-dir", nargs="?")
    user_dir = parser.parse_known_args(arguments)[0].user_dir
    if asks_for_help(arguments) and user_dir is None and not REGISTRY:
        REGISTRY.update({search.name: search for search in for_help()})
        try:
            yield
        finally:
            REGISTRY.clear()
    else:
        from ..plugin.user_dirs import import_user_dir

        import_user_dir(user_dir)
        yield
