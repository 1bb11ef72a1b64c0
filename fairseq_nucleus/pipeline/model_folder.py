"""A checkpoint with its dictionaries and tokenizer, as `import` writes it or as fairseq's downloads unpack."""

from __future__ import annotations

import logging
import os
import zipfile
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fairseq.data import Dictionary
from fairseq.data.data_utils import infer_language_pair

from ..errors import InputError
from ..plugin import checkpoints
from ..rules import as_words, read_keywords
from .options import MODEL, PRESETS
from .output_folder import read_manifest
from .tokenizer_choice import choose_tokenizer

logger = logging.getLogger("fairseq_nucleus")

CHECKPOINT_FILES = ("model.pt", "checkpoint_best.pt")
FAIRSEQ_MAX_POSITIONS = 1024  # the translation task's default
SOURCE, TARGET = 0, 1


class ModelFolder:
    """`path` is the folder, or a checkpoint in it. The keywords are those of `options.MODEL`.

    A `data_bin` supplies the dictionaries, which the folder then need not have.
    """

    def __init__(self, path: Path, data_bin: Path | None = None, /, **keywords: Any) -> None:
        options = read_keywords(keywords, MODEL)
        self.path = path.parent if path.is_file() else path
        self.checkpoints = _find_checkpoints(path, options.path)
        self.trusted = bool(options.trust_checkpoint)
        stored, embedding_rows = _read_checkpoint(self.checkpoints[0], self.trusted)
        self.task: str = stored.get("task", "translation")
        self.is_bart = str(stored.get("arch") or stored.get("_name")).startswith("bart")
        self.max_source_tokens: int = stored.get("max_source_positions") or FAIRSEQ_MAX_POSITIONS
        self.continues = self.task == "language_modeling"
        self.reads_start: bool = stored.get("has_start_symbol", True)
        self.starts_with_bos = bool(stored.get("add_bos_token"))
        if self.continues:  # a prompt must leave room for one more token
            positions = stored.get("max_target_positions") or stored.get("tokens_per_sample") or FAIRSEQ_MAX_POSITIONS
            self.max_source_tokens = positions - 1 - self.reads_start
        self.languages = _languages(data_bin or self.path, options, stored)
        self.dictionary_files = [_find_dictionary(data_bin or self.path, language) for language in self.languages]
        self.dictionaries = [_load_dictionary(file) for file in self.dictionary_files]
        for file, dictionary in zip(self.dictionary_files, self.dictionaries, strict=True) if data_bin else ():
            if (own := self.path / file.name).is_file() and _load_dictionary(own).symbols != dictionary.symbols:
                raise InputError(f"{file} is not the model's dictionary, {own}: the data was binarized for another")
        if self.task == "translation" or self.continues:  # other tasks add symbols of their own
            for file, dictionary, rows in zip(self.dictionary_files, self.dictionaries, embedding_rows, strict=True):
                # BART keeps a row for <mask>, which fairseq drops.
                if rows not in (None, len(dictionary), len(dictionary) + self.is_bart):
                    raise checkpoints.wrong_dictionary(str(file), len(dictionary), str(self.checkpoints[0]), rows)
        hint = "gpt2" if self.is_bart else stored.get("bpe")
        self.tokenizer = choose_tokenizer(self.path, options, self.languages, hint)
        self.decoding = self._decoding(options.preset)

    def _decoding(self, preset: str | None) -> dict[str, Any]:
        own = read_manifest(self.path).get("decoding")
        if preset is not None:
            return {name: value for name, value in PRESETS[preset].items() if name != "force_bos" or self.is_bart}
        if own is None and self.is_bart:
            logger.warning(
                f"{self.path} stores no decoding settings: "
                f"{' or '.join(f'--preset {name}' for name in PRESETS)} gives BART's published ones"
            )
        return own or {}

    def index(self, symbols: list[str], side: int) -> list[int]:
        """The ids of `symbols`, with those that the model expects around them."""
        dictionary = self.dictionaries[side]
        start = [dictionary.bos()] if self.is_bart and side == SOURCE else []
        # Text that spells a special symbol is not that symbol.
        ids = (i if i >= dictionary.nspecial else dictionary.unk() for i in map(dictionary.index, symbols))
        return list(ids) if self.continues else [*start, *ids, dictionary.eos()]

    @property
    def start_symbol(self) -> int:
        """What a language model's prompt follows, if it `reads_start`."""
        return self.dictionaries[TARGET].bos() if self.starts_with_bos else self.dictionaries[TARGET].eos()

    def text_of(self, symbols: str) -> str:
        """A continuation keeps its outer spaces, which say how it joins its prompt."""
        text = self.tokenizer.decode(symbols)
        return text if self.continues else text.strip()

    def encode(self, text: str, side: int) -> list[int]:
        return self.index(self.tokenizer.encode(text), side)

    def files(self) -> list[Path]:
        return [*self.checkpoints, *self.dictionary_files, *self.tokenizer.files]

    def loading_flags(self) -> list[str]:
        """What `fairseq-generate` needs to load the model."""
        words = ["--path", os.pathsep.join(map(str, self.checkpoints))]
        if self.max_source_tokens > FAIRSEQ_MAX_POSITIONS and not self.continues:
            words += ["--max-source-positions", str(self.max_source_tokens)]
        return words + as_words({"trust_checkpoint": True} if self.trusted else {})

    def generate_flags(self) -> list[str]:
        """What `fairseq-generate` needs to decode to plain text with the model's own settings."""
        return [*self.loading_flags(), *self.tokenizer.generate_flags(), *as_words(self.decoding)]


def _find_checkpoints(path: Path, named: str | None) -> list[Path]:
    if path.is_file():
        if named is not None:
            raise InputError(f"--path {named} needs a folder as the model, got the file {path}")
        return [path]
    if not path.is_dir():
        raise InputError(f"there is no folder {path}")
    if named is None:
        found = [path / name for name in CHECKPOINT_FILES if (path / name).is_file()]
        if not found:
            others = ", ".join(sorted(file.name for file in path.glob("*.pt"))[:8])
            advice = f": choose among {others} with --path" if others else ""
            raise InputError(f"{path} has no {' or '.join(CHECKPOINT_FILES)}{advice}")
        return found[:1]
    found = [path / name if (path / name).is_file() else Path(name) for name in named.split(os.pathsep)]
    for file in found:
        if not file.is_file():
            raise InputError(f"--path must name checkpoints, and there is no {file} here or in {path}")
    return found


def _read_checkpoint(checkpoint: Path, trusted: bool) -> tuple[dict[str, Any], list[int | None]]:
    """The task's and the model's settings, of the `args` or the `cfg` kind, and the rows of both embeddings."""
    state = checkpoints.load_fairseq(
        checkpoint, str(checkpoint), trusted, map_location="cpu", mmap=zipfile.is_zipfile(checkpoint)
    )
    if not (state.get("args") or state.get("cfg")):
        raise checkpoints.no_settings(str(checkpoint))
    parts = [state["args"]] * 2 if state.get("args") else [state["cfg"]["task"], state["cfg"]["model"]]
    task, model = map(_stored_values, parts)
    settings = {**task, **model, "task": task.get("task") or task.get("_name") or "translation"}
    settings |= checkpoints.traits_of(state)
    tables = (state["model"].get(f"{stack}.embed_tokens.weight") for stack in ("encoder", "decoder"))
    return settings, [None if table is None else len(table) for table in tables]


def _stored_values(part: Any) -> dict[str, Any]:
    values = part if isinstance(part, Mapping) else vars(part)
    wanted: tuple[str, ...] = ("source_lang", "target_lang", "max_source_positions", "task", "arch", "_name", "bpe")
    wanted += ("max_target_positions", "tokens_per_sample", "add_bos_token")
    return {name: values[name] for name in wanted if name in values and values[name] is not None}


def _languages(folder: Path, options: Namespace, stored: dict[str, Any]) -> tuple[str, str]:
    # fairseq-train stores no languages if it took them from the data's file names.
    names = ("source_lang", "target_lang")
    guesses = [map(vars(options).get, names), map(stored.get, names), infer_language_pair(folder)]
    if not any(folder.glob("dict.*.txt")):
        guesses.append(("source", "target"))
    source, target = (next(filter(None, side), None) for side in zip(*guesses, strict=True))
    if source is None or target is None:
        raise InputError(f"the checkpoint in {folder} names no languages: give --source-lang and --target-lang")
    return source, target


def _find_dictionary(folder: Path, language: str) -> Path:
    own, shared = folder / f"dict.{language}.txt", folder / "dict.txt"
    others = sorted(path.name for path in folder.glob("dict.*.txt"))
    if own.is_file() or (shared.is_file() and not others):
        return own if own.is_file() else shared
    advice = f", only {', '.join(others)}: --source-lang and --target-lang choose among them" if others else ""
    raise InputError(f"{folder} has no {own.name}{advice}")


def _load_dictionary(path: Path) -> Any:
    try:
        return Dictionary.load(str(path))
    except Exception as error:  # fairseq raises the base class for a wrong encoding
        raise InputError(f"{path} is not a fairseq dictionary: {' '.join(str(error).split())[:200]}") from None
