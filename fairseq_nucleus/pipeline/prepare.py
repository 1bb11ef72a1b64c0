"""Tokenizes and binarizes a test set for `fairseq-generate`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..errors import InputError
from .data_bin import write_data_bin
from .model_folder import FAIRSEQ_MAX_POSITIONS, TARGET, ModelFolder
from .output_folder import output_folder
from .sources import SourceCounts, SourceEncoder


def prepare(
    model: ModelFolder,
    examples: Iterable[Sequence[str]],
    destination: Path,
    source_prefix: str = "",
    truncate: bool = False,
    max_source_tokens: int | None = None,
) -> SourceCounts:
    """Write `examples`, each a source or a source and its reference, as the split `test`."""
    encoder = SourceEncoder(model, source_prefix, truncate, max_source_tokens)

    def encoded() -> Iterator[list[list[int]]]:
        for source, *reference in examples:
            sides = [encoder(source).tokens, *(model.encode(text, TARGET) for text in reference)]
            if reference and len(sides[TARGET]) > FAIRSEQ_MAX_POSITIONS:
                raise InputError(
                    f"reference line {encoder.counts.lines:,} has {len(sides[TARGET]):,} tokens, "
                    f"above fairseq's limit of {FAIRSEQ_MAX_POSITIONS:,}"
                )
            yield sides

    with output_folder(destination, {"kind": "data", "source_prefix": source_prefix}) as folder:
        write_data_bin(model, encoded(), folder)
    return encoder.counts
