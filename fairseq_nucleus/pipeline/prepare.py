"""Tokenizes and binarizes a test set for `fairseq-generate`."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from fairseq.data import indexed_dataset

from ..errors import InputError
from .model_folder import FAIRSEQ_MAX_POSITIONS, ModelFolder
from .output_folder import output_folder


@dataclass
class Prepared:
    lines: int = 0
    blank: int = 0
    truncated: int = 0
    with_unknowns: int = 0


def prepare(
    model: ModelFolder,
    examples: Iterable[Sequence[str]],
    destination: Path,
    source_prefix: str = "",
    truncate: bool = False,
    max_source_tokens: int | None = None,
) -> Prepared:
    """Write `examples`, each a source or a source and its reference, as the split `test`."""
    limit = model.max_source_tokens if max_source_tokens is None else max_source_tokens
    least = len(model.encode(source_prefix, 0)) + 1
    if not least <= limit <= model.max_source_tokens:
        raise InputError(f"--max-source-tokens must be from {least} to {model.max_source_tokens}, got {limit}")
    counts = Prepared()
    with output_folder(destination, {"kind": "data", "source_prefix": source_prefix}) as folder:
        stems = [folder / f"test.{'-'.join(model.languages)}.{language}" for language in model.languages]
        builders: list[Any] = []
        for counts.lines, (source, *reference) in enumerate(examples, 1):
            sides = [model.encode(source_prefix + source, 0), *(model.encode(text, 1) for text in reference)]
            if len(sides[0]) > limit:
                if not truncate:
                    raise InputError(
                        f"source line {counts.lines:,} has {len(sides[0]):,} tokens, above the limit of {limit:,}: "
                        "add --truncate to cut it"
                    )
                del sides[0][limit - 1 : -1]
                counts.truncated += 1
            if reference and len(sides[1]) > FAIRSEQ_MAX_POSITIONS:
                raise InputError(
                    f"reference line {counts.lines:,} has {len(sides[1]):,} tokens, "
                    f"above fairseq's limit of {FAIRSEQ_MAX_POSITIONS:,}"
                )
            counts.blank += not source
            counts.with_unknowns += model.dictionaries[0].unk() in sides[0]
            for side, ids in enumerate(sides):
                if side == len(builders):
                    builders.append(
                        indexed_dataset.make_builder(f"{stems[side]}.bin", "mmap", len(model.dictionaries[side]))
                    )
                builders[side].add_item(torch.tensor(ids))
        if not counts.lines:
            raise InputError("the source has no lines")
        for builder, stem in zip(builders, stems, strict=False):
            builder.finalize(f"{stem}.idx")
        for dictionary in model.dictionary_files:
            shutil.copyfile(dictionary, folder / dictionary.name)
    return counts
