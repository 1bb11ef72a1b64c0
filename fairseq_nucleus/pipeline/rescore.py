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
from ..files.text import TextFile, clean, clean_source, read_pairs
from ..importers import locate_model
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


def rescore_windows(model: FileName, source: Any, target: Any, **settings: Any) -> Iterator[list[Record]]:
    import_user_dir(settings.get("user_dir"))
    asked = RescoreSettings.read(settings)
    folder = ModelFolder(locate_model(model), asked.decoding.model)
    conventions, decoding = folder.conventions, with_defaults(asked.decoding, folder)
    pairs, encoder = (
        _pairs(source, target, asked, conventions.is_open_ended),
        SourceEncoder(conventions, decoding.sources),
    )
    rescorer, words, unknown = (
        Rescorer(LoadedModel(folder, decoding).models, conventions),
        conventions.target.dictionary,
        0,
    )
    for window in in_groups(pairs, _WINDOW, may_pause=not isinstance(pairs, list)):
        sources = [encoder(text) for text, _ in window]
        targets = [
            Target.of(conventions, conventions.output_ids(text), decoding.searching.generator.force_bos)
            for _, text in window
        ]
        for line, written in zip(sources, targets, strict=True):
            check_fits(rescorer, line.tokens, written, line.id)
            unknown += words.unk() in written.tokens
        found = rescorer([(line.tokens, written) for line, written in zip(sources, targets, strict=True)])
        yield [
            _record(line.id, written, one, folder) for line, written, one in zip(sources, targets, found, strict=True)
        ]
    encoder.log_counts()
    if unknown:
        logger.warning(f"{unknown:,} targets hold text that the model's vocabulary lacks, which is scored as <unk>")


def _pairs(source: Any, target: Any, settings: RescoreSettings, keeps_spaces: bool) -> Iterable[tuple[str, str]]:
    reading, are_files = settings.decoding.reading, {isinstance(side, (str, os.PathLike)) for side in (source, target)}
    if are_files == {True}:
        sources = TextFile.of_sources(source, reading, keeps_spaces)
        targets = TextFile(target, reading.encoding, settings.target_field, "--target-field", keeps_spaces)
        if sources.can_reread and targets.can_reread:
            return list(read_pairs(sources, targets))  # unequal files show at once
        return read_pairs(sources.streamed(), targets.streamed())
    if True in are_files:
        raise InputError("the source and the target must both be names of files, or both be lists of strings")
    need("files as the input", {**reading.explicit(), **settings.explicit("target_field")})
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
