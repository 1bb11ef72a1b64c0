"""CUDA graphs: they give the plain results, or are given up."""

import pytest

from fairseq_nucleus import BeamSearch, DynamicBeamSearch, NucleusGenerator, TextDecoder
from fairseq_nucleus.generator import Call
from fairseq_nucleus.runner import graphs
from fairseq_nucleus.runner.transformer import Transformer
from tests.support import tiny
from tests.support.families import ENGLISH
from tests.support.tables import assert_same, random_sources, sample_of


def run(toy, device, search=BeamSearch, **settings):
    """Sources grow from batch to batch, so that their cache moves while graphs exist."""
    model = tiny.build(toy.data, tiny.TRANSFORMER)[0].to(device)
    words, settings = model.decoder.dictionary, {"min_len": 18, "max_len_b": 20, "max_rows": 10, **settings}
    batches = [random_sources(seed, 8, size=24, longest=longest) for seed, longest in enumerate((3, 12, 30))]
    generator = NucleusGenerator([model], words, search(words), **settings)
    return [hypotheses for batch in generator.stream(Call(sample_of(one)) for one in batches) for hypotheses in batch]


@pytest.mark.parametrize("search", [BeamSearch, DynamicBeamSearch])
def test_graphs_give_the_cpus_results_while_the_caches_move(toy, gpu, search, monkeypatch):
    monkeypatch.setattr("fairseq_nucleus.runner.kv_cache._LEAST_DEVICE_BYTES", 0)
    before = gpu.counts["replays"]
    assert_same(run(toy, gpu.DEVICE, search), run(toy, "cpu", search), 1e-3)
    assert gpu.counts["replays"] - before > 30


@pytest.mark.parametrize("settings", [{}, {"search": "contrastive"}, {"fp16": True}], ids=str)
def test_every_kind_of_model_replays_and_the_flag_turns_that_off(t5, bart, gpt2, gpu, settings):
    for model in (t5, bart, gpt2):
        decoder, start = TextDecoder(model.folder, min_len=12, max_new_tokens=12, **settings), gpu.counts["replays"]
        plain = decoder(ENGLISH[:2], no_cuda_graphs=True)
        assert gpu.counts["replays"] == start
        assert decoder(ENGLISH[:2]) == plain
        assert gpu.counts["replays"] > start


@pytest.mark.fails_a_step
@pytest.mark.parametrize("fault", ["stale constant", "wait"])
def test_a_faulty_graph_is_given_up_with_a_warning_and_the_results_stay_right(toy, gpu, monkeypatch, caplog, fault):
    forward, latest, run_step = Transformer.forward, {}, graphs.Graphs.run

    def noting(self, function, plan, *rest):
        latest["position"] = int(plan.positions[0])
        return run_step(self, function, plan, *rest)

    def faulty(self, plan, **caches):
        """It is right, unless it is replayed."""
        first = latest["position"] if fault == "stale constant" else int(plan.positions[0])
        return forward(self, plan._replace(positions=(plan.positions - plan.positions[:1] + first).abs()), **caches)

    expected = run(toy, "cpu")
    monkeypatch.setattr(graphs.Graphs, "run", noting)
    monkeypatch.setattr(Transformer, "forward", faulty)
    assert_same(run(toy, gpu.DEVICE), expected, 1e-3)
    assert caplog.text.count("gave another result" if fault == "stale constant" else "could not be captured") == 1
