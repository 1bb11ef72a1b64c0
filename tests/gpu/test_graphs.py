"""CUDA graphs: they give the plain results, or are given up."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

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


@pytest.mark.usefixtures("drafting")
def test_passes_with_drafts_are_replayed_too(t5, gpt2, gpu):
    for model in (t5, gpt2):
        decoder = TextDecoder(model.folder, beam=1, min_len=60, max_new_tokens=60, output_format="jsonl", raw=True)
        (plain,) = decoder(ENGLISH[:1], no_drafts=True, no_cuda_graphs=True)
        start = gpu.counts["replays"]
        for _ in range(3):
            (drafted,) = decoder(ENGLISH[:1])
        assert (drafted["text"], drafted["score"]) == (plain["text"], pytest.approx(plain["score"], abs=1e-3))
        assert drafted["trace"]["passes"] < 0.75 * plain["trace"]["passes"]
        assert gpu.counts["replays"] - start > drafted["trace"]["passes"]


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


def failing_captures(monkeypatch, *messages):
    left, record = list(messages), graphs.Graphs._record

    def fail(self, forward, arrays):
        def failing():
            forward()
            raise RuntimeError(left.pop())

        return record(self, failing if left else forward, arrays)

    monkeypatch.setattr(graphs.Graphs, "_record", fail)
    return left


@pytest.mark.parametrize("messages", [["CUDA out of memory"] * 4, ["the capture was invalidated"] * 2], ids=str)
def test_a_capture_that_lacks_memory_or_is_disturbed_is_tried_again_with_the_cached_memory_freed(
    toy, gpu, monkeypatch, messages
):
    monkeypatch.setattr(graphs, "_USES_AFTER_NO_MEMORY", 0)
    freed, before, left = [], gpu.counts["replays"], failing_captures(monkeypatch, *messages)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: freed.append(len(left)))
    assert_same(run(toy, gpu.DEVICE), run(toy, "cpu"), 1e-3)
    assert freed[: len(messages) + 1] == list(range(len(messages), -1, -1))
    assert gpu.counts["replays"] - before > 30


def test_a_failed_warm_up_is_still_waited_for(gpu, monkeypatch):
    waits, runner = [], graphs.Graphs(gpu.DEVICE, True)
    monkeypatch.setattr(torch.cuda.Stream, "wait_stream", lambda *streams: waits.append(streams))
    with pytest.raises(ZeroDivisionError):
        runner._capture("key", lambda plan: 1 / 0, (), torch.zeros(1))
    assert [streams[0] is runner._stream for streams in waits] == [True, False]


def test_graphs_serve_the_next_call_until_the_weights_move_and_go_with_the_model(toy, gpu, monkeypatch):
    captures, record = [], graphs.Graphs._record
    monkeypatch.setattr(graphs.Graphs, "_record", lambda *args: captures.append(1) or record(*args))
    monkeypatch.setattr("fairseq_nucleus.engine.engine._IDLE_CACHE_BYTES", 1)
    model, sample = tiny.build(toy.data, tiny.TRANSFORMER)[0].to(gpu.DEVICE), sample_of(random_sources(0, size=24))

    def call(model):
        captures.clear()
        results = NucleusGenerator([model], model.decoder.dictionary, min_len=8, max_len_b=8).generate(None, sample)
        return results, len(captures)

    expected, first = call(model)
    assert first > 0
    for moves in (False, True):
        if moves:
            model.decoder.embed_tokens.weight = torch.nn.Parameter(model.decoder.embed_tokens.weight.clone())
        found, count = call(model)
        assert_same(found, expected, 1e-3)
        assert count == (first if moves else 0)
    held = weakref.ref(model)
    del model
    gc.collect()
    assert held() is None


@pytest.mark.gpu
def test_two_runners_capture_in_two_threads(toy, gpu):
    if gpu.DEVICE.type != "cuda":
        pytest.skip("the simulated device has one thread")
    models, sample = (
        [tiny.build(toy.data, tiny.TRANSFORMER)[0] for _ in range(4)],
        sample_of(random_sources(0, size=24)),
    )

    def call(model):
        return NucleusGenerator([model], model.decoder.dictionary, min_len=70, max_len_b=70).generate(None, sample)

    expected = call(models[0])
    with ThreadPoolExecutor(4) as threads:
        for found in threads.map(call, [model.cuda() for model in models]):
            assert_same(found, expected, 1e-3)
