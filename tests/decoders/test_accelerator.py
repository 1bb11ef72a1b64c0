import pytest
import torch
from fairseq import utils
from torch.overrides import TorchFunctionMode

from fairseq_nucleus import BeamSearch, DynamicBeamSearch, NucleusGenerator, PenaltySearch, PExactSearch
from tests.support import tiny
from tests.support.tables import assert_same, random_sources, sample_of

SEARCHES = [BeamSearch, PExactSearch, DynamicBeamSearch, PenaltySearch]
# The calls that wait for a GPU.
WAITS = {
    "cpu",
    "item",
    "tolist",
    "nonzero",
    "masked_select",
    "unique",
    "repeat_interleave",
    "__bool__",
    "__int__",
}


class CountWaits(TorchFunctionMode):
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        indices = (args[1] if isinstance(args[1], tuple) else args[1:2]) if name.endswith("item__") else ()
        by_mask = any(torch.is_tensor(index) and index.dtype == torch.bool for index in indices)
        self.count += name in WAITS or by_mask
        return function(*args, **(kwargs or {}))


def run(model, search, device="cpu", length=8, **settings):
    words, sample = model.decoder.dictionary, sample_of(random_sources(0, size=24))
    generator = NucleusGenerator([model], words, search(words), min_len=length, max_len_b=length, **settings)
    return generator.generate([model], utils.apply_to_sample(lambda tensor: tensor.to(device), sample))


@pytest.mark.usefixtures("as_accelerator")
@pytest.mark.parametrize("search", SEARCHES)
def test_a_step_waits_for_the_device_once(toy, search):
    model = tiny.build(toy.data, f"{tiny.TRANSFORMER} --decoder-learned-pos")[0]
    run(model, search)
    waits = []
    for length in (10, 60):
        with CountWaits() as counter:
            run(model, search, length=length, no_repeat_ngram_size=4)
        waits.append(counter.count)
    assert 50 <= waits[1] - waits[0] <= 50 + 50 // 16 + 1  # the cache is tidied once in 16 steps at most


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("search", SEARCHES)
def test_fp16_scores_are_float32_and_close_to_the_models(toy, search, device):
    model = tiny.build(toy.data, tiny.TRANSFORMER)[0]
    found = run(tiny.build(toy.data, tiny.TRANSFORMER)[0].half().to(device), search, device)
    for source, (best,) in zip(random_sources(0, size=24), found, strict=True):
        assert best["score"].dtype == best["positional_scores"].dtype == torch.float32
        tokens = best["tokens"].cpu()
        logits = model(**sample_of([source])["net_input"], prev_output_tokens=tokens.roll(1)[None])[0][0]
        expected = logits.log_softmax(1).gather(1, tokens[:, None]).sum().item()
        assert best["trace"]["model_score"] == pytest.approx(expected, abs=0.1)


@pytest.mark.gpu
@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("architecture", [tiny.TRANSFORMER, tiny.OTHER_ARCHITECTURES["lightconv"]])
def test_a_gpu_gives_the_cpus_results(toy, search, architecture):
    model = tiny.build(toy.data, architecture)[0]
    expected = run(model, search, nbest=3)
    assert_same(run(model.cuda(), search, "cuda", nbest=3, max_rows=12), expected, 1e-3)
