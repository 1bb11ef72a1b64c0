"""Gives fairseq's commands what they have no hook for: our closing lines, and errors without a traceback."""

from __future__ import annotations

import logging
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.logging import progress_bar

from ..errors import cause_in_words
from ..files.output_file import refuse_overwriting
from ..settings.search import WORD_LISTS
from .fixes import batches_with_sources, only_decoding
from .generator import NucleusGenerator
from .patching import assigned, wrap_once
from .read_ahead import for_progress_bar, reading_ahead
from .word_lists import command_printer, printed_by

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
            if hasattr(module, "_main"):
                wrap_once(module, "main", _keep_shards_apart)
            if hasattr(module, "make_batches"):
                wrap_once(module, "make_batches", batches_with_sources)
            wrap_once(progress_bar, "progress_bar", for_progress_bar)


def _keep_shards_apart(main: Callable[..., Any], cfg: Any) -> Any:
    """All shards would write the same file. The first to come keeps it, and the others get folders beside it."""
    cfg = convert_namespace_to_omegaconf(cfg) if isinstance(cfg, Namespace) else cfg
    folder, shard = cfg.common_eval.results_path, str(cfg.dataset.shard_id)
    if folder is not None and cfg.dataset.num_shards > 1:
        owner = Path(folder, f".generate-{cfg.dataset.gen_subset}.shard")
        owner.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError), owner.open("x") as file:
            file.write(shard)
        if owner.read_text() != shard:
            cfg.common_eval.results_path = subfolder = str(Path(folder, f"shard-{shard}"))
            print(f"{folder} has another shard's results, so these go to {subfolder}", file=sys.stderr)
    return main(cfg)


def log_totals_at_end(generator: NucleusGenerator) -> None:
    if (generators := _unlogged.get()) is not None:
        generators.append(generator)


@contextmanager
def closing_lines() -> Iterator[None]:
    """Log the totals of the generators built inside."""
    with assigned(_unlogged, []):
        yield
        _log_totals()


def _log_totals() -> None:
    while generators := _unlogged.get():
        generators.pop().log_totals()


def _before_stock_closing_lines(record: logging.LogRecord) -> bool:
    # The score must stay the last line: scripts read it with `tail -1`.
    if str(record.msg).startswith("NOTE: hypothesis"):
        _log_totals()
    return True


@contextmanager
def _log_in_shard(cfg: Any, results: Any = None) -> Iterator[None]:
    """`merge` checks a shard by its log. fairseq means to write that to --results-path, but most builds do not."""
    log, handler = logging.getLogger("fairseq_cli.generate"), logging.StreamHandler(results)
    if results not in (None, sys.stdout) and cfg.dataset.num_shards > 1:
        log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


def _files_read(cfg: Any) -> list[Any]:
    """The checkpoints and their folders, the word lists, and the data's folders."""
    checkpoints = list(map(Path, str(cfg.common_eval.path).split(os.pathsep)))
    named = (getattr(cfg.generation, name, None) for name in ("lm_path", *WORD_LISTS))
    data = str(getattr(cfg.task, "data", "")).split(os.pathsep)
    return [*checkpoints, *(path.parent for path in checkpoints), *named, *data]


def _run(main: Callable[..., Any], cfg: Any, *args: Any, **kwargs: Any) -> Any:
    generation = getattr(cfg, "generation", cfg)
    searches = getattr(generation, "search", None) is not None
    logging.getLogger("fairseq_cli.generate").addFilter(_before_stock_closing_lines)
    reading = reading_ahead(generation.prefix_size) if searches else nullcontext()
    loading = only_decoding() if searches else nullcontext()
    config, printing = assigned(_command_config, generation), printed_by(command_printer(cfg))
    try:
        with config, _log_in_shard(cfg, *args), closing_lines(), reading, loading, printing:
            if trace := getattr(generation, "search_trace", None):
                refuse_overwriting([trace], _files_read(cfg))
            return main(cfg, *args, **kwargs)
    except Exception as error:
        if (cause := cause_in_words(error)) is None:
            raise
        sys.stdout.flush()
        sys.exit(f"error: {cause}")
