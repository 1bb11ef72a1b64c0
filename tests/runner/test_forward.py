"""The one forward pass: any number of tokens for a row, what a layout may say, and its purity."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_unflatten

from fairseq_nucleus.backports import zip
from fairseq_nucleus.devices import HOST, Uploads
from fairseq_nucleus.runner.choice import runner_for
from fairseq_nucleus.runner.interface import Feed, Normalization, Source
from fairseq_nucleus.runner.layout import (
    AttentionLayout,
    FeedForwardLayout,
    LayerLayout,
    StackLayout,
    TransformerLayout,
)
from fairseq_nucleus.runner.transformer import Transformer
from tests.support import tiny
from tests.support.builds import needs_torch
from tests.support.tables import PAD, decode, random_sources

HEADS, HEAD_SIZE, VOCABULARY = 4, 16, 50
TEXTS = [torch.randint(VOCABULARY, (n,), generator=torch.Generator().manual_seed(n)).tolist() for n in (70, 9, 31)]


class Llama(nn.Module):
    """transformers' own modules, with grouped keys and a rotary embedding, and optionally a position bias too."""

    def __init__(self, has_bias):
        super().__init__()
        torch.manual_seed(0)
        sizes = {"hidden_size": HEADS * HEAD_SIZE, "intermediate_size": 48, "num_hidden_layers": 2}
        config = transformers.LlamaConfig(
            vocab_size=VOCABULARY, num_attention_heads=HEADS, num_key_value_heads=2, initializer_range=0.2, **sizes
        )
        self.original, self.has_bias = transformers.LlamaForCausalLM(config), has_bias

    def position_bias(self, offsets):
        return torch.stack([offsets * 0.05 * head for head in range(HEADS)])

    def expected(self, text):
        offsets = torch.arange(len(text)) - torch.arange(len(text))[:, None]
        mask = self.position_bias(offsets).masked_fill(offsets > 0, -1e9)[None] if self.has_bias else None
        return self.original(torch.tensor([text]), attention_mask=mask).logits[0].log_softmax(1)

    def fast_path_layout(self):
        stack, layers = self.original.model, []
        for layer in stack.layers:
            attention, mlp = layer.self_attn, layer.mlp
            projections = attention.q_proj, attention.k_proj, attention.v_proj, attention.o_proj
            feed = FeedForwardLayout(layer.post_attention_layernorm, mlp.gate_proj, F.silu, mlp.down_proj, mlp.up_proj)
            attending = AttentionLayout(layer.input_layernorm, *projections, HEADS, HEAD_SIZE**-0.5)
            layers.append(LayerLayout(attending, None, feed, pre_norm=True))
        decoder = StackLayout(
            layers,
            stack.norm,
            self.position_bias if self.has_bias else None,
            embed_at=lambda tokens, positions, bound: stack.embed_tokens(tokens),
            rotary_frequencies=stack.rotary_emb.inv_freq,
        )
        return TransformerLayout(decoder, None, self.original.lm_head, PAD)


@pytest.mark.usefixtures("either_device")
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("sizes", [(99, 99, 99), (1, 1, 1), (30, 1, 4)], ids=str)
@torch.no_grad()
def test_rows_of_any_number_of_tokens_equal_transformers(has_bias, sizes):
    model = Llama(has_bias).eval()
    runner, found = runner_for([model]), [[] for _ in TEXTS]
    state, reading = runner.start([Source([], {})] * len(TEXTS)), list(range(len(TEXTS)))
    while unread := {i: TEXTS[i][len(found[i]) :][: sizes[i]] for i in reading if len(found[i]) < len(TEXTS[i])}:
        state, counts = state.take(np.searchsorted(reading, list(unread))), list(map(len, unread.values()))
        feed = Feed(state, np.concatenate(list(unread.values())), np.array(counts))
        output = runner.forward(feed, Uploads(HOST), True)
        state, reading = output.state, list(unread)
        for i, lprobs in zip(
            unread, output.predict(slice(0, sum(counts)), Normalization()).lprobs.split(counts), strict=True
        ):
            found[i] += lprobs
    for text, lprobs in zip(TEXTS, found, strict=True):
        torch.testing.assert_close(torch.stack(lprobs), model.expected(text), atol=2e-4, rtol=0)
    assert runner.past.tables[0].shape[2] == 2


@needs_torch("2.1")
@pytest.mark.usefixtures("as_accelerator")
def test_a_recorded_step_can_be_replayed_on_later_plans(toy, monkeypatch):
    """A recording keeps every value that the host saw, so it goes stale unless the plan's tensors hold all."""
    model, sources = tiny.build(toy.data, tiny.TRANSFORMER)[0], random_sources(0, 30, size=24)
    forward, recordings, replays = Transformer.forward, {}, []

    def replayed(transformer, plan, past, sources, heads):
        expected = forward(transformer, plan, past, sources)
        leaves, structure = tree_flatten((plan, past, sources))
        tensors = [leaf for leaf in leaves if torch.is_tensor(leaf)]
        key = str([leaf.shape if torch.is_tensor(leaf) else leaf for leaf in leaves])

        def of_tensors(*given):
            rest = iter(given)
            whole = [next(rest) if torch.is_tensor(leaf) else leaf for leaf in leaves]
            return forward(transformer, *tree_unflatten(whole, structure))

        if key in recordings:
            replays.append(torch.allclose(recordings[key](*tensors), expected, atol=1e-5))
        else:
            recordings[key] = make_fx(of_tensors)(*tensors)
        return expected

    monkeypatch.setattr(Transformer, "forward", replayed)
    decode(model, sources, max_len_a=1, max_len_b=2, max_rows=20)
    assert all(replays)
    assert len(replays) > 5 * len(recordings)
