"""A Hugging Face model's files and tensors, from a local folder or the hub."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Mapping

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..backports import zip
from ..errors import InputError
from ..models.folders import loading
from ..models.folders.hugging_face import Refused, Unreachable, fetch

logger = logging.getLogger("fairseq_nucleus")


ADAPTER_CONFIG, TEMPLATE_FILE = "adapter_config.json", "chat_template.jinja"
PROCESSOR_TEMPLATE_FILE = "chat_template.json"
_SHARED_TABLE = "shared.weight"  # It is left over if the encoder, the decoder and the output layer have their own.


class PretrainedWeights(Mapping[str, Tensor]):
    """The tensors, by their names without the pattern `prefix`. With a `dtype`, they are converted to it."""

    def __init__(self, files: Iterable[Path], prefix: str, dtype: torch.dtype | None) -> None:
        stored = {name: read for path in files for name, read in _readers(path).items()}
        names = [re.sub(f"^{prefix}", "", name) for name in loading.unwrapped_names(stored)]
        self._readers = dict(zip(names, stored.values(), strict=True))
        self._dtype = dtype
        self._used: dict[str, torch.Size] = {}

    def __getitem__(self, name: str) -> Tensor:
        tensor = self._readers[name]()
        self._used[name] = tensor.shape
        return tensor if self._dtype is None else tensor.to(self._dtype)

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)

    def first(self, *modules: str) -> Tensor:
        """The weight of the first of these that is stored. A tied table may be stored under any of its names."""
        return self[next((f"{name}.weight" for name in modules if f"{name}.weight" in self), f"{modules[0]}.weight")]

    def left_over(self, unneeded: str) -> list[str]:
        """The tensors that were not read, are no copy of one that was, and do not match the pattern `unneeded`."""
        unread = [name for name in self if name not in self._used and not re.fullmatch(unneeded, name)]
        return [name for name in unread if not self._is_copy(self._readers[name]())]

    def _is_copy(self, tensor: Tensor) -> bool:
        alike = (self._readers[name]() for name, shape in self._used.items() if shape == tensor.shape)
        # Vectors, such as biases of zeros, can be equal by chance.
        return tensor.dim() > 1 and any(torch.equal(other.to(tensor.dtype), tensor) for other in alike)


def _readers(path: Path) -> dict[str, Callable[[], Tensor]]:
    readers: dict[str, Callable[[], Tensor]]
    if path.suffix == ".safetensors":
        try:
            with safe_open(path, "pt") as file:
                readers = {name: partial(_read, path, name) for name in file.keys()}  # noqa: SIM118  (It is no dict.)
        except SafetensorError as error:
            raise InputError(f"{path} is not a weights file, or is cut short: {error}") from None
    else:
        tensors = loading.load(path, str(path), map_location="cpu")
        readers = {name: partial(tensors.get, name) for name in tensors}
    if any("lora_" in name for name in readers):
        raise InputError(f"{path} holds LoRA weights beside the model's: merge them first (peft's merge_and_unload)")
    return readers


def _read(path: Path, name: str) -> Tensor:
    """The file is mapped anew for each tensor, so that its pages do not stay in memory beside the copies."""
    with safe_open(path, "pt") as file:
        return file.get_tensor(name).clone()


class Pretrained:
    def __init__(self, name: str) -> None:
        self.name, self._is_local = name, Path(name).is_dir()
        self.unasked: dict[str, Unreachable] = {}  # files of which neither the hub nor its cache could tell
        try:
            config = self.find("config.json")
        except Refused as error:
            raise InputError(f"{name} is neither a folder nor a Hugging Face model open to you") from error
        if config is None and "config.json" not in self.unasked:
            if self.find(ADAPTER_CONFIG):
                raise InputError(
                    f"{name} is a LoRA or another adapter, not a whole model: merge it into its base model first "
                    "(peft's merge_and_unload), and save that with its tokenizer"
                )
            if not self._is_local:
                raise InputError(f"{name} is neither a folder nor a Hugging Face model open to you")
        self.config = self.read_json("config.json")

    def find(self, file_name: str) -> Path | None:
        if self._is_local:
            path = Path(self.name, file_name)
            return path if path.is_file() else None
        try:
            return None if file_name in self.unasked else fetch(self.name, file_name)
        except Unreachable as error:
            self.unasked[file_name] = error
            return None

    def require(self, *file_names: str) -> Path:
        """The first of these that the model has."""
        if path := next(filter(None, map(self.find, file_names)), None):
            return path
        raise self.unasked.get(file_names[0]) or InputError(f"{self.name} has no {' or '.join(file_names)}")

    def read_json(self, file_name: str) -> dict[str, Any]:
        try:
            content = json.loads(self.require(file_name).read_bytes())
        except ValueError as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{file_name} of {self.name} is not JSON: {error}") from None
        if not isinstance(content, dict):
            raise InputError(f"{file_name} of {self.name} is not a JSON object")
        return content

    def optional_json(self, file_name: str) -> dict[str, Any]:
        return self.read_json(file_name) if self.find(file_name) else {}

    @cached_property
    def generation(self) -> dict[str, Any]:
        """Older models keep their decoding settings in config.json."""
        return self.optional_json("generation_config.json") or self.config

    def token_id(self, role: str) -> Any:
        found = self.generation.get(f"{role}_token_id")
        return self.config.get(f"{role}_token_id") if found is None else found

    @property
    def end_ids(self) -> list[int]:
        stored = self.token_id("eos")
        return [] if stored is None else stored if isinstance(stored, list) else [stored]

    @cached_property
    def tokenizer_config(self) -> dict[str, Any]:
        return {**self.optional_json("special_tokens_map.json"), **self.optional_json("tokenizer_config.json")}

    @property
    def tokenizer_class(self) -> str:
        return self.tokenizer_config.get("tokenizer_class") or self.config.get("tokenizer_class") or ""

    def refuse_any(self, obstacles: dict[str, Any]) -> None:
        for obstacle, applies in obstacles.items():
            if applies:
                raise InputError(f"{self.name} cannot be decoded faithfully: {obstacle}")

    def refuse_unknown_configs(self) -> None:
        """Another file that could not be asked for has had a stand-in, but a config decides the text."""
        names = [name for name in self.unasked if name.endswith("config.json")]
        if TEMPLATE_FILE in self.unasked and "chat_template" not in self.tokenizer_config:
            names.append(TEMPLATE_FILE)
        if names:
            raise InputError(
                f"cannot reach Hugging Face to ask whether {self.name} has a {' or '.join(names)}: go online, "
                f"or if it has none, give the cached files as the model: {self.require('config.json').parent}"
            )

    def weights(self, prefix: str = "", dtype: torch.dtype | None = torch.float32) -> PretrainedWeights:
        self.refuse_any({"it is quantized, so save it in floating point first": self.config.get("quantization_config")})
        self._weights = PretrainedWeights(self._weight_files(), prefix, dtype)
        return self._weights

    def _weight_files(self) -> list[Path]:
        wholes = ("model.safetensors", "pytorch_model.bin")
        for whole in wholes:
            if path := self.find(whole):
                return [path]
            if self.find(f"{whole}.index.json"):
                shards = set(self.read_json(f"{whole}.index.json")["weight_map"].values())
                return list(map(self.require, sorted(shards)))
        return [self.require(*wholes)]

    def refuse_unused_weights(self, unneeded: str) -> None:
        names = self._weights.left_over(unneeded)
        if _SHARED_TABLE in names:
            names.remove(_SHARED_TABLE)
            logger.warning(f"{self.name} stores a {_SHARED_TABLE} that none of its modules reads, so it is left out")
        if names:
            listing = ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
            self.refuse_any({f"it stores {listing}, for which its config has no place": True})
