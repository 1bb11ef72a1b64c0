"""`decode`'s settings over the model's own, as the generation config that `fairseq-generate` would have."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import Any

from fairseq import utils

from .. import settings
from ..errors import InputError, SettingsError
from ..plugin.flags import check_run
from ..rules import flag, given, need, read_keywords, shown
from ..version import USER_DIR
from .model_folder import ModelFolder
from .options import BUFFER_SIZE, DECODE, MAX_TOKENS, SEARCHING

# They add language tags, or read something other than a line of text.
_OTHER_TASKS = ("multi", "pretrained_bart", "language_modeling", "speech", "audio")
# With the model's files and the input's symbols, these decide the results.
_DECISIVE = [
    *(name for name in SEARCHING if name not in ("search_trace", "search_max_rows", "lm_path", "no_force_bos")),
    *("source_prefix", "source_lang", "target_lang", "tokenizer", "post_process", "fp16", "buffer_size"),
]


def decoding_config(options: Namespace, model: ModelFolder) -> Namespace:
    if not model.continues and any(word in model.task for word in _OTHER_TASKS):
        raise InputError(f"decode does not serve the task {model.task} of this model: use fairseq-generate with it")
    if model.continues:
        need("a model with a source", given(options, ("force_bos", "print_alignment", "replace_unk")))
    asked = given(options, DECODE)
    own = given(read_keywords(model.decoding, SEARCHING), SEARCHING)
    values = {"search": "beam", "seed": 1, "buffer_size": max(BUFFER_SIZE, options.batch_size or 0), **own, **asked}
    if not (options.batch_size or options.max_tokens):
        values["max_tokens"] = MAX_TOKENS
    if options.no_force_bos:
        _exclude("no_force_bos", given(options, ["force_bos"]))
        values.pop("force_bos", None)
    if options.max_new_tokens:
        _exclude("max_new_tokens", given(options, ["max_len_a", "max_len_b"]))
        values.update(max_len_a=0, max_len_b=options.max_new_tokens + bool(values.get("force_bos")))
        if (options.min_len or 0) > values["max_len_b"]:
            raise SettingsError(
                f"--min-len must be at most --max-new-tokens ({options.max_new_tokens}), got {options.min_len}"
            )
    # The model's own settings give way to the user's.
    if options.min_len is None and not values.get("max_len_a") and "min_len" in values and "max_len_b" in values:
        values["min_len"] = max(0, min(values["min_len"], values["max_len_b"]))
    if options.unnormalized and options.lenpen is None:
        values.pop("lenpen", None)
    if options.sampling:
        samples = options.beam or options.nbest or 1
        values = {**values, "beam": samples, "nbest": options.nbest or samples}

    config = Namespace(**{**dict.fromkeys(DECODE), **values})
    settings.check_config(config)
    check_run(config, len(model.checkpoints))
    if config.output_format != "jsonl":
        unprinted = {"nbest": config.nbest} if (config.nbest or 1) > 1 else given(config, ["print_alignment"])
        need("--output-format jsonl, since text has one output a line and no more", unprinted)
    for name, path in named_files(config).items():
        if not os.path.isfile(path):
            raise InputError(f"{flag(name)} must be a file, got {path!r}")
    return config


def _exclude(name: str, others: dict[str, Any]) -> None:
    for other in others.items():
        raise SettingsError(f"{flag(name)} does not go with {shown(*other)}")


def import_user_dir(folder: str | None) -> None:
    try:
        if folder != USER_DIR.name:  # which is loaded already, wherever it lies
            utils.import_user_module(Namespace(user_dir=folder))
    except FileNotFoundError:
        raise InputError(f"--user-dir must be a folder, got {folder!r}") from None


def named_files(config: Namespace) -> dict[str, str]:
    return {name: path for name, path in given(config, ("lm_path", "replace_unk")).items() if path}


def decisive_settings(config: Namespace) -> dict[str, Any]:
    """Those under which a run may be resumed. In float32, the batch changes no result."""
    batching = ("batch_size", "max_tokens", "search_max_rows", "cpu") if config.int8 or config.fp16 else ()
    return given(config, [*_DECISIVE, *batching])
