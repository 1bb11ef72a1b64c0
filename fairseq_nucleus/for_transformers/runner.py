"""The engine's runner for a transformers model: the model's own token ids, forward pass and cache."""

from __future__ import annotations

import copy
import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from fairseq.data import Dictionary
from torch import Tensor

from ..conventions import EOS
from ..devices import Uploads
from ..errors import SettingsError
from ..runner.interface import (
    BatchRows,
    Feed,
    Footprint,
    Normalization,
    Output,
    Prediction,
    Source,
    SpareRows,
    Tokens,
    from_logits,
)

# These have one row for each sequence. Of other tensors, such as images, only the model knows whose they are.
_BY_ROW = (
    *("attention_mask", "decoder_attention_mask", "position_ids", "decoder_position_ids"),
    *("token_type_ids", "mm_token_type_ids", "inputs_embeds"),
)


class TokenIds(Dictionary):
    """transformers' ids, and the engine's. Those are an import's, so that ties and draws come out the same."""

    def __init__(self, size: int, end: int) -> None:
        super().__init__()
        self._size, self._end = size, end

    def __len__(self) -> int:
        return self._size + self.nspecial - 1

    def ours(self, token: int) -> int:
        return EOS if token == self._end else token + self.nspecial - (token > self._end)

    def theirs(self, token: int) -> int:
        return self._end if token == EOS else token - self.nspecial + (token - self.nspecial >= self._end)

    def in_our_order(self, logits: Tensor) -> Tensor:
        """[R, their size] to [R, our size]."""
        specials = logits.new_full((len(logits), self.nspecial), -math.inf)
        specials[:, EOS] = logits[:, self._end]
        return torch.cat([specials, logits[:, : self._end], logits[:, self._end + 1 :]], 1)

    def string(self, tokens: Iterable[int], extra_symbols_to_ignore: Collection[int] = ()) -> str:
        """A token's symbol is its id in transformers."""
        return " ".join(str(self.theirs(token)) for token in tokens if token not in extra_symbols_to_ignore)


@dataclass
class ModelInputs:
    """What `generate` hands from one step to the next, for R rows."""

    ids: Tensor  # [R, T]
    arguments: dict[str, Any]
    origins: Tensor  # [R] the row of the prompts that each one continues

    def rows(self, order: Tensor) -> ModelInputs:
        """The cache is reordered in place."""
        arguments = {name: _rows_of(name, value, order) for name, value in self.arguments.items()}
        return ModelInputs(self.ids[order], arguments, self.origins[order])


def _rows_of(name: str, value: Any, order: Tensor) -> Any:
    if hasattr(value, "reorder_cache"):
        value.reorder_cache(order)
    elif name == "encoder_outputs" and hasattr(value, "last_hidden_state"):
        return type(value)(**{key: part[order] for key, part in value.items() if torch.is_tensor(part)})
    elif name in _BY_ROW and value is not None and value.dim() == 2 + (name == "inputs_embeds"):
        return value[order]
    elif name == "position_ids" and value is not None:  # [axes, R, T] in a model that can also read images
        return value[:, order]
    elif not _is_shared(value):
        raise SettingsError(f"our searches cannot share out this model's {name} among their beams")
    return value


def _is_shared(value: Any) -> bool:
    """Whether it is the same for all rows. A model that gets no images has an empty dictionary in their place."""
    if isinstance(value, dict):
        return all(map(_is_shared, value.values()))
    return value is None or isinstance(value, (bool, int, float, str))


def _for_rows(processor: Any, origins: Tensor) -> Any:
    """transformers' repetition penalty holds the length of each prompt's padding, which it skips."""
    if torch.is_tensor(padding := getattr(processor, "prompt_ignore_length", None)):
        processor = copy.copy(processor)
        processor.prompt_ignore_length = padding[origins.to(padding.device)]
    return processor


class TransformersRunner:
    """All running requests must take each step together, since they share one cache.

    Args:
        inputs: what `generate` has prepared, with an empty cache.
        processors: transformers' logits processors.
        max_length: the width at which the engine forces the end.
    """

    description = "forward pass of transformers"
    mixes_positions = mixes_batches = False
    spare_rows: SpareRows | None = None

    def __init__(self, model: Any, ids: TokenIds, inputs: ModelInputs, processors: Any, max_length: int) -> None:
        self._model, self._ids, self._inputs, self._processors = model, ids, inputs, processors
        self._max_length = max_length
        self.device = inputs.ids.device

    def footprint(self, source_tokens: int, target_tokens: int) -> Footprint:
        """As in transformers, the caller chooses a batch that fits."""
        return Footprint(0, 1)

    def reset(self, unless_below: int = 0) -> None:
        """The states hold all of the memory."""

    def start(self, sources: list[Source]) -> BatchRows:
        arguments = self._inputs.arguments
        caches = {name: copy.deepcopy(value) for name, value in arguments.items() if hasattr(value, "reorder_cache")}
        batch = ModelInputs(self._inputs.ids, {**arguments, **caches}, self._inputs.origins)
        return BatchRows(batch, np.array([source.row for source in sources]))

    def forward(self, feed: Feed, uploads: Uploads, every_token: bool) -> Output:
        model, (batch, parents) = self._model, feed.state
        is_first = batch.ids is self._inputs.ids  # Those ids have the prompts already.
        batch = batch.rows(torch.tensor(parents, device=self.device))
        if not is_first:
            new = [[self._ids.theirs(token)] for token in feed.tokens.tolist()]
            batch.ids = torch.cat([batch.ids, torch.tensor(new, device=self.device)], 1)
        unread = 1 if batch.arguments["use_cache"] and not is_first else None
        inputs = model.prepare_inputs_for_generation(
            batch.ids, next_sequence_length=unread, is_first_iteration=is_first, **batch.arguments
        )
        output = model(**inputs, return_dict=True)
        batch.arguments = model._update_model_kwargs_for_generation(
            output, batch.arguments, is_encoder_decoder=model.config.is_encoder_decoder
        )
        logits = output.logits[:, -1].to(self.device, torch.float32, copy=True)
        if batch.ids.shape[1] < self._max_length:  # At the limit, no processor may rule the end out.
            for processor in self._processors:
                logits = _for_rows(processor, batch.origins)(batch.ids, logits)
        logits = self._ids.in_our_order(logits)

        def predict(tokens: Tokens, scoring: Normalization) -> Prediction:
            return from_logits(logits[tokens].clone(), scoring)

        return Output(BatchRows(batch, np.arange(len(parents))), predict)
