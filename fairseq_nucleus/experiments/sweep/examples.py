"""A sweep's test set, from text or from binarized data."""

from __future__ import annotations

import logging
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError, SettingsError
from ...pipeline import options
from ...pipeline.data_bin import read_data_bin
from ...pipeline.model_folder import SOURCE, TARGET, ModelFolder
from ...pipeline.sources import Source, SourceEncoder
from ...pipeline.text import TextFile, read_pairs
from ...rules import given, need
from ...settings import GeneratorSettings

logger = logging.getLogger("fairseq_nucleus")


class Examples(NamedTuple):
    name: str
    sources: list[Source]
    texts: list[str]
    references: list[str]


def check_data_choice(flags: Namespace) -> None:
    """Before the model is opened, since its dictionaries may come from the data."""
    if bool(flags.source) == bool(flags.data_bin):
        raise SettingsError("a sweep needs either --source or --data-bin")
    if flags.data_bin and not Path(flags.data_bin).is_dir():
        raise InputError(f"--data-bin must be a folder, got {flags.data_bin!r}")


def check_data_flags(flags: Namespace, tune_on: Sequence[str], continues: bool, needs_references: bool) -> None:
    if continues:
        need("a model with a source: a language model takes prompts from --source", given(flags, ["data_bin"]))
    else:
        need("a language model", given(flags, ["prompt_tokens"]))
    if flags.prompt_tokens:
        need("whole prompts, without --prompt-tokens", given(flags, [*options.SOURCES, "reference", "reference_field"]))
    lacks_references = needs_references and not (flags.data_bin or flags.reference_field or flags.prompt_tokens)
    if len(tune_on) > (1 if flags.prompt_tokens else 2) or (len(tune_on) == 1 and lacks_references):
        raise SettingsError("--tune-on takes a source file and its references, or a split of --data-bin")
    if flags.data_bin:
        need("--source", given(flags, [*options.SOURCES, "field"]))
        if not (flags.reference or tune_on[1:]):
            need("--reference", given(flags, ["reference_field", "encoding"]))
    else:
        need("--data-bin", given(flags, ["gen_subset"]))
        if lacks_references and not flags.reference:
            raise SettingsError("--source needs --reference, or --reference-field if it holds the references too")


def read_examples(model: ModelFolder, flags: Namespace, source: str, reference: str | None = None) -> Examples:
    """`source` is a file, or a split of the binarized data."""
    if flags.data_bin:
        examples = _from_data_bin(model, flags, source, reference)
    elif flags.prompt_tokens:
        examples = from_documents(
            model, TextFile(source, flags.encoding, flags.field), flags.prompt_tokens, flags.max_new_tokens
        )
    else:
        file = TextFile(source, flags.encoding, flags.field)
        if reference or flags.reference_field:
            pairs = list(read_pairs(file, _references(flags, reference or source, model.continues)))
        else:
            pairs = [(text, "") for text in file]
        encoder = SourceEncoder(model, **given(flags, options.SOURCES))
        texts = [text for text, _ in pairs]
        examples = Examples(Path(source).name, list(map(encoder, texts)), texts, [text for _, text in pairs])
        encoder.log_counts()
    if all(source.is_blank for source in examples.sources):
        raise InputError(f"{source} has no text")
    return examples


def from_documents(model: ModelFolder, file: TextFile, size: int, most_new: int | None) -> Examples:
    """Each one's first `size` tokens are the prompt, and those after them the human continuation."""
    if size > model.max_source_tokens:
        raise SettingsError(f"--prompt-tokens must be at most {model.max_source_tokens:,}, got {size}")
    examples = Examples(Path(file.name).name, [], [], [])
    for line, text in enumerate(file):
        symbols = model.tokenizer.encode(text)
        if len(symbols) <= size:
            raise InputError(
                f"{file.name}, line {line + 1:,} has {len(symbols)} tokens: none follows the prompt's {size}"
            )
        prompt, rest = symbols[:size], symbols[size:][: most_new or GeneratorSettings.max_len_b]
        examples.sources.append(Source(line, prompt, model.index(prompt, SOURCE), False))
        examples.texts.append(model.text_of(" ".join(prompt)))
        examples.references.append(model.text_of(" ".join(rest)))
    return examples


def _references(flags: Namespace, path: str, keeps_spaces: bool = False) -> TextFile:
    return TextFile(path, flags.encoding, flags.reference_field, "--reference-field", keeps_spaces)


def _from_data_bin(model: ModelFolder, flags: Namespace, split: str, reference: str | None) -> Examples:
    folder = Path(flags.data_bin)
    name = f"the split {split} of {folder}"
    lines = read_data_bin(model, folder, split, SOURCE)
    if lines is None:
        raise InputError(f"{folder} has no split {split} for {'-'.join(model.languages)}")
    for number, tokens in enumerate(lines, 1):
        if len(tokens) > model.max_source_tokens:
            raise InputError(f"line {number:,} of {name} is above the limit of {model.max_source_tokens:,} tokens")

    def texts(rows: list[list[int]], side: int) -> list[str]:
        # An escaped <unk> matches no <unk> of an output.
        return [model.tokenizer.decode(model.dictionaries[side].string(row, escape_unk=True)).strip() for row in rows]

    if reference:
        references = list(_references(flags, reference))
    elif (targets := read_data_bin(model, folder, split, TARGET)) is None:
        raise InputError(f"{name} has no references: name a file of them")
    else:
        logger.warning(f"scoring against the binarized references of {split}, which may have lost text: name raw ones")
        references = texts(targets, TARGET)
    if len(references) != len(lines):
        raise InputError(f"{name} has {len(lines):,} lines, but there are {len(references):,} references")
    sources = [Source(line, [], tokens, False) for line, tokens in enumerate(lines)]
    return Examples(f"{folder.resolve().name} ({split})", sources, texts(lines, SOURCE), references)
