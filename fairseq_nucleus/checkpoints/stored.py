"""What a checkpoint says of its model, read without its weights, and how we write one."""

from __future__ import annotations

import zipfile
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch

from ..conventions import SpecialTokens
from .loading import load_fairseq, no_settings

FAIRSEQ_MAX_POSITIONS = 1024  # the translation task's default
# Under this key of its extra state, a checkpoint says what fairseq's settings cannot.
_OURS = "fairseq_nucleus"


@dataclass(frozen=True)
class Stored:
    """The last fields are the task's and the model's settings, under fairseq's names."""

    embedding_rows: tuple[int | None, ...]  # the encoder's and the decoder's
    tokens: SpecialTokens | None
    task: str = "translation"
    arch: str = ""
    source_lang: str | None = None
    target_lang: str | None = None
    bpe: str | None = None
    max_source_positions: int = FAIRSEQ_MAX_POSITIONS
    max_target_positions: int | None = None
    tokens_per_sample: int = FAIRSEQ_MAX_POSITIONS
    add_bos_token: bool = False

    @classmethod
    def read(cls, checkpoint: Path, trusted: bool) -> Stored:
        """It may be of the `args` or the `cfg` kind."""
        state = load_fairseq(
            str(checkpoint), str(checkpoint), trusted, map_location="cpu", mmap=zipfile.is_zipfile(checkpoint)
        )
        if not (state.get("args") or state.get("cfg")):
            raise no_settings(str(checkpoint))
        parts = [state["args"]] * 2 if state.get("args") else [state["cfg"]["task"], state["cfg"]["model"]]
        task, model = (part if isinstance(part, Mapping) else vars(part) for part in parts)
        values = {}
        for name in (field.name for field in fields(cls)[2:]):
            values[name] = _value(model, name) or _value(task, name)
        values["task"] = _value(task, "task") or _value(task, "_name")
        values["arch"] = values["arch"] or _value(model, "_name")
        tables = (state["model"].get(f"{stack}.embed_tokens.weight") for stack in ("encoder", "decoder"))
        rows = tuple(None if table is None else len(table) for table in tables)
        return cls(rows, special_tokens_in(state), **{name: value for name, value in values.items() if value})


def _value(settings: Any, name: str) -> Any:
    return settings[name] if name in settings else None  # noqa: SIM401  (omegaconf's `get` differs between releases)


def special_tokens_in(state: dict[str, Any]) -> SpecialTokens | None:
    """None unless we imported the model."""
    stored = (state.get("extra_state") or {}).get(_OURS)
    if not stored:
        return None
    return SpecialTokens(reads_start=stored["has_start_symbol"], absent=tuple(stored["absent_tokens"]))


def save_checkpoint(path: Path, arguments: dict[str, Any], weights: Any, tokens: SpecialTokens | None = None) -> None:
    """A checkpoint of the `args` kind, which every fairseq build reads."""
    extra = {}
    if tokens is not None:
        extra[_OURS] = {"absent_tokens": list(tokens.absent), "has_start_symbol": tokens.reads_start}
    state = {
        "args": Namespace(**{"task": "translation", "data": ".", **arguments}),
        "model": weights,
        "optimizer_history": [
            {"criterion_name": "CrossEntropyCriterion", "optimizer_name": "", "lr_scheduler_state": {}}
        ],
        "extra_state": extra,
    }
    with open(path, "wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # torch hides a full disk behind its own failure to close the archive
            raise error.__context__ or error from None
