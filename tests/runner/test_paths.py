"""The fast path, the general path and stock fairseq against each other."""

from functools import partial

import pytest
import torch
from fairseq.models import FairseqDecoder
from fairseq.models.transformer import TransformerDecoderBase
from fairseq.modules.transformer_layer import TransformerDecoderLayerBase
from fairseq.sequence_generator import SequenceGenerator

from fairseq_nucleus import BeamSearch, DynamicBeamSearch, NucleusError, NucleusGenerator
from fairseq_nucleus.runner import choice, kv_cache, transformer
from fairseq_nucleus.runner.choice import runner_for
from fairseq_nucleus.runner.general import GeneralRunner
from tests.support import tiny
from tests.support.tables import assert_same, decode, random_sources, sample_of

SOURCES = random_sources(0, count=7, size=24, longest=12)
SETTINGS = {"beam_size": 4, "max_len_b": 9}
OPTIONS = [
    "",
    "--encoder-normalize-before --decoder-normalize-before",
    "--encoder-learned-pos --decoder-learned-pos",
    "--layernorm-embedding --no-scale-embedding",
    "--share-all-embeddings --activation-fn gelu",
    "--share-decoder-input-output-embed --no-token-positional-embeddings",
    "--adaptive-softmax-cutoff 10,20 --criterion adaptive_loss",
    "--decoder-output-dim 24 --encoder-embed-dim 16 --encoder-attention-heads 2",
    "--quant-noise-pq 0.1 --quant-noise-pq-block-size 4 --decoder-layerdrop 0.2",
]


def general(model, *_):
    return GeneralRunner(model, "this test")


def assert_equals_stock(models, left_pad=True, sources=SOURCES):
    """Beam search keeps its rows in place; dynamic beam moves them between sentences."""
    words, sample = models[0].decoder.dictionary, sample_of(sources, left_pad)
    for search in (None, DynamicBeamSearch(words, 0.5)):
        expected = SequenceGenerator(models, words, search_strategy=search, **SETTINGS).generate(models, sample)
        for max_rows in (None, 9):
            generator = NucleusGenerator(
                models, words, search, nbest=4, no_fill_nbest=True, max_rows=max_rows, **SETTINGS
            )
            assert_same(generator.generate(models, sample), expected, 1e-3)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("left_pad", [True, False])
def test_both_paths_over_the_transformers_options(toy, options, left_pad, monkeypatch):
    model = tiny.build(toy.data, f"{tiny.TRANSFORMER} {options}")[0]
    assert runner_for([model]).description == "fast path"
    monkeypatch.setattr(transformer, "_HOST_GROUP_TOKENS", 24)
    monkeypatch.setattr(kv_cache, "_STEPS_OF_ROOM", 1)
    assert_equals_stock([model], left_pad)
    monkeypatch.setattr(choice, "_runner", general)
    assert_equals_stock([model], left_pad)


@pytest.mark.usefixtures("as_accelerator")
def test_the_fast_path_as_on_an_accelerator(toy):
    assert_equals_stock([tiny.build(toy.data, tiny.TRANSFORMER)[0]])


@pytest.mark.parametrize("name", tiny.OTHER_ARCHITECTURES)
def test_other_architectures_take_the_general_path(toy, name):
    model, _, cfg = tiny.build(toy.data, tiny.OTHER_ARCHITECTURES[name])
    cfg.generation.beam = SETTINGS["beam_size"]
    model.prepare_for_inference_(cfg)
    assert runner_for([model]).description.startswith("general path")
    assert_equals_stock([model], sources=sorted(SOURCES, key=len, reverse=True))


def test_a_mixed_ensemble(toy):
    models = [tiny.build(toy.data, flags)[0] for flags in (tiny.TRANSFORMER, tiny.OTHER_ARCHITECTURES["lstm"])]
    assert_equals_stock(models, sources=sorted(SOURCES, key=len, reverse=True))


class Sharper(TransformerDecoderBase):
    def output_layer(self, features):
        return super().output_layer(features) * 2


class Leaky(TransformerDecoderLayerBase):
    def residual_connection(self, x, residual):
        return x + residual / 2


class WholePrefix(FairseqDecoder):
    def __init__(self, inner):
        super().__init__(inner.dictionary)
        self.inner = inner

    def forward(self, prev_output_tokens, encoder_out):
        return self.inner(prev_output_tokens, encoder_out)


CHANGES = {
    "has its own output_layer": lambda model: setattr(model.decoder, "__class__", Sharper),
    "has its own residual_connection": lambda model: setattr(model.decoder.layers[1], "__class__", Leaky),
    "a hook on Linear": lambda model: model.decoder.layers[0].fc1.register_forward_hook(lambda m, i, out: -out),
    "WholePrefix": lambda model: setattr(model, "decoder", WholePrefix(model.decoder).eval()),
    "the model's own encoder": lambda model: setattr(
        model.encoder.layers[0], "residual_connection", lambda x, residual: x - residual
    ),
}


@pytest.mark.parametrize("reason", CHANGES)
def test_what_a_user_overrides_is_honoured(toy, reason):
    model = tiny.build(toy.data, tiny.TRANSFORMER)[0]
    CHANGES[reason](model)
    assert reason in runner_for([model]).description
    assert_equals_stock([model])


def test_int8_is_refused_on_the_general_path(toy):
    with pytest.raises(NucleusError, match=r"--int8 needs the fast path.*LSTMDecoder"):
        decode(tiny.build(toy.data, tiny.OTHER_ARCHITECTURES["lstm"])[0], SOURCES, int8=True)


@pytest.mark.parametrize("path", [choice._runner, general])
def test_a_step_where_one_sentence_gains_a_row_as_another_loses_one(toy, path, monkeypatch):
    model = tiny.build(toy.data, f"--arch bart_base {tiny.SIZES}")[0]
    model.set_beam_size(5)  # as an earlier stock generator would have left it
    monkeypatch.setattr(choice, "_runner", path)

    class TakingTurns(BeamSearch):
        def __init__(self, first):
            super().__init__(model.decoder.dictionary)
            self.first = first

        def keep_per_sentence(self, frontier, ranked):
            return torch.from_numpy(1 + (self.first + frontier.rows.sentences + frontier.step) % 2)

    run = partial(decode, model, min_len=4, max_len_b=4)
    together = run(SOURCES[:2], TakingTurns(0))
    assert [best[0]["trace"]["widths"] for best in together] == [[1, 1, 2, 1, 2], [1, 2, 1, 2, 1]]
    assert_same(together, [run([SOURCES[i]], TakingTurns(i))[0] for i in range(2)], 1e-3)


def test_packed_weights_follow_the_model_through_training(toy):
    model = tiny.build(toy.data, tiny.TRANSFORMER)[0]
    packed = choice.runner_for([model]).transformer
    assert choice.runner_for([model]).transformer is packed
    with torch.no_grad():
        model.decoder.layers[0].fc1.weight.data.mul_(-1)  # as fairseq's optimizers do
    assert_equals_stock([model])
