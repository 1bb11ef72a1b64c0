import pytest
import torch
from fairseq import utils

from fairseq_nucleus import BeamSearch, DynamicBeamSearch, NucleusError, NucleusGenerator, PenaltySearch, PExactSearch
from fairseq_nucleus.backports import zip
from fairseq_nucleus.devices import has_torch
from tests.support import tiny
from tests.support.tables import assert_same, random_sources, sample_of

SEARCHES = [BeamSearch, PExactSearch, DynamicBeamSearch, PenaltySearch]


def run(model, search, device="cpu", length=8, **settings):
    words, sample = model.decoder.dictionary, sample_of(random_sources(0, size=24))
    generator = NucleusGenerator([model], words, search(words), min_len=length, max_len_b=length, **settings)
    return generator.generate([model], utils.apply_to_sample(lambda tensor: tensor.to(device), sample))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("search", SEARCHES)
def test_fp16_scores_are_float32_and_close_to_the_models(toy, search, device):
    model = tiny.build(toy.data, tiny.TRANSFORMER)[0]
    if device == "cpu" and not has_torch("2.2"):
        with pytest.raises(NucleusError, match="--fp16 on a CPU needs torch"):
            run(model.half(), search)
        return
    found = run(tiny.build(toy.data, tiny.TRANSFORMER)[0].half().to(device), search, device)
    for source, (best,) in zip(random_sources(0, size=24), found, strict=True):
        assert best["score"].dtype == best["positional_scores"].dtype == torch.float32
        tokens = best["tokens"].cpu()
        logits = model(**sample_of([source])["net_input"], prev_output_tokens=tokens.roll(1)[None])[0][0]
        expected = logits.log_softmax(1).gather(1, tokens[:, None]).sum().item()
        assert best["trace"]["model_score"] == pytest.approx(expected, abs=0.1)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("shares_lines", [False, True])
def test_cuda_graphs_are_replayed_and_change_no_result(toy, dtype, shares_lines, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    if shares_lines:
        monkeypatch.setattr("fairseq_nucleus.runner.kv_cache._SMALL_COPY_BYTES", 0)
    model = tiny.build(toy.data, tiny.TRANSFORMER)[0].to("cuda", dtype)
    expected = run(model, BeamSearch, "cuda", 30, no_cuda_graphs=True)
    assert not replays
    assert_same(run(model, BeamSearch, "cuda", 30), expected, 1e-3)
    assert len(replays) > 10 or not has_torch("2.1")


@pytest.mark.gpu
@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("architecture", [tiny.TRANSFORMER, tiny.OTHER_ARCHITECTURES["lightconv"]])
def test_a_gpu_gives_the_cpus_results(toy, search, architecture):
    model = tiny.build(toy.data, architecture)[0]
    expected = run(model, search, nbest=3)
    assert_same(run(model.cuda(), search, "cuda", nbest=3, max_rows=12), expected, 1e-3)
