"""Pairs of text in, the model's scores out. `fairseq-nucleus rescore` is this, with flags for keywords."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Iterable, Iterator
from typing import Any

from ..backports import zip
from ..checkpoints.model_folder import ModelFolder
from ..errors import InputError
from ..files.arrivals import in_groups
from ..files.lines import clean, clean_source, clean_target
from ..files.output_file import refuse_overwriting
from ..files.text import TextFile, read_pairs
from ..importers.cache import locate_model, original_files
from ..settings.option import need
from ..settings.rescore import RescoreSettings
from .defaults import with_defaults
from .journal import Record
from .loading import LoadedModel
from .rescoring import Rescored, Rescorer, Target, check_fits
from .run import FileName
from .sources import SourceEncoder
from .user_dir import import_user_dir

logger = logging.getLogger("fairseq_nucleus")

_WINDOW = 256


def rescore(
    model: FileName, source: FileName | Iterable[str], target: FileName | Iterable[str], **settings: Any
) -> list[Record]:
    """For each pair, `model_score` and its `tokens`. Both sides are files' names, or both are strings."""
    return [record for window in rescore_windows(model, source, target, **settings) for record in window]


def rescore_windows(
    model: FileName, source: Any, target: Any, output: str | None = None, **settings: Any
) -> Iterator[list[Record]]:
    """The `output` is only checked."""
    import_user_dir(settings.get("user_dir"))
    asked = RescoreSettings.read(settings)
    folder = ModelFolder(locate_model(model), asked.decoding.model)
    conventions, decoding = folder.conventions, with_defaults(asked.decoding, folder)
    if output is not None:
        refuse_overwriting([output], [source, target, *folder.parts(), *original_files(model)])
    pairs, encoder = (
        _pairs(source, target, asked, conventions.is_open_ended),
        SourceEncoder(conventions, decoding.sources),
    )
    rescorer, words = Rescorer(LoadedModel(folder, decoding).models, conventions), conventions.target.dictionary
    force_bos, unknown = decoding.searching.generator.force_bos, 0
    for window in in_groups(pairs, _WINDOW, may_pause=not isinstance(pairs, list)):
        lines = []  # A line of an n-best file has several targets.
        for source_text, text in window:
            line, hypotheses = encoder(source_text), getattr(text, "hypotheses", None)
            each = [Target.of(conventions, conventions.output_ids(one), force_bos) for one in hypotheses or [text]]
            for written in each:
                check_fits(rescorer, line.tokens, written, line.id)
                unknown += words.unk() in written.tokens
            lines.append((line, each, hypotheses is not None))
        found, records = iter(rescorer([(line.tokens, written) for line, each, _ in lines for written in each])), []
        for line, each, is_nbest in lines:
            scored = [_record(line.id, written, next(found), folder) for written in each]
            records.append({**scored[0], "nbest": scored} if is_nbest else scored[0])
        yield records
    encoder.log_counts()
    if unknown:
        logger.warning(f"{unknown:,} targets hold text that the model's vocabulary lacks, which is scored as <unk>")


def _pairs(source: Any, target: Any, settings: RescoreSettings, keeps_spaces: bool) -> Iterable[tuple[str, str]]:
    reading, are_files = settings.decoding.reading, {isinstance(side, (str, os.PathLike)) for side in (source, target)}
    if are_files == {True}:
        sources = TextFile.of_sources(source, reading, keeps_spaces)
        targets = TextFile.of_role("target", target, reading.encoding, settings, keeps_spaces).with_records()
        targets.clean = clean_target
        if sources.can_reread and targets.can_reread:
            return list(read_pairs(sources, targets))  # unequal files show at once
        return read_pairs(sources.streamed(), targets.streamed())
    if True in are_files:
        raise InputError("the source and the target must both be names of files, or both be lists of strings")
    need("files as the input", {**reading.explicit(), **settings.explicit("target_field", "target_column")})
    sides = [
        [read(text, f"{name} {n:,}", keeps_spaces) for n, text in enumerate(side, 1)]
        for name, side, read in (("source", source, clean_source), ("target", target, clean))
    ]
    if len(sides[0]) != len(sides[1]):
        raise InputError(f"there are {len(sides[0]):,} sources, but {len(sides[1]):,} targets")
    return list(zip(*sides, strict=True))


def _record(line: int, target: Target, found: Rescored, folder: ModelFolder) -> Record:
    """A token that the model rules out has no log-probability that JSON could hold."""
    side = folder.conventions.target
    tokens = [
        {
            "token": side.piece(token),
            "lprob": _finite(lprob),
            "rank": rank,
            "least_p": least_p,
            **({"forced": True} if place < target.forced else {}),
        }
        for place, (token, lprob, rank, least_p) in enumerate(zip(target.tokens, *found, strict=True))
    ]
    return {"id": line, "model_score": _finite(sum(found.lprobs)), "tokens": tokens}


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
