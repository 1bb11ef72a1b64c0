"""Gives fairseq's commands what they have no hook for: our closing lines, and errors without a traceback."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from fairseq.logging import progress_bar

from ..errors import cause_in_words
from .fixes import only_decoding
from .generator import NucleusGenerator
from .patching import wrap_once
from .printed_text import of_command, printed_by
from .read_ahead import for_progress_bar, reading_ahead

_unlogged: ContextVar[list[NucleusGenerator] | None] = ContextVar("unlogged", default=None)
_command_config: ContextVar[Any] = ContextVar("command_config", default=None)


def running_config() -> Any:
    """The generation config of `fairseq-generate` or `fairseq-interactive`, if one of them is running."""
    return _command_config.get()


def attach() -> None:
    """Called once the flags are parsed, which is just before a command looks up its main function."""
    for name in ("fairseq_cli.generate", "fairseq_cli.interactive", "__main__"):
        module = sys.modules.get(name)
        if hasattr(module, "cli_main") and hasattr(module, "get_symbols_to_strip_from_output"):
            # fairseq-generate's `_main` runs while the file of --results-path is open.
            wrap_once(module, "_main" if hasattr(module, "_main") else "main", _run)
            wrap_once(progress_bar, "progress_bar", for_progress_bar)


def log_totals_at_end(generator: NucleusGenerator) -> None:
    if (generators := _unlogged.get()) is not None:
        generators.append(generator)


@contextmanager
def closing_lines() -> Iterator[None]:
    """Log the totals of the generators built inside."""
    token = _unlogged.set([])
    try:
        yield
        _log_totals()
    finally:
        _unlogged.reset(token)


def _log_totals() -> None:
    while generators := _unlogged.get():
        generators.pop().log_totals()


def _before_stock_closing_lines(record: logging.LogRecord) -> bool:
    # The score must stay the last line: scripts read it with `tail -1`.
    if str(record.msg).startswith("NOTE: hypothesis"):
        _log_totals()
    return True


def _run(main: Callable[..., Any], cfg: Any, *args: Any, **kwargs: Any) -> Any:
    generation = getattr(cfg, "generation", cfg)
    searches = getattr(generation, "search", None) is not None
    logging.getLogger("fairseq_cli.generate").addFilter(_before_stock_closing_lines)
    reading = reading_ahead(generation.prefix_size) if searches else nullcontext()
    loading = only_decoding() if searches else nullcontext()
    token = _command_config.set(generation)
    try:
        with closing_lines(), reading, loading, printed_by(of_command(cfg)):
            return main(cfg, *args, **kwargs)
    except Exception as error:
        if (cause := cause_in_words(error)) is None:
            raise
        sys.stdout.flush()
        sys.exit(f"error: {cause}")
    finally:
        _command_config.reset(token)
