"""Searches that keep a state for each prefix, and rank within groups of their own."""

import pytest
from fairseq.sequence_generator import SequenceGenerator

from fairseq_nucleus import BeamSearch, DynamicBeamSearch, NucleusError
from fairseq_nucleus.backports import zip
from tests.support import tiny
from tests.support.tables import EOS, TableModel, assert_same, decode, random_sources, sample_of, tokens_of


class Summing(BeamSearch):
    def initial_states(self):
        return [0]

    def next_state(self, state, token):
        return state + token

    def keep_per_sentence(self, frontier, ranked):
        assert [prefix.state for prefix in frontier.prefixes] == frontier.tokens[:, 1:].sum(1).tolist()


def test_a_state_follows_its_prefix(toy):
    model, sources = tiny.build(toy.data, tiny.TRANSFORMER)[0], random_sources(0, 9, size=24)
    settings = {"max_len_a": 1, "max_len_b": 3, "max_rows": 12, "nbest": 3}
    assert_same(
        decode(model, sources, Summing(model.decoder.dictionary), **settings), decode(model, sources, **settings)
    )


class ByProgress(DynamicBeamSearch):
    """The prefixes that have a 6 are a group, as those that have met a constraint would be."""

    def next_state(self, state, token):
        return state or token == 6

    def group_of(self, prefix):
        return int(bool(prefix.state))


@pytest.mark.usefixtures("either_device")
def test_a_group_has_a_nucleus_and_a_share_of_the_cap_of_its_own():
    model = TableModel.constant([0, 0, 0.001, 0, 0.6, 0.299, 0.1])
    settings = {"beam_size": 3, "nbest": 3, "min_len": 4, "max_len_b": 4}
    (plain,) = tokens_of(decode(model, [[4, EOS]], DynamicBeamSearch(model.words, 0.95), **settings))
    (grouped,) = tokens_of(decode(model, [[4, EOS]], ByProgress(model.words, 0.95), **settings))
    assert not any(6 in tokens for tokens in plain)
    assert grouped[0] == plain[0]
    assert [6, 4, 4, 4, EOS] in grouped


class OneForEachFirstToken(BeamSearch):
    """Each group is a greedy search that begins with its own token, as diverse beams begin apart."""

    shares_rows = True

    def initial_states(self):
        return [5, 4, 6]

    def group_of(self, prefix):
        return prefix.state

    def choose(self, frontier, cap):
        for row, prefix in enumerate(frontier.prefixes):
            if prefix.length == 0:
                frontier.lprobs[row, : prefix.state] = frontier.lprobs[row, prefix.state + 1 :] = -float("inf")
        return super().choose(frontier, cap)

    def keep_per_sentence(self, frontier, ranked):
        return ranked.new_ones(len(ranked))


@pytest.mark.parametrize("path", ["fast", "general"])
def test_groups_may_start_apart_from_one_decoder_row(toy, path):
    model = tiny.build(toy.data, tiny.TRANSFORMER)[0] if path == "fast" else TableModel.random(0)
    sources, lengths = random_sources(1), {"min_len": 4, "max_len_b": 4}
    found = decode(model, sources, OneForEachFirstToken(model.decoder.dictionary), beam_size=3, nbest=3, **lengths)
    for source, hypotheses in zip(sources, found, strict=True):
        greedy = decode(
            model, [source] * 3, prefixes=sample_of([[4], [5], [6]])["net_input"]["src_tokens"], beam_size=1, **lengths
        )
        assert_same([hypotheses], [sorted((best for (best,) in greedy), key=lambda best: -best["score"])])
        assert hypotheses[0]["trace"]["widths"] == [1, 3, 3, 3, 3]


def test_fairseqs_generator_refuses_them():
    model = TableModel.random(0)
    with pytest.raises(NucleusError, match="Summing runs in NucleusGenerator only"):
        SequenceGenerator([model], model.words, search_strategy=Summing(model.words)).generate(None, sample_of([[EOS]]))
