import pytest

from fairseq_nucleus import DynamicBeamSearch, PExactSearch
from fairseq_nucleus.backports import zip
from fairseq_nucleus.engine import params
from tests.support.reference import Reference
from tests.support.tables import TableModel, assert_same, decode, random_sources

UNNORMALIZED = {"normalize_scores": False, "min_len": 3, "max_len_b": 5}


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("nbest", [1, 6])
@pytest.mark.parametrize("unk_penalty", [0.0, -3.0])
def test_uncapped_p_exact_equals_brute_force(seed, nbest, unk_penalty):
    model, sources = TableModel.random(seed, size=8, spread=1), random_sources(seed, 3)
    settings = {**UNNORMALIZED, "nbest": nbest, "unk_penalty": unk_penalty}
    found = decode(model, sources, PExactSearch(model.words, 0.7), beam_size=5000, **settings)
    assert_same(found, [Reference(model, s, "p-exact", 0.7, **settings).enumerate_all() for s in sources])
    assert {best[0]["trace"]["exact"] for best in found} == {None if unk_penalty < 0 else True}


@pytest.mark.parametrize("cap", [1, 2, 4, 8])
def test_exact_is_never_claimed_for_a_non_optimum_and_scouting_never_hurts(cap, monkeypatch):
    monkeypatch.setattr(params, "SCOUTING_CAPS", (1, 2))
    seen = set()
    for seed in range(25):
        model, sources = TableModel.random(seed, size=8, spread=1), random_sources(seed)
        found = decode(model, sources, PExactSearch(model.words, 0.7), beam_size=cap, **UNNORMALIZED)
        for source, (best,) in zip(sources, found, strict=True):
            reference = Reference(model, source, "p-exact", 0.7, beam_size=cap, **UNNORMALIZED)
            is_optimum = best["tokens"].tolist() == reference.enumerate_all()[0]["tokens"].tolist()
            seen.add((best["trace"]["exact"], is_optimum))
            assert best["score"] >= reference.run()[0][0]["score"] - 1e-5
    assert (True, False) not in seen
    assert (False, False) in seen


def test_scouting_saves_rows_and_the_trace_counts_every_pass(monkeypatch):
    model, sources = TableModel.random(0, size=30, spread=3, eos_bias=1), random_sources(0, 20)

    def run():
        model.decoder.rows_seen.clear()
        search = PExactSearch(model.words, 0.9)
        found = decode(model, sources, search, beam_size=320, normalize_scores=False, min_len=8, max_len_b=12)
        assert sum(best[0]["trace"]["rows"] for best in found) == sum(model.decoder.rows_seen)
        return found, sum(model.decoder.rows_seen)

    scouted, rows = run()
    monkeypatch.setattr(params, "SCOUTING_CAPS", ())
    plain, plain_rows = run()
    assert_same(scouted, plain)
    assert [best[0]["trace"]["max_rank"] for best in scouted] == [best[0]["trace"]["max_rank"] for best in plain]
    assert rows < plain_rows


@pytest.mark.parametrize(("search", "normalize"), [(PExactSearch, True), (DynamicBeamSearch, False)])
def test_exact_is_null_where_it_does_not_apply(search, normalize):
    model = TableModel.random(0)
    found = decode(model, random_sources(0), search(model.words), normalize_scores=normalize, max_len_b=6)
    assert {best[0]["trace"]["exact"] for best in found} == {None}
