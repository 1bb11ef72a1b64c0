"""Where a decoder looks in its source while it reads outputs that are already written."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ..backports import zip
from ..devices import Uploads, weight_of
from .attention import soft_capped
from .choice import restore_weights
from .fast import FastRunner, FastState
from .general import GeneralRunner, reorder_encoded
from .interface import Feed, Runner, Source, collate
from .layout import StackLayout
from .transformer import Head


def heads_of(runner: Runner) -> list[Head]:
    """Those that attend to the source. Off the fast path, the one set of weights that a model gives counts as one."""
    if not isinstance(runner, FastRunner):
        return [Head(0, 0)]
    layers = [layer.layout for layer in runner.transformer.layers]
    each = [layer.cross_attention if runner.sources.tables else layer.self_attention for layer in layers]
    return [Head(layer, number) for layer, one in enumerate(each) if one for number in range(one.heads)]


def source_attention(
    runner: Runner, sources: list[Source], inputs: list[list[int]], lengths: list[int], heads: Sequence[Head]
) -> Iterator[Tensor]:
    """For each source, the weights [heads, T, S] of the last T = `lengths[i]` of the decoder's `inputs[i]`.

    A language model's source is its prompt, which ends with the first of those T. The runner must serve nothing else.
    It gives nothing for a model without attention.
    """
    if not isinstance(runner, FastRunner):
        model = cast(GeneralRunner, runner).model
        for source, tokens, length in zip(sources, inputs, lengths, strict=True):
            weights = models_attention(model, source, torch.tensor([tokens])) if hasattr(model, "encoder") else None
            if weights is not None:
                yield weights[:, -length:]
        return
    feed = Feed(runner.start(sources), np.concatenate(inputs), np.array(list(map(len, inputs))))
    runner.heads = heads
    output = runner.forward(feed, Uploads(runner.device), every_token=True)
    assert output.hidden is not None
    for row, (stop, length) in enumerate(zip(feed.counts.cumsum(), lengths, strict=True)):
        queries = output.hidden[stop - length : stop].transpose(0, 1).float()
        keys = _keys(runner, cast(FastState, output.state), row, length, heads)[..., : queries.shape[2]].float()
        yield _weights(runner.transformer.layout.decoder, queries @ keys.transpose(1, 2), heads)


def _weights(stack: StackLayout, scores: Tensor, heads: Sequence[Head]) -> Tensor:
    """From the `scores` [heads, T, S]. A head gives no weight to what has left its window, which may be all."""
    scores = scores if stack.score_cap is None else soft_capped(scores, stack.score_cap)
    (_, steps, prompt), device = scores.shape, scores.device
    windows = [stack.layers[layer].self_attention.window or steps + prompt for layer, _ in heads]
    if min(windows) >= steps + prompt:
        return scores.softmax(2)
    distances = torch.arange(steps, device=device)[:, None] + torch.arange(prompt - 1, -1, -1, device=device)
    is_hidden = torch.stack([distances >= window for window in windows])
    return scores.masked_fill(is_hidden, -torch.inf).softmax(2).masked_fill(is_hidden, 0)


def _keys(runner: FastRunner, state: FastState, row: int, length: int, heads: Sequence[Head]) -> Tensor:
    """[heads, S, size], as the caches hold them."""
    layers = runner.transformer.layers
    if runner.sources.tables:
        source, tables = state.sources[row], runner.sources.tables
        return torch.stack([tables[layer][0, source.entry, head, : source.length] for layer, head in heads])
    slots = Uploads(runner.device).tensor(state.slots[row, : state.lengths[row] - length + 1].astype(np.int64))
    sharing = layers[0].heads // layers[0].key_heads
    return torch.stack([runner.past.tables[layer][slots, 0, head // sharing] for layer, head in heads])


def models_attention(model: Any, source: Source, previous: Tensor) -> Tensor | None:
    """[N, T, S] for N targets of one source, from the model's own forward pass. None if it gives no weights."""
    device = weight_of(model).device
    # The source goes alone and without padding, which an LSTM moves to the other side, misplacing its weights.
    net_input = {**collate([source], device), "src_tokens": torch.tensor([source.tokens]).to(device)}
    previous = previous.to(device)
    options: dict[str, Any] = {}
    if getattr(model, "full_context_alignment", False):
        options = {name: getattr(model, name) for name in ("alignment_layer", "alignment_heads")}
        options["full_context_alignment"] = True
    restore_weights(model)
    with GeneralRunner(model, "").any_number_of_rows():
        encoded = model.encoder.forward_torchscript(net_input) if hasattr(model, "encoder") else None
        encoded = reorder_encoded(model, encoded, torch.zeros_like(previous[:, 0]))
        # Some decoders were told at load time that no attention would be needed.
        silent = [module for module in model.modules() if not getattr(module, "need_attn", True)]
        for module in silent:
            module.need_attn = True
        try:
            output = model.decoder.forward(previous, encoder_out=encoded, **options)
        finally:
            for module in silent:
                module.need_attn = False
    weights = output[1] if len(output) > 1 else None
    weights = weights.get("attn") if isinstance(weights, dict) else weights
    weights = weights[0] if isinstance(weights, list) else weights
    return None if weights is None else weights.float()
