"""Tokenizes and binarizes a test set for `fairseq-generate`."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from fairseq.data import indexed_dataset

from ..errors import InputError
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
    if model.languages[0] == model.languages[1]:
        raise InputError(f"fairseq's data needs two names for its sides, and both are {model.languages[0]}")
    with output_folder(destination, {"kind": "data", "source_prefix": source_prefix}) as folder:
        stems = [folder / f"test.{'-'.join(model.languages)}.{language}" for language in model.languages]
        builders: list[Any] = []
        for source, *reference in examples:
            sides = [encoder(source).tokens, *(model.encode(text, TARGET) for text in reference)]
            if reference and len(sides[TARGET]) > FAIRSEQ_MAX_POSITIONS:
                raise InputError(
                    f"reference line {encoder.counts.lines:,} has {len(sides[TARGET]):,} tokens, "
                    f"above fairseq's limit of {FAIRSEQ_MAX_POSITIONS:,}"
                )
            for side, ids in enumerate(sides):
                if side == len(builders):
                    builders.append(
                        indexed_dataset.make_builder(f"{stems[side]}.bin", "mmap", len(model.dictionaries[side]))
                    )
                builders[side].add_item(torch.tensor(ids))
        if not builders:
            raise InputError("the source has no lines")
        for builder, stem in zip(builders, stems, strict=False):
            builder.finalize(f"{stem}.idx")
        for dictionary, language in zip(model.dictionary_files, model.languages, strict=True):
            shutil.copyfile(dictionary, folder / f"dict.{language}.txt")
    return encoder.counts
