"""Tokenizes and binarizes a test set for `fairseq-generate`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..checkpoints.model_folder import ModelFolder
from ..checkpoints.stored import FAIRSEQ_MAX_POSITIONS
from ..errors import InputError
from ..files.output_folder import output_folder
from ..settings.text import SourceSettings
from .data_bin import write_data_bin
from .sources import SourceCounts, SourceEncoder


def prepare(
    model: ModelFolder, examples: Iterable[Sequence[str]], destination: Path, settings: SourceSettings
) -> SourceCounts:
    """Write `examples`, each a source or a source and its reference, as the split `test`."""
    encoder = SourceEncoder(model.conventions, settings)

    def encoded() -> Iterator[list[list[int]]]:
        for source, *reference in examples:
            sides = [encoder(source).tokens, *map(model.conventions.target.encode, reference)]
            if reference and len(sides[1]) > FAIRSEQ_MAX_POSITIONS:
                raise InputError(
                    f"reference line {encoder.counts.lines:,} has {len(sides[1]):,} tokens, "
                    f"above fairseq's limit of {FAIRSEQ_MAX_POSITIONS:,}"
                )
            yield sides

    with output_folder(destination, {"kind": "data", "source_prefix": settings.source_prefix}) as folder:
        write_data_bin(model, encoded(), folder)
    return encoder.counts
