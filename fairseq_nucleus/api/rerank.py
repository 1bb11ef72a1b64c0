"""Candidates in, the best of each line out. `fairseq-nucleus rerank` is this, with flags for keywords."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from ..errors import InputError, SettingsError
from ..files.arrivals import in_groups
from ..files.candidates import INPUT_RANK
from ..files.line_breaks import escaped_line, json_line
from ..files.output_file import output_file, refuse_overwriting
from ..files.progress_bar import progress_bar
from ..files.text import STANDARD_STREAM
from ..files.weights import Weights
from ..plugin.user_dirs import import_user_dir
from ..settings.rerank import RerankSettings, ScoreSettings
from ..text.reranking import Reranker
from ..text.text_defaults import is_named_json_lines
from .candidate_lines import CandidateLine, CandidateLines
from .quiet import quietly
from .run import FileName
from .tuning import Tuning

logger = logging.getLogger("fairseq_nucleus")

WINDOW = 256  # lines that are scored together


def rerank(
    candidates: FileName | Iterable[Any],
    source: FileName | Iterable[str] | None = None,
    output: FileName | None = None,
    reference: Any = None,
    **settings: Any,
) -> Any:
    """Without an `output`, return each line's best text, or its record if the format is jsonl.

    With `tune=True`, return the weights with what they gain. `weights` takes that dictionary in place of a file.

    Args:
        candidates: a file's name, a list of those, or for each line a list of strings or a record of `decode`.
        source, reference: a file's name or a list of strings. Several references are a tuple of those.
    """
    given = settings.pop("weights") if isinstance(settings.get("weights"), dict) else None
    if is_named_json_lines(output) and not settings.get("output_format"):
        settings["output_format"] = "jsonl"
    values, functions = with_names(settings)
    asked = RerankSettings.read(values)
    scoring, tunes = asked.scoring, asked.tuning.tune
    if tunes == (reference is None):
        raise SettingsError("--tune needs --reference" if tunes else "--reference needs --tune")
    if not (tunes or given or scoring.weights or scoring.scores.explicit()):
        raise SettingsError("name a score to rerank by, such as --reverse MODEL or --utility chrf, or give --weights")
    with quietly(scoring.quiet), ExitStack() as stack:
        lines = CandidateLines(candidates, source, reference, asked)
        reranker = Reranker(scoring, None if tunes else stored_weights(given, scoring.weights), functions)
        if source is None and reranker.needs_source:
            raise SettingsError("these scores need --source")
        inputs = [*lines.paths, *reranker.protected]
        refuse_overwriting([output], [*inputs, scoring.weights])
        file = None if output is None else stack.enter_context(output_file(os.fspath(output)))
        windows: Iterable[list[CandidateLine]] = _scored(reranker, lines, scoring.quiet)
        if tunes:
            _check_replaceable(scoring.weights, inputs, output)
            saved = stack.enter_context(output_file(scoring.weights)) if scoring.weights else None
            tuning = Tuning(asked, lines.held())
            windows = list(windows)
            reranker.stored = tuning.fit(reranker)
            if saved is not None:
                saved.write([json.dumps(reranker.stored.to_json(), indent=2, ensure_ascii=False)])
        reranker.weights()  # Scores that need weights show before any work.
        results: list[Any] = []
        is_text = asked.output_format == "text"
        for records in _records(reranker, windows):
            if file is None:
                results += (record["text"] if is_text else record for record in records)
            else:
                file.write(escaped_line(record["text"]) if is_text else json_line(record) for record in records)
        reranker.log_counts()
    if tunes and reranker.stored:
        return reranker.stored.to_json()
    return results if output is None else None


def with_names(settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings with names in place of the paths and functions among the scores, and those functions by name."""
    import_user_dir(settings.get("user_dir"))
    values = dict(settings)
    functions: dict[str, Any] = {}

    def name_of(value: Any) -> Any:
        if not callable(value):
            return os.fspath(value) if isinstance(value, os.PathLike) else value
        name = f"{value.__module__}:{getattr(value, '__name__', type(value).__name__)}"
        if functions.setdefault(name, value) != value:
            raise SettingsError(f"two functions are named {name}, and each score needs a name of its own")
        return name

    for key in ScoreSettings.declared():
        if (value := settings.get(key)) is not None:
            values[key] = tuple(map(name_of, value if isinstance(value, (list, tuple)) else [value]))
    return values, functions


def stored_weights(given: dict[str, Any] | None, path: str | None) -> Weights | None:
    if given is not None:
        return Weights.from_json(given, "the dictionary of weights")
    return None if path is None else Weights.read(path)


def _check_replaceable(path: str | None, inputs: Sequence[Any], output: FileName | None) -> None:
    """Tuning replaces an earlier weights file, and nothing else."""
    refuse_overwriting([path], inputs)
    if path is not None and output is not None and os.path.realpath(path) == os.path.realpath(output):
        raise SettingsError(f"--weights must be another file than the output, got {path!r}")
    if path not in (None, STANDARD_STREAM) and os.path.isfile(path) and os.path.getsize(path):
        try:
            Weights.read(path)
        except InputError:
            raise InputError(f"--tune would replace {path}, which is no weights file: name another") from None


def _scored(reranker: Reranker, lines: CandidateLines, quiet: bool) -> Iterator[list[CandidateLine]]:
    with progress_bar(quiet, total=lines.count(), unit=" lines") as bar:
        for window in in_groups(lines, WINDOW, may_pause=not lines.can_reread):
            reranker.score([line.source for line in window], [line.candidates for line in window])
            bar.update(len(window))
            yield window


def _records(reranker: Reranker, windows: Iterable[list[CandidateLine]]) -> Iterator[list[dict[str, Any]]]:
    count = changed = with_choice = 0
    for window in windows:
        records = []
        for line in window:
            for rank, candidate in enumerate(line.candidates, 1):
                candidate.entry = {**candidate.entry, INPUT_RANK: rank}
            ranked = reranker.ranked(line.candidates, f"line {count + 1:,}")
            records.append({"id": count, "text": ranked[0].text, "nbest": [one.to_json() for one in ranked]})
            count, changed = count + 1, changed + (ranked[0].text != line.candidates[0].text)
            with_choice += len(ranked) > 1
        yield records
    if count and not with_choice:
        logger.warning("no line has a second candidate: decode with --nbest, or give several files")
    logger.info(f"reranked {count:,} lines, of which {changed:,} got another text than their first candidate")
