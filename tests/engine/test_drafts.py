"""Drafts save forward passes, and change nothing else."""

import random
from dataclasses import replace
from functools import partial

import pytest

from fairseq_nucleus import BeamSearch, DynamicBeamSearch, PenaltySearch, PExactSearch
from fairseq_nucleus.backports import zip
from fairseq_nucleus.baselines.contrastive import ContrastiveSearch
from fairseq_nucleus.baselines.mirostat import MirostatSampling
from fairseq_nucleus.engine.params import SearchParams
from fairseq_nucleus.runner.interface import Source
from fairseq_nucleus.search import ConsensusSearch, SamplingSearch
from tests.support import tiny
from tests.support.engines import SOURCES, params_for, request_for, run

LONG = {"max_len_a": 0, "min_len": 24, "max_len_b": 24, "temperature": 0.3}
SEARCHES = {
    "greedy": (BeamSearch, {"beam_size": 1}),
    "beam": (BeamSearch, {"beam_size": 2, "nbest": 2}),
    "no repeats": (BeamSearch, {"beam_size": 1, "no_repeat_ngram_size": 2}),
    "groups": (BeamSearch, {"beam_size": 2, "nbest": 2, "diverse_beam_groups": 2, "diverse_beam_strength": 0.01}),
    "dynamic": (DynamicBeamSearch, {}),
    "p-exact": (PExactSearch, {}),
    "penalty": (PenaltySearch, {"beam_size": 1}),
    "samples": (SamplingSearch, {"beam_size": 3, "nbest": 3, "temperature": 0.1}),
    "mirostat": (partial(MirostatSampling, tau=1), {"beam_size": 1}),
    "consensus": (partial(ConsensusSearch, samples=4, utility="chrf"), {"temperature": 0.1}),
}


@pytest.fixture(scope="module")
def model(toy):
    return tiny.build(toy.data, tiny.TRANSFORMER)[0]


def assert_same(drafted, plain):
    """In all but the count of passes."""
    for ours, theirs in zip(drafted, plain, strict=True):
        model_score = pytest.approx(theirs.trace["model_score"], abs=1e-3)
        assert ours.trace == dict(theirs.trace, passes=ours.trace["passes"], model_score=model_score)
        for one, other in zip(ours.hypotheses, theirs.hypotheses, strict=True):
            assert one.tokens == other.tokens
            assert one.token_scores == pytest.approx(other.token_scores, abs=1e-4)


def passes(requests):
    return sum(request.trace["passes"] for request in requests)


def decoded(requests):
    run(requests)
    return requests


def without_drafts(params):
    settings = replace(params.settings, no_drafts=True)
    return SearchParams(params.models, params.tgt_dict, params.search, settings, params.tokens)


def spoiled(tokens, draw):
    return [draw.randrange(4, 20) if draw.random() < 0.15 else token for token in tokens if draw.random() > 0.05]


@pytest.mark.usefixtures("drafting", "either_device")
@pytest.mark.parametrize("name", SEARCHES)
def test_every_search_gives_the_same_results_in_fewer_passes(model, name):
    search, settings = SEARCHES[name]
    params, draw = params_for(model, search, **{**LONG, **settings}), random.Random(0)
    plain = decoded([request_for(without_drafts(params), number) for number in range(2)])
    assert [request.trace["passes"] for request in plain] == [25, 25]
    drafts = [request.hypotheses[0].tokens for request in plain]
    alone = [decoded([request_for(params, number, draft=drafts[number])])[0] for number in range(2)]
    together = decoded([request_for(params, number, draft=spoiled(drafts[number], draw)) for number in range(2)])
    assert_same(alone + together, plain + plain)
    assert passes(alone) < 0.8 * passes(plain)


@pytest.mark.usefixtures("drafting", "as_accelerator")  # A CPU has no rows to spare for three requests.
def test_requests_of_any_kind_share_a_pool_and_each_goes_at_its_own_pace(model):
    greedy = params_for(model, beam_size=1, **LONG)
    looking = params_for(model, ContrastiveSearch, beam_size=2, max_len_a=0, max_len_b=3)
    kinds = [greedy, without_drafts(greedy), params_for(model, beam_size=1, **{**LONG, "temperature": 2}), looking]
    plain = decoded([request_for(without_drafts(params), number) for number, params in enumerate(kinds)])
    drafts = [request.hypotheses[0].tokens for request in plain]
    drafted = decoded([request_for(params, number, draft=drafts[number]) for number, params in enumerate(kinds)])
    assert_same(drafted, plain)
    saves = [passes([ours]) < passes([theirs]) for ours, theirs in zip(drafted, plain, strict=True)]
    assert saves == [True, False, True, False]


@pytest.mark.usefixtures("drafting")
def test_an_ensemble_has_drafts(toy, model):
    one = params_for(model, beam_size=1, **LONG)
    models = [model, tiny.build(toy.data, tiny.TRANSFORMER, seed=1)[0]]
    params = SearchParams(models, one.tgt_dict, one.search, one.settings, one.tokens)
    (plain,) = decoded([request_for(without_drafts(params), 0)])
    (drafted,) = decoded([request_for(params, 0, draft=plain.hypotheses[0].tokens)])
    assert_same([drafted], [plain])
    assert passes([drafted]) < 10


@pytest.mark.usefixtures("drafting", "either_device")
def test_a_language_model_guesses_from_its_own_text_up_to_its_last_position(toy):
    model = tiny.build(toy.lm_data, f"{tiny.LANGUAGE_MODEL} --decoder-learned-pos --max-target-positions 48")[0]
    params = params_for(model, beam_size=1, max_len_a=0, min_len=99, max_len_b=99)
    plain, drafted = (
        decoded([its.request(0, "the prompt", Source([], {}), 4, prompt=[5, 6, 7, 8])])[0]
        for its in (without_drafts(params), params)
    )
    assert_same([drafted], [plain])
    assert passes([drafted]) < passes([plain]) == 44


@pytest.mark.usefixtures("drafting")
def test_forced_tokens_and_an_earlier_pass_are_drafts(model):
    params = params_for(model, beam_size=1, no_repeat_ngram_size=3, **LONG)
    assert passes(decoded([request_for(params, 0, forced=random.Random(0).choices(range(4, 20), k=24))])) < 10
    params = params_for(model, PExactSearch, beam_size=8, unnormalized=True, no_repeat_ngram_size=3, **LONG)
    plain, drafted = (decoded([request_for(its, 1)])[0] for its in (without_drafts(params), params))
    assert_same([drafted], [plain])
    assert passes([drafted]) < passes([plain]) == 50


@pytest.mark.usefixtures("drafting")
def test_a_draft_may_hold_any_numbers(model):
    params = params_for(model, beam_size=1, **LONG)
    (plain,) = decoded([request_for(without_drafts(params), 0)])
    for stray in (-1, 1, 2, 10**6, 10**7):
        draft = [*plain.hypotheses[0].tokens[:8], stray] * 10**4
        assert_same(decoded([request_for(params, 0, draft=draft)]), [plain])


@pytest.mark.usefixtures("drafting")
def test_guesses_that_fail_stop_getting_rows(model, steps):
    """A hot model writes noise, in which a repeated token says nothing of the next."""
    params = params_for(model, SamplingSearch, beam_size=1, temperature=9, max_len_a=0, min_len=200, max_len_b=200)
    decoded([request_for(params, 0)])
    assert max(map(len, steps[:50])) > 1
    assert sum(len(rows) - 1 for rows in steps[100:]) < 0.5 * len(steps[100:])


def test_a_small_model_and_a_full_pool_get_no_drafts(model, steps, request):
    params = params_for(model, beam_size=1, **LONG)
    (small,) = decoded([request_for(params, 0, forced=[5] * 24)])
    request.getfixturevalue("drafting")
    crowd = decoded([request_for(params, number, forced=[5] * 24) for number in range(len(SOURCES))])
    assert {len(rows) for rows in steps} == {1, len(SOURCES)}
    assert passes([small, *crowd]) == 25 * (1 + len(SOURCES))


@pytest.mark.usefixtures("drafting")
def test_drafts_stay_within_the_rows_that_a_user_allows(model, steps):
    decoded([request_for(params_for(model, beam_size=1, max_rows=3, **LONG), 0, forced=[5] * 24)])
    assert max(map(len, steps)) == 3


@pytest.mark.hub
def test_a_real_model_gives_the_same_record_from_an_older_translation(to_french):
    line = ["The museum is closed on Mondays, but the garden stays open until the evening."]
    older = "Le musée est fermé le lundi, mais le parc reste ouvert jusqu'au soir."
    (plain,), (drafted,) = to_french(line, no_drafts=True), to_french(line, draft=[older])
    assert drafted["trace"].pop("passes") < 0.7 * plain["trace"].pop("passes")
    assert (drafted["text"], drafted["trace"]["widths"]) == (plain["text"], plain["trace"]["widths"])
    assert drafted["score"] == pytest.approx(plain["score"], abs=1e-5)
