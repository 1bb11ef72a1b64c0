"""What importing is for every family: the checkpoint's frame, the dictionaries and the decoding settings."""

from __future__ import annotations

import logging
import shutil
from pathlib import Path
from typing import Any

from ..checkpoints.file_names import CHECKPOINT_FILES
from ..checkpoints.stored import save_checkpoint
from ..errors import InputError
from ..files.output_folder import output_folder
from . import bart, gpt2, t5
from .pretrained import Pretrained

logger = logging.getLogger("fairseq_nucleus")

_FAMILIES = {"t5": t5.convert, "bart": bart.convert, "gpt2": gpt2.convert}
_LANGUAGES = ("source", "target")
# transformers' name: ours, the value that means "not set", and what to add. Its lengths count the start
# symbol, and its maximum also counts EOS.
_DECODING = {
    "num_beams": ("beam", None, 0),
    "length_penalty": ("lenpen", 1.0, 0),
    "min_length": ("min_len", 0, -1),
    "min_new_tokens": ("min_len", 0, 0),
    "max_length": ("max_len_b", 20, -2),
    "max_new_tokens": ("max_len_b", None, -1),
    "no_repeat_ngram_size": ("no_repeat_ngram_size", 0, 0),
}
_NOT_CARRIED = {
    "do_sample": False,
    "repetition_penalty": 1.0,
    "encoder_no_repeat_ngram_size": 0,
    "bad_words_ids": None,
    "suppress_tokens": None,
}


def import_model(name: str, destination: Path) -> None:
    """Write the Hugging Face model `name`, from the hub or a local folder, as a fairseq model folder."""
    manifest: dict[str, Any] = {"kind": "model", "origin": name}
    with output_folder(destination, manifest) as folder:
        pretrained = Pretrained(name)
        family = pretrained.config.get("model_type")
        if family not in _FAMILIES:
            raise InputError(f"{name} is of type {family}, and only {', '.join(_FAMILIES)} can be imported")
        try:
            converted = _FAMILIES[family](pretrained)
        except KeyError as missing:
            raise InputError(f"{name} lacks {missing}, which a {family} model for generation has") from None
        manifest["decoding"] = converted.decoding | _decoding(pretrained.generation_config())
        arguments = converted.settings | {"source_lang": _LANGUAGES[0], "target_lang": _LANGUAGES[1]}
        save_checkpoint(folder / CHECKPOINT_FILES[0], arguments, converted.weights, converted.tokens)
        entries = "".join(f"{symbol} 1\n" for symbol in converted.symbols)
        is_paired = converted.settings.get("task") != "language_modeling"
        for file_name in [f"dict.{language}.txt" for language in _LANGUAGES] if is_paired else ["dict.txt"]:
            (folder / file_name).write_text(entries, encoding="utf-8")
        for new_name, path in converted.files.items():
            shutil.copyfile(path, folder / new_name)


def _decoding(config: dict[str, Any]) -> dict[str, Any]:
    for name, unset in _NOT_CARRIED.items():
        if config.get(name) not in (None, unset):
            logger.warning(f"the model's {name} = {config[name]} is not among the decoding settings that are kept")
    return {
        ours: config[name] + shift
        for name, (ours, unset, shift) in _DECODING.items()
        if config.get(name) not in (None, unset)
    }
