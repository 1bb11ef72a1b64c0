"""A model is built around its checkpoint's tensors, and equals the one that fairseq builds."""

import gc
import shutil
import weakref

import pytest
import torch
from fairseq import checkpoint_utils
from fairseq.models import register_model, register_model_architecture
from fairseq.models.transformer import TransformerModel, base_architecture

from fairseq_nucleus import TextDecoder
from fairseq_nucleus.model import Model
from fairseq_nucleus.plugin import checkpoints
from fairseq_nucleus.settings.decode import DecodeSettings
from tests.support import tiny


@register_model("with_unsaved_noise")
class WithUnsavedNoise(TransformerModel):
    def __init__(self, *args):
        super().__init__(*args)
        self.noise = torch.zeros(8).normal_(generator=torch.Generator().manual_seed(1))


register_model_architecture("with_unsaved_noise", "with_unsaved_noise")(base_architecture)


def ours(path, **settings):
    return Model(path, DecodeSettings.read({"cpu": True, **settings})).load().networks[0]


def saved(toy, folder, flags, change=None):
    for dictionary in toy.data.glob("dict.??.txt"):
        shutil.copy(dictionary, folder)
    state = torch.load(tiny.checkpoint(folder / "model.pt", folder, f"{flags} -s en -t fr"), weights_only=False)
    if change:
        change(state["model"])
    torch.save({**state, "last_optimizer_state": {"moments": torch.ones(5)}}, folder / "model.pt")
    return folder / "model.pt"


def in_16_bits(weights):
    weights.update({name: weight.half() for name, weight in weights.items()})


def with_tied_weights_apart(weights):
    weights["decoder.output_projection.weight"] = weights["decoder.embed_tokens.weight"] + 1


def with_shared_and_strided_memory(weights):
    first, second = (f"decoder.layers.{layer}.fc1.weight" for layer in (0, 1))
    weights[first] = weights[second] = weights[first].T.contiguous().T
    weights["decoder.layers.0.fc2.bias"], weights["decoder.layers.1.fc2.bias"] = torch.randn(65)[1:].chunk(2)


TIED = f"{tiny.TRANSFORMER} --share-decoder-input-output-embed"


@pytest.mark.parametrize(
    ("flags", "change"),
    [
        *((TIED, change) for change in (in_16_bits, with_tied_weights_apart, with_shared_and_strided_memory)),
        *((flags, None) for flags in tiny.OTHER_ARCHITECTURES.values()),
    ],
)
def test_the_weights_are_those_that_fairseq_loads(toy, tmp_path, flags, change):
    path = saved(toy, tmp_path, flags, change)
    (stock,), cfg = checkpoint_utils.load_model_ensemble([str(path)])
    stock.prepare_for_inference_(cfg)
    model, expected = ours(path, bpe="none"), stock.state_dict()
    for name, weight in model.state_dict().items():
        assert weight.dtype == expected[name].dtype
        assert weight.is_contiguous()
        assert name.endswith("_float_tensor") or torch.equal(weight, expected[name]), name  # That one holds anything.
    addresses = [weight.data_ptr() for weight in model.parameters()]
    assert len(set(addresses)) == len(addresses)


@pytest.mark.parametrize("family", ["t5", "bart", "gpt2"])
def test_no_weight_is_drawn_at_random(family, request):
    folder = request.getfixturevalue(family).folder
    before = torch.get_rng_state()
    ours(folder)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("family", ["t5", "bart", "llama"])
def test_a_model_that_is_built_without_hydra_is_the_one_that_fairseq_builds(family, request, monkeypatch):
    folder = request.getfixturevalue(family).folder
    (stock,), cfg = checkpoint_utils.load_model_ensemble([str(folder / "model.pt")], {"data": str(folder)})
    stock.prepare_for_inference_(cfg)
    monkeypatch.delattr("fairseq.dataclass.utils.compose")
    model, tokens = ours(folder), torch.tensor([[2, 5, 6, 7]])
    inputs = (tokens,) if family == "llama" else (tokens, torch.tensor([4]), tokens)
    assert repr(model) == repr(stock)
    assert model.max_positions() == stock.max_positions()
    assert torch.equal(model(*inputs)[0], stock(*inputs)[0])


def test_a_users_architecture_keeps_what_it_draws_and_does_not_save(toy, tmp_path):
    model = ours(saved(toy, tmp_path, f"--arch with_unsaved_noise {tiny.SIZES}"), bpe="none")
    assert torch.equal(model.noise, torch.randn(8, generator=torch.Generator().manual_seed(1)))


def test_the_model_takes_the_checkpoints_memory_and_nothing_else_keeps_it(toy, tmp_path, monkeypatch):
    path = saved(toy, tmp_path, tiny.TRANSFORMER)
    name, addresses, tensors = "decoder.layers.0.fc1.weight", [], []

    def watched(file, *args, **options):
        state = torch.load(file, weights_only=False)
        addresses.append(state["model"][name].data_ptr())
        tensors.extend(map(weakref.ref, (state["model"][name], state["last_optimizer_state"]["moments"])))
        return state

    monkeypatch.setattr(checkpoints, "load_fairseq", watched)
    gc.disable()
    try:
        network = ours(path, bpe="none")
        assert [tensor() for tensor in tensors] == [None, None]
    finally:
        gc.enable()
    assert [network.get_parameter(name).data_ptr()] == addresses


def test_a_checkpoint_that_is_overwritten_in_place_does_not_reach_a_loaded_model(t5, tmp_path):
    folder = shutil.copytree(t5.folder, tmp_path / "model")
    decoder = TextDecoder(folder, output_format="jsonl", max_len_b=5)
    before, checkpoint = decoder(["the tide"]), folder / "model.pt"
    checkpoint.write_bytes(bytes(checkpoint.stat().st_size // 2))
    assert decoder(["the tide"]) == before
