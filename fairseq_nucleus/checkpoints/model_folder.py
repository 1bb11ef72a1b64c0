"""A checkpoint with its dictionaries and tokenizer, as `import` writes it or as fairseq's downloads unpack."""

from __future__ import annotations

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq.data import Dictionary
from fairseq.data.data_utils import infer_language_pair

from ..conventions import Conventions, Side, SpecialTokens
from ..errors import InputError
from ..files.output_folder import read_manifest
from ..settings.model import PRESETS, ModelSettings
from ..settings.option import as_words
from .file_names import CHECKPOINT_FILES
from .loading import wrong_dictionary
from .stored import FAIRSEQ_MAX_POSITIONS, Stored
from .tokenizer_choice import choose_tokenizer

logger = logging.getLogger("fairseq_nucleus")


class ModelFolder:
    """`path` is the folder, or a checkpoint in it.

    A `data_bin` supplies the dictionaries, which the folder then need not have.
    """

    def __init__(self, path: Path, settings: ModelSettings | None = None, data_bin: Path | None = None) -> None:
        settings = settings or ModelSettings()
        self.path = path.parent if path.is_file() else path
        self.checkpoints = _find_checkpoints(path, settings.path)
        self.trusted = settings.trust_checkpoint
        stored = Stored.read(self.checkpoints[0], self.trusted)
        self.task = stored.task
        is_bart, continues = stored.arch.startswith("bart"), stored.task == "language_modeling"
        languages = _languages(data_bin or self.path, settings, stored)
        self.dictionary_files = [_find_dictionary(data_bin or self.path, language) for language in languages]
        source, target = dictionaries = [_load_dictionary(file) for file in self.dictionary_files]
        for file, dictionary in zip(self.dictionary_files, dictionaries, strict=True) if data_bin else ():
            if (own := self.path / file.name).is_file() and _load_dictionary(own).symbols != dictionary.symbols:
                raise InputError(f"{file} is not the model's dictionary, {own}: the data was binarized for another")
        if self.task == "translation" or continues:  # other tasks add symbols of their own
            for file, dictionary, rows in zip(self.dictionary_files, dictionaries, stored.embedding_rows, strict=True):
                # BART keeps a row for <mask>, which fairseq drops.
                if rows not in (None, len(dictionary), len(dictionary) + is_bart):
                    raise wrong_dictionary(str(file), len(dictionary), str(self.checkpoints[0]), rows)
        self.tokenizer = choose_tokenizer(self.path, settings, languages, "gpt2" if is_bart else stored.bpe)
        tokens = replace(stored.tokens or SpecialTokens(), start=target.bos() if stored.add_bos_token else None)
        limit, after = stored.max_source_positions, () if continues else (source.eos(),)
        if continues:  # a prompt must leave room for one more token
            limit = (stored.max_target_positions or stored.tokens_per_sample) - 1 - tokens.reads_start
        self.conventions = Conventions(
            source=Side(languages[0], source, self.tokenizer, before=(source.bos(),) if is_bart else (), after=after),
            target=Side(languages[1], target, self.tokenizer, after=after),
            tokens=tokens,
            continues=continues,
            max_source_tokens=limit,
            defaults=self._defaults(settings.preset, is_bart),
        )

    def _defaults(self, preset: str | None, is_bart: bool) -> dict[str, Any]:
        own = read_manifest(self.path).get("decoding")
        if preset is not None:
            return {name: value for name, value in PRESETS[preset].items() if name != "force_bos" or is_bart}
        if own is None and is_bart:
            logger.warning(
                f"{self.path} stores no decoding settings: "
                f"{' or '.join(f'--preset {name}' for name in PRESETS)} gives BART's published ones"
            )
        return own or {}

    def files(self) -> list[Path]:
        return [*self.checkpoints, *self.dictionary_files, *self.tokenizer.files]

    def loading_flags(self) -> list[str]:
        """What `fairseq-generate` needs to load the model."""
        words = ["--path", os.pathsep.join(map(str, self.checkpoints))]
        if self.conventions.max_source_tokens > FAIRSEQ_MAX_POSITIONS and not self.conventions.continues:
            words += ["--max-source-positions", str(self.conventions.max_source_tokens)]
        return words + as_words({"trust_checkpoint": True} if self.trusted else {})

    def generate_flags(self) -> list[str]:
        """What `fairseq-generate` needs to decode to plain text with the model's own settings."""
        return [*self.loading_flags(), *self.tokenizer.generate_flags(), *as_words(self.conventions.defaults)]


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


def _languages(folder: Path, settings: ModelSettings, stored: Stored) -> tuple[str, str]:
    # fairseq-train stores no languages if it took them from the data's file names.
    guesses = [(settings.source_lang, settings.target_lang), (stored.source_lang, stored.target_lang)]
    guesses.append(infer_language_pair(folder))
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
