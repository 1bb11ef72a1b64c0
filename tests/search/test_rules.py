"""Cases worked out by hand, and identities between the searches."""

import math

import pytest
import torch
from fairseq.sequence_generator import SequenceGenerator

from fairseq_nucleus import BeamSearch, DynamicBeamSearch, NucleusError, Penalty, PenaltySearch, PExactSearch
from fairseq_nucleus.search.topk import top_tokens
from tests.support.tables import EOS, TableModel, assert_same, decode, random_sources, sample_of, tokens_of

NUCLEUS_SEARCHES = [PExactSearch, DynamicBeamSearch]
#        <s> pad EOS unk  4    5    6
CONSTANT = [0, 0, 0.1, 0, 0.3, 0.3, 0.3]


def stock(model, sources, search=None, prefixes=None, **settings):
    generator = SequenceGenerator([model], model.words, search_strategy=search, **settings)
    return generator.generate([model], sample_of(sources), prefix_tokens=prefixes)


def test_a_nucleus_that_holds_exactly_p_takes_no_more():
    model = TableModel.constant(CONSTANT)
    (found,) = decode(model, [[4, EOS]], PExactSearch(model.words, 0.6), min_len=0, max_len_b=1, nbest=5)
    assert tokens_of([found]) == [[[4, EOS], [5, EOS]]]
    # The nucleus is rescaled, and the forced EOS keeps the model's own probability.
    assert found[0]["positional_scores"].exp().tolist() == pytest.approx([0.5, 0.1])
    assert found[0]["trace"]["model_score"] == pytest.approx(math.log(0.3 * 0.1))


def test_the_penalty_divides_positive_values_and_multiplies_negative_ones():
    model = TableModel(torch.tensor([-math.inf, -math.inf, -1.0, -math.inf, 4.0, 3.0]).expand(1009, -1).clone())
    search = PenaltySearch(model.words, alpha=2, target_len=3, space="logits")
    ((best,),) = decode(model, [[4, EOS]], search, beam_size=1, min_len=0, max_len_b=2)
    assert best["tokens"].tolist() == [4, 5, EOS]
    first, second = torch.tensor([[-1.0 * 6, 4, 3], [-1.0 * 4, 4 / 2, 3]]).log_softmax(1).tolist()
    assert best["positional_scores"][:2].tolist() == pytest.approx([first[1], second[2]], abs=1e-5)


@pytest.mark.parametrize("search", NUCLEUS_SEARCHES)
@pytest.mark.parametrize("seed", range(5))
def test_tiny_p_is_greedy_and_p_of_one_is_beam_search(search, seed):
    model, sources = TableModel.random(seed), random_sources(seed)
    narrow = decode(model, sources, search(model.words, 1e-9), max_len_b=9)
    assert tokens_of(narrow) == tokens_of(stock(model, sources, beam_size=1, max_len_b=9))
    whole = decode(model, sources, search(model.words, 1), beam_size=4, nbest=4, max_len_b=9)
    assert_same(whole, stock(model, sources, beam_size=4, max_len_b=9))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("normalize", [True, False])
def test_beam_equals_stock_fairseq(seed, normalize):
    model, sources = TableModel.random(seed, eos_bias=seed % 3), random_sources(seed, 6)
    settings = {"normalize_scores": normalize, "min_len": seed % 4, "max_len_b": 8, "unk_penalty": seed % 2}
    beam = [1, 3, 5, 40][seed % 4]  # fairseq cuts a beam to the vocabulary
    expected = stock(model, sources, beam_size=beam, **settings)
    assert_same(decode(model, sources, beam_size=beam, nbest=beam, **settings), expected)
    assert_same(decode(model, sources, beam_size=beam, **settings), [best[:1] for best in expected])


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    "make",
    [
        lambda words, n: PExactSearch(words, 0.7),
        lambda words, n: DynamicBeamSearch(words, 0.7),
        lambda words, n: PenaltySearch(words, 1.5, window=3, target_len=4, prompt_len=n),
        lambda words, n: PExactSearch(words, 0.5, "original", penalty=Penalty(1.2, space="logprobs")),
    ],
)
def test_each_search_gives_the_same_in_fairseqs_generator(make, seed):
    model, sources = TableModel.random(seed), random_sources(seed)
    prefixes = torch.tensor([[5, 6]] * len(sources)) if seed % 2 else None
    search = make(model.words, 2 * (seed % 2))
    expected = stock(model, sources, search, prefixes, beam_size=4, max_len_b=8)
    found = decode(model, sources, search, prefixes, beam_size=4, nbest=4, no_fill_nbest=True, max_len_b=8)
    assert_same(found, expected)


def test_a_tasks_own_eos_serves_both_generators():
    model, sources = TableModel.random(0), random_sources(0)
    expected = stock(model, sources, PenaltySearch(model.words, target_len=3, eos=7), eos=7, beam_size=3, max_len_b=6)
    found = decode(model, sources, PenaltySearch(model.words, target_len=3), eos=7, beam_size=3, nbest=3, max_len_b=6)
    assert_same(found, expected)
    assert {best[0][-1] for best in tokens_of(found)} == {7}


@pytest.mark.parametrize(("space", "is_invariant"), [("centered", True), ("logprobs", True), ("logits", False)])
def test_a_constant_added_to_all_logits(space, is_invariant):
    model, sources = TableModel.random(0, size=8, eos_bias=-3), random_sources(0)
    search = PenaltySearch(model.words, target_len=6, space=space)
    shifted = TableModel(model.decoder.table - 100)
    before, after = (tokens_of(decode(m, sources, search, max_len_b=10)) for m in (model, shifted))
    assert (before == after) == is_invariant


def test_logits_are_refused_in_fairseqs_generator():
    model = TableModel.random(0)
    with pytest.raises(NucleusError, match="--penalty-space logits needs the model's logits"):
        stock(model, random_sources(0), PenaltySearch(model.words, space="logits"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda words: PExactSearch(words, 0), r"--search-p must be in \(0, 1\], got 0"),
        (lambda words: DynamicBeamSearch(words, math.nan), "--search-p .* got nan"),
        (lambda words: PExactSearch(words, scores="raw"), "--search-scores .* got 'raw'"),
        (lambda words: PenaltySearch(words, alpha=0.9), "--repetition-penalty must be at least 1, got 0.9"),
        (lambda words: BeamSearch(words, penalty=Penalty(window=1.5)), "--penalty-window .* got 1.5"),
    ],
)
def test_python_arguments_have_the_flags_checks(make, message):
    with pytest.raises(ValueError, match=message):
        make(TableModel.random(0).words)


@pytest.mark.parametrize("size", [4096, 4133])
def test_top_tokens_equals_a_sort(size):
    values = torch.randn(9, size, generator=torch.Generator().manual_seed(size))
    values[0, -1], values[1, 100:106] = 9, torch.arange(6.0) + 9  # in the ragged end, and all in one block
    expected = values.sort(descending=True)
    assert torch.equal(top_tokens(values, 8).tokens, expected.indices[:, :8])
