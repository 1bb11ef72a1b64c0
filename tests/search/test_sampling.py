from collections import Counter

import pytest

from fairseq_nucleus import NucleusGenerator, Penalty, SamplingSearch
from fairseq_nucleus.backports import zip
from tests.support.tables import EOS, TableModel, decode, random_sources, sample_of, tokens_of

PROBABILITIES = [0, 0, 0.05, 0, 0.5, 0.3, 0.1, 0.05]


@pytest.mark.usefixtures("either_device")
@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, {4: 0.5, 5: 0.3, 6: 0.1, 7: 0.05, EOS: 0.05}),
        ({"top_k": 3}, {4: 5 / 9, 5: 3 / 9, 6: 1 / 9}),
        ({"top_p": 0.75}, {4: 5 / 8, 5: 3 / 8}),
    ],
)
def test_draws_follow_the_truncated_distribution(options, shares):
    model = TableModel.constant(PROBABILITIES)
    search = SamplingSearch(model.words, seed=1, **options)
    found = decode(model, [[4, EOS]] * 60, search, beam_size=100, nbest=100, min_len=0, max_len_b=2)
    samples = [tokens for sentence in tokens_of(found) for tokens in sentence]
    assert len(samples) == 6000
    for step in (0, 1):
        counts = Counter(tokens[step] for tokens in samples if len(tokens) > step)
        assert {token: n / sum(counts.values()) for token, n in counts.items()} == pytest.approx(shares, abs=0.02)


def test_draws_come_from_the_penalized_distribution():
    model = TableModel.constant(PROBABILITIES)
    search = SamplingSearch(model.words, seed=1, penalty=Penalty(100, space="logprobs"))
    (samples,) = tokens_of(decode(model, [[4, EOS]], search, beam_size=50, nbest=50, max_len_b=3))
    assert all(len(set(tokens)) == len(tokens) for tokens in samples)


@pytest.mark.parametrize("with_ids", [True, False])
def test_samples_depend_on_the_seed_and_not_on_the_batch(with_ids):
    model = TableModel.random(0, spread=1)
    sources = [*random_sources(0), [4, EOS], [4, EOS]]

    def draw(seed, batches, **settings):
        search = SamplingSearch(model.words, seed=seed)
        generator = NucleusGenerator([model], model.words, search, beam_size=3, nbest=3, max_len_b=9, **settings)
        found = {}
        for ids in batches:
            sample = sample_of([sources[i] for i in ids], ids=ids)
            sample = sample if with_ids else {"net_input": sample["net_input"]}
            found.update(dict(zip(ids, tokens_of(generator.generate([model], sample)), strict=True)))
        return found

    together = draw(1, [[0, 1, 2, 3, 4, 5]])
    assert together == draw(1, [[3], [4, 2, 0], [1, 5]], max_rows=4)
    assert together != draw(2, [[0, 1, 2, 3, 4, 5]])
    assert together[4] != together[5]
