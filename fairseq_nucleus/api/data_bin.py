"""fairseq's binarized data: `prepare` writes a test set as such, and a sweep reads it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from fairseq.data import data_utils, indexed_dataset

from ..backports import zip
from ..conventions import EOS, Conventions, Side
from ..errors import InputError
from ..files.lines import Line
from ..files.output_file import output_folder
from ..models.folders.loading import FAIRSEQ_MAX_POSITIONS
from ..models.folders.manifest import save_tokenizers
from ..models.folders.model_folder import ModelFolder
from ..settings.decode import DecodeSettings
from ..settings.generator import GeneratorSettings
from ..settings.text import SourceSettings
from ..text.sources import SourceEncoder


def prepare(
    model: ModelFolder, examples: Iterable[Sequence[Line]], destination: Path, settings: SourceSettings
) -> SourceEncoder:
    """Write `examples`, each a source or a source and its reference, as the split `test`. Returns what counted them."""
    conventions = model.conventions
    conventions.tokens.check()
    output_tokens = conventions.defaults.get("max_len_b", GeneratorSettings.max_len_b)
    reading = DecodeSettings.read({**settings.explicit(), "max_len_b": output_tokens})
    encoder = SourceEncoder(conventions, reading, needs_task=True)
    end = [EOS] if conventions.continues else []  # The other models' targets have it already.

    def encoded() -> Iterator[list[list[int]]]:
        for source, *reference in examples:
            if source.beginning:
                raise InputError(f"{source.place} ends with the beginning of an answer, which only decode can continue")
            sides = [encoder(source).tokens, *(conventions.output_ids(one.text) + end for one in reference)]
            if reference and len(sides[1]) > FAIRSEQ_MAX_POSITIONS:
                raise InputError(
                    f"reference line {encoder.summary.lines:,} has {len(sides[1]):,} tokens, "
                    f"above fairseq's limit of {FAIRSEQ_MAX_POSITIONS:,}"
                )
            yield sides

    write_data_bin(model, encoded(), destination, source_prefix=settings.source_prefix)
    encoder.summary.notes.task_advice = ""  # The command that `prepare` prints has the task's settings.
    encoder.summarize().log_likely_mistakes()
    return encoder


def write_data_bin(
    model: ModelFolder, examples: Iterable[Sequence[list[int]]], destination: Path, **notes: str
) -> None:
    """Write `examples`, each the ids of a source or of a source and its reference, as the split `test`."""
    manifest: dict[str, Any] = {"kind": "data", **notes}
    with output_folder(destination, manifest) as folder:
        _write_split(model, examples, folder)
        if model.tokenizers[1].stock_flags() is None:
            manifest["tokenizers"] = save_tokenizers(model.tokenizers[0].spec, model.tokenizers[1].spec, folder)
        if model.languages and not model.is_imported:  # the plain translation task then serves
            manifest["languages"] = asdict(model.languages)
        if model.conventions.template is not None:
            manifest["around_source"] = model.conventions.around_source
        if model.conventions.continues:
            tokens = asdict(model.conventions.tokens)
            manifest["prompts"] = {name: tokens[name] for name in ("start", "reads_start", "ends", "hidden", "markers")}


def _write_split(model: ModelFolder, examples: Iterable[Sequence[list[int]]], folder: Path) -> None:
    both = model.conventions.source, model.conventions.target
    languages = [side.language for side in both]
    if model.conventions.is_open_ended:
        raise InputError(
            "fairseq-generate reads no prompts without --chat or --prompt-template: "
            "give a language model's to decode or fairseq-interactive"
        )
    if languages[0] == languages[1]:
        raise InputError(f"fairseq's data needs two names for its sides, and both are {languages[0]}")
    stems = [folder / f"test.{'-'.join(languages)}.{language}" for language in languages]
    builders: list[Any] = []
    for sides in examples:
        for side, ids in enumerate(sides):
            if side == len(builders):
                builders.append(indexed_dataset.make_builder(f"{stems[side]}.bin", "mmap", len(both[side].dictionary)))
            builders[side].add_item(torch.tensor(ids))
    if not builders:
        raise InputError("the source has no lines")
    for builder, stem in zip(builders, stems, strict=False):
        builder.finalize(f"{stem}.idx")
    for vocabulary, language in zip(model.vocabularies, languages, strict=True):
        vocabulary.save(folder / f"dict.{language}.txt")


def read_data_bin(model: Conventions, folder: Path, split: str, side: Side) -> list[list[int]] | None:
    """Each line's ids, or None if the split lacks that side. As in fairseq, the pair may be named in either order."""
    languages = model.source.language, model.target.language
    for pair in (languages, languages[::-1]):
        stem = folder / f"{split}.{'-'.join(pair)}.{side.language}"
        try:
            data = data_utils.load_indexed_dataset(str(stem), side.dictionary)
            if data is not None:
                return [data[line].tolist() for line in range(len(data))]
        except Exception as error:  # fairseq's readers assert, or leave it to struct and numpy
            raise InputError(f"cannot read {stem} as binarized data ({type(error).__name__})") from None
    return None
