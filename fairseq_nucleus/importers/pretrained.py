"""A Hugging Face model's files, from a local folder or the hub."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ..checkpoints import loading
from ..checkpoints.file_names import GPT2_BPE_FILES, HUGGING_FACE_BPE_FILES
from ..checkpoints.hugging_face import fetch
from ..conventions import SpecialTokens
from ..errors import InputError

ACTIVATIONS = {"gelu": "gelu", "gelu_new": "gelu_accurate", "relu": "relu"}  # by transformers' names


class Pretrained:
    def __init__(self, name: str) -> None:
        self.name = name
        if not (Path(name).is_dir() or self.find("config.json")):
            raise InputError(f"{name} is neither a folder nor a Hugging Face model open to you")
        self.config = self.read_json("config.json")

    def find(self, file_name: str) -> Path | None:
        if Path(self.name).is_dir():
            path = Path(self.name, file_name)
            return path if path.is_file() else None
        return fetch(self.name, file_name)

    def require(self, file_name: str) -> Path:
        path = self.find(file_name)
        if path is None:
            raise InputError(f"{self.name} has no {file_name}")
        return path

    def read_json(self, file_name: str) -> dict[str, Any]:
        try:
            content = json.loads(self.require(file_name).read_bytes())
        except json.JSONDecodeError as error:
            raise InputError(f"{file_name} of {self.name} is not JSON: {error}") from None
        if not isinstance(content, dict):
            raise InputError(f"{file_name} of {self.name} is not a JSON object")
        return content

    def generation_config(self) -> dict[str, Any]:
        """Older models keep their decoding settings in config.json."""
        name = "generation_config.json"
        return self.read_json(name) if self.find(name) else self.config

    def byte_level_bpe(self) -> dict[str, Path]:
        """Its files, by fairseq's names for them."""
        return dict(zip(GPT2_BPE_FILES.values(), map(self.require, HUGGING_FACE_BPE_FILES), strict=True))

    def weights(self) -> dict[str, Tensor]:
        for whole in ("model.safetensors", "pytorch_model.bin"):
            if path := self.find(whole):
                return _load(path)
            if self.find(f"{whole}.index.json"):
                shards = sorted(set(self.read_json(f"{whole}.index.json")["weight_map"].values()))
                return {key: value for shard in shards for key, value in _load(self.require(shard)).items()}
        raise InputError(f"{self.name} has no model.safetensors or pytorch_model.bin")


def _load(path: Path) -> dict[str, Tensor]:
    try:
        weights = (
            load_file(path) if path.suffix == ".safetensors" else loading.load(path, str(path), map_location="cpu")
        )
    except SafetensorError as error:
        raise InputError(f"{path} is not a weights file, or is cut short: {error}") from None
    return {key: value.float() for key, value in weights.items()}


@dataclass
class Converted:
    """One family's part of a model folder."""

    settings: dict[str, Any]  # the checkpoint's `args`
    weights: dict[str, Tensor]
    symbols: list[str]  # the dictionary after fairseq's four special symbols
    files: dict[str, Path]  # to copy, by their new names
    decoding: dict[str, Any] = field(default_factory=dict)
    tokens: SpecialTokens | None = None
