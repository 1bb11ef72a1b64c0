"""Sentences enter as others leave, and nothing else about them changes."""

import gc
import weakref

import pytest
import torch
from fairseq.models.transformer import TransformerModel

from fairseq_nucleus import (
    BeamSearch,
    DynamicBeamSearch,
    NucleusGenerator,
    Penalty,
    PExactSearch,
    SamplingSearch,
    decode,
)
from fairseq_nucleus.backports import zip
from fairseq_nucleus.baselines import ContrastiveSearch, MirostatSampling
from fairseq_nucleus.generator import Call
from fairseq_nucleus.runner import attention
from fairseq_nucleus.runner.fast import FastRunner
from tests.support import tiny
from tests.support.commands import generate
from tests.support.tables import EOS, PAD, assert_same, random_sources, sample_of

SOURCES = random_sources(3, count=22, size=24, longest=14)
LIMITS = {"max_len_a": 1, "max_len_b": 2, "min_len": 2}


class ByStep(BeamSearch):
    """A user's, written for a batch that shares one step."""

    def keep_per_sentence(self, frontier, ranked):
        assert frontier.tokens.shape[1] == 1 + frontier.step
        assert (frontier.tokens[:, 0] == EOS).all()
        assert (frontier.tokens != PAD).all()
        return torch.full((len(ranked),), 1 + frontier.step % 3)


CASES = {
    "beam": (BeamSearch, {"nbest": 3, "no_repeat_ngram_size": 2}),
    "dynamic, penalized": (lambda words: DynamicBeamSearch(words, 0.5, penalty=Penalty(1.3, 4, target_len=4)), {}),
    "p-exact's passes": (lambda words: PExactSearch(words, 0.5), {"beam_size": 8, "normalize_scores": False}),
    "sampling": (lambda words: SamplingSearch(words, top_p=0.9, seed=1), {"beam_size": 2, "nbest": 2}),
    "mirostat": (lambda words: MirostatSampling(words, 3.0, seed=1), {"beam_size": 1}),
    "a user's": (ByStep, {}),
    "the same in our own folder": (type("Placed", (ByStep,), {"__module__": "fairseq_nucleus.search.placed"}), {}),
    "contrastive": (ContrastiveSearch, {"beam_size": 3}),
}


@pytest.fixture(scope="module")
def model(toy):
    return tiny.build(toy.data, f"{tiny.TRANSFORMER} --decoder-attention-heads 2")[0]


def calls_of(sources, size):
    starts = range(0, len(sources), size)
    return (Call(sample_of(sources[at : at + size], ids=list(range(at, len(sources)))[:size])) for at in starts)


@pytest.mark.parametrize("case", CASES)
def test_results_are_those_of_each_sentence_alone(model, steps, case, either_device):
    (search, settings), words = CASES[case], model.decoder.dictionary
    alone = NucleusGenerator([model], words, search(words), **LIMITS, **settings)
    expected = [alone.generate(None, call.sample)[0] for call in calls_of(SOURCES, 1)]
    steps.clear()
    together = NucleusGenerator([model], words, search(words), max_rows=16, **LIMITS, **settings)
    batches = list(together.stream(calls_of(SOURCES, 3)))
    assert [len(results) for results in batches] == [3] * 7 + [1]
    found = [hypotheses for results in batches for hypotheses in results]
    assert_same(found, expected, 1e-3)
    for ours, theirs in zip(found, expected, strict=True):
        assert ours[0]["trace"] == {
            **theirs[0]["trace"],
            "model_score": pytest.approx(theirs[0]["trace"]["model_score"], abs=1e-3),
        }
    assert max(map(len, steps)) <= 16
    assert any(len(set(positions)) > 1 for positions in steps)


@pytest.mark.slow
def test_memory_stays_flat_at_ten_times_the_input(model, monkeypatch):
    def most_held(repeats):
        sizes, samples, advance = [], [], FastRunner.forward

        def measured(runner, *args):
            tables = runner.buffers()
            sizes.append((sum(table.numel() for table in tables), sum(sample() is not None for sample in samples)))
            return advance(runner, *args)

        def calls():
            for call in calls_of(SOURCES * repeats, 2):
                samples.append(weakref.ref(call.sample["net_input"]["src_tokens"]))
                yield call

        with monkeypatch.context() as patch:
            patch.setattr(FastRunner, "forward", measured)
            for _ in NucleusGenerator([model], model.decoder.dictionary, max_rows=20, **LIMITS).stream(calls()):
                gc.collect(0)
        return [max(column) for column in zip(*sizes, strict=True)]

    # Another mix of sentences may make each cache grow once more, by about half.
    assert all(more <= 2 * few for few, more in zip(most_held(2), most_held(20), strict=True))


def test_a_failed_allocation_in_a_mixed_pool_loses_nothing(model, monkeypatch, caplog):
    def run():
        generator = NucleusGenerator([model], model.decoder.dictionary, max_rows=40, **LIMITS)
        return [hypotheses for results in generator.stream(calls_of(SOURCES, 3)) for hypotheses in results]

    expected, start, failures = run(), FastRunner.start, iter([False, True, True])
    monkeypatch.setattr(
        FastRunner, "start", lambda *args: torch.empty(2**60) if next(failures, False) else start(*args)
    )
    assert_same(run(), expected, 1e-3)
    assert caplog.text.count("out of memory") == 2


def test_small_batches_take_no_more_steps_in_any_command(toy, trained, download, steps):
    lines = (toy.text / "test.en").read_text().splitlines()
    hub = TransformerModel.from_pretrained(str(trained[0]), "checkpoint_best.pt")

    def by_hub(size):
        hub.cfg.dataset.batch_size = size
        return hub.translate(lines, search="beam")

    def by_generate(size):
        printed = generate(*trained, f"--search beam --prefix-size 1 --batch-size {size}")
        return printed.texts()

    for command in (by_hub, by_generate, lambda size: decode(download, lines, batch_size=size)):
        counts, texts = [], []
        for size in (2, 100):
            steps.clear()
            texts.append(command(size))
            counts.append(len(steps))
        assert texts[0] == texts[1]
        assert counts[0] == counts[1] > 0


def test_fairseq_generate_prints_in_stocks_order(trained):
    ours, stock = (generate(*trained, "--batch-size 2", search).text.splitlines() for search in ("--search beam", ""))
    assert [line for line in ours if line.startswith("S-")] == [line for line in stock if line.startswith("S-")] != []


def test_more_rows_than_cudas_attention_takes_go_in_parts(model, monkeypatch, as_accelerator):
    def run():
        return NucleusGenerator([model], model.decoder.dictionary, **LIMITS).generate(None, sample_of(SOURCES[:5]))

    expected = run()
    monkeypatch.setattr(attention, "_MOST_BATCHED", 7)
    assert_same(run(), expected)
