"""Seeded property tests: the generator against a plain implementation, on table models."""

import random

import pytest
import torch

from fairseq_nucleus import BeamSearch, DynamicBeamSearch, Penalty, PExactSearch
from fairseq_nucleus.backports import zip
from tests.support.reference import Reference
from tests.support.tables import EOS, PAD, STATES, TableModel, assert_same, decode, random_sources, tokens_of


def search_for(name, words, p, renormalize, penalty):
    common = {"penalty": penalty and Penalty(*penalty)}
    if name == "p-exact":
        return PExactSearch(words, p, "renormalized" if renormalize else "original", **common)
    return DynamicBeamSearch(words, p, **common) if name == "dynamic-beam" else BeamSearch(words, **common)


def compare(model, sources, name, p=0.6, renormalize=True, penalty=None, prefixes=None, **settings):
    search = search_for(name, model.words, p, renormalize, penalty)
    padded = prefixes and torch.tensor([[*prefix, PAD, PAD][:2] for prefix in prefixes])
    found = decode(model, sources, search, padded, **settings)
    for i, source in enumerate(sources):
        prefix = prefixes[i] if prefixes else ()
        reference = Reference(model, source, name, p, renormalize, penalty, prefix, **settings)
        (expected, widths), more_widths = reference.run(), []
        if name == "dynamic-beam" and len(expected) < reference.nbest:
            expected, more_widths = reference.filled(expected)
        assert_same([found[i]], [expected])
        trace = found[i][0]["trace"]
        assert trace["max_rank"] == expected[0]["max_rank"]
        assert trace["rows"] <= sum(widths + more_widths)
        if name != "p-exact" or settings.get("normalize_scores", True):
            assert trace["widths"] == widths[: len(trace["widths"])]


@pytest.mark.usefixtures("either_device")
@pytest.mark.parametrize("name", ["beam", "p-exact", "dynamic-beam"])
@pytest.mark.parametrize("seed", range(60))
def test_random_settings(name, seed):
    draw = random.Random(seed)
    pick = draw.choice
    size = pick([16, 40])
    beam = pick([1, 2, 3, 5, 12])
    penalty = pick([1, 1.3, 2]), pick([-1, 0, 2]), pick([None, 4]), pick(["centered", "logits", "logprobs"])
    compare(
        TableModel.random(seed, size, spread=pick([1, 3]), eos_bias=pick([0, 2])),
        random_sources(seed),
        name,
        p=pick([0.2, 0.6, 0.9]),
        renormalize=pick([True, False]),
        penalty=pick([None, penalty]),
        prefixes=pick([None, [(), (5,), (6, 6), (7, EOS)]]),
        beam_size=beam,
        nbest=draw.randint(1, beam),
        normalize_scores=pick([True, False]),
        len_penalty=pick([1.0, 0.5, 2.0, -0.5]),
        min_len=pick([0, 1, 3]),
        max_len_a=pick([0, 0.7]),
        max_len_b=pick([4, 7]),
        unk_penalty=pick([0.0, 0.0, 1.5, -2.0]),
        temperature=pick([1.0, 0.7]),
        no_repeat_ngram_size=pick([0, 0, 1, 2, 3]),
    )


@pytest.mark.usefixtures("either_device")
@pytest.mark.parametrize("name", ["beam", "p-exact", "dynamic-beam"])
@pytest.mark.parametrize("spread", [1, 6])
def test_large_vocabulary_whose_nuclei_outgrow_the_first_shortlist(name, spread):
    model = TableModel.random(0, size=2500, spread=spread)
    compare(model, random_sources(0, 2), name, p=0.9, beam_size=14, nbest=3, max_len_b=3)


@pytest.mark.usefixtures("either_device")
@pytest.mark.parametrize("name", ["beam", "p-exact", "dynamic-beam"])
@pytest.mark.parametrize("size", [30, 2100])
def test_ties_go_to_the_better_prefix_then_the_lower_token(name, size):
    table = torch.zeros(STATES, size)
    table[:, EOS] = -1
    compare(TableModel(table), [[4, EOS]], name, p=0.1, beam_size=4, nbest=4, max_len_b=3)


@pytest.mark.parametrize("seed", range(30))
def test_dynamic_beam_fills_its_list_and_keeps_its_best(seed):
    pick = random.Random(seed).choice
    model, sources = TableModel.random(seed, 30, spread=pick([2, 5]), eos_bias=pick([0, 3])), random_sources(seed)
    search = search_for("dynamic-beam", model.words, pick([0.1, 0.6]), True, pick([None, (1.3,)]))
    settings = {"beam_size": pick([5, 10]), "normalize_scores": pick([True, False]), "max_len_b": 6}
    settings.update(pick([{}, {}, {"diversity_rate": 1.0}, {"no_repeat_ngram_size": 1}]))
    best, own, filled = (
        decode(model, sources, search, **settings, **more)
        for more in ({}, {"nbest": 5, "no_fill_nbest": True}, {"nbest": 5})
    )
    assert_same([hypotheses[:1] for hypotheses in filled], best)
    assert_same([hypotheses[: len(first)] for hypotheses, first in zip(filled, own, strict=True)], own)
    assert [len(set(map(tuple, hypotheses))) for hypotheses in tokens_of(filled)] == [5] * len(sources)
