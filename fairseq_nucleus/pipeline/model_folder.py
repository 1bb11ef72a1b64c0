"""A checkpoint with its dictionaries and tokenizer, as `import` writes it or as fairseq's downloads unpack."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fairseq.data import Dictionary
from fairseq.data.data_utils import infer_language_pair

from ..errors import InputError
from ..plugin import checkpoints
from ..settings import flag
from .output_folder import read_manifest
from .tokenizers import find_tokenizer

CHECKPOINT_FILES = ("model.pt", "checkpoint_best.pt")
FAIRSEQ_MAX_POSITIONS = 1024  # the translation task's default


class ModelFolder:
    def __init__(
        self, path: Path, trust_checkpoint: bool = False, languages: Sequence[str | None] = (None, None)
    ) -> None:
        self.path = path
        found = [path / name for name in CHECKPOINT_FILES if (path / name).is_file()]
        if not found:
            raise InputError(f"{path} is not a model folder: it has no {' or '.join(CHECKPOINT_FILES)}")
        self.checkpoint = found[0]
        self.decoding: dict[str, Any] = read_manifest(path).get("decoding", {})
        self.tokenizer = find_tokenizer(path)
        stored = _stored_settings(self.checkpoint, trust_checkpoint)
        # fairseq-train stores no languages if it took them from the data's file names.
        guesses = (languages, (stored.get("source_lang"), stored.get("target_lang")), infer_language_pair(path))
        source, target = (next(filter(None, side), None) for side in zip(*guesses, strict=True))
        if source is None or target is None:
            raise InputError(f"{self.checkpoint} names no languages: give --source-lang and --target-lang")
        self.languages: tuple[str, str] = source, target
        self.dictionary_files = [path / f"dict.{language}.txt" for language in self.languages]
        self.dictionaries = [_load_dictionary(file) for file in self.dictionary_files]
        self.max_source_tokens: int = stored.get("max_source_positions") or FAIRSEQ_MAX_POSITIONS
        self.source_bos = str(stored.get("arch") or stored.get("_name")).startswith("bart")

    def encode(self, text: str, side: int) -> list[int]:
        """The ids of a source (side 0) or a reference (side 1), with the symbols that the model expects around it."""
        dictionary = self.dictionaries[side]
        ids = (dictionary.index(symbol) for symbol in self.tokenizer.encode(text))
        start = [dictionary.bos()] if self.source_bos and side == 0 else []
        # Text that spells a special symbol is not that symbol.
        return [*start, *(i if i >= dictionary.nspecial else dictionary.unk() for i in ids), dictionary.eos()]

    def generate_flags(self) -> list[str]:
        """What `fairseq-generate` needs to decode to plain text with the model's own settings."""
        words = ["--path", str(self.checkpoint), *self.tokenizer.generate_flags]
        if self.max_source_tokens > FAIRSEQ_MAX_POSITIONS:
            words += ["--max-source-positions", str(self.max_source_tokens)]
        for name, value in self.decoding.items():
            words += [flag(name)] if value is True else [flag(name), str(value)]
        return words


def _stored_settings(checkpoint: Path, trusted: bool) -> dict[str, Any]:
    """The task's and the model's settings, from a checkpoint of the `args` or the `cfg` kind."""
    state = checkpoints.load(
        checkpoint, str(checkpoint), trusted, map_location="cpu", mmap=zipfile.is_zipfile(checkpoint)
    )
    if not isinstance(state, dict) or not (state.get("args") or state.get("cfg")):
        raise InputError(f"{checkpoint} is not a fairseq checkpoint: it stores no settings")
    parts = [state["args"]] if state.get("args") else [state["cfg"]["model"], state["cfg"]["task"]]
    wanted = ("source_lang", "target_lang", "max_source_positions", "arch", "_name")
    settings: dict[str, Any] = {}
    for part in reversed(parts):
        values = part if isinstance(part, Mapping) else vars(part)
        settings.update({name: values[name] for name in wanted if name in values and values[name] is not None})
    return settings


def _load_dictionary(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"{path.parent} has no {path.name}, which its checkpoint needs")
    try:
        return Dictionary.load(str(path))
    except Exception as error:  # fairseq raises the base class for a wrong encoding
        raise InputError(f"{path} is not a fairseq dictionary: {str(error).strip()}") from None
