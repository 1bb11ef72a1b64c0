import math

import numpy as np
import pytest
import torch
import transformers

from fairseq_nucleus.baselines import EpsilonSampling, EtaSampling, MirostatSampling, TypicalSampling
from fairseq_nucleus.rows import Rows
from fairseq_nucleus.search import Frontier, SamplingSearch
from tests.support.commands import generate
from tests.support.tables import EOS, PAD, TableModel, decode, dictionary

WORDS = dictionary(300)


def frontier_of(seed, scores=None, step=0):
    """Rows from flat to peaked, whose allowed mass is below one."""
    logits = (
        torch.randn(20, len(WORDS), generator=torch.Generator().manual_seed(seed)) * torch.linspace(0.3, 6, 20)[:, None]
    )
    lprobs = logits.log_softmax(1)
    lprobs[:, [PAD, 17, 18]] = -math.inf
    rows = Rows.one_each(np.arange(20), lprobs.device)
    return Frontier(rows, lprobs, torch.zeros(20) if scores is None else scores, torch.zeros(20, step + 1), EOS)


@pytest.mark.parametrize(
    ("ours", "theirs", "values"),
    [
        (TypicalSampling, transformers.TypicalLogitsWarper, (0.2, 0.9, 0.99)),
        (EtaSampling, transformers.EtaLogitsWarper, (0.0006, 0.02, 0.9)),
        (EpsilonSampling, transformers.EpsilonLogitsWarper, (0.0006, 0.02, 0.9)),
    ],
)
def test_the_same_tokens_as_in_transformers(ours, theirs, values):
    for seed, value in enumerate(values):
        frontier = frontier_of(seed)
        kept = ours(WORDS, value).truncate(frontier)
        assert torch.equal(kept, theirs(value)(None, frontier.lprobs.clone()))
        assert kept.isinf().sum() > frontier.lprobs.isinf().sum()


@pytest.mark.parametrize(
    ("ours", "keyword", "theirs", "value"),
    [
        (SamplingSearch, "top_p", transformers.TopPLogitsWarper, 0.8),
        (TypicalSampling, "mass", transformers.TypicalLogitsWarper, 0.8),
        (EtaSampling, "epsilon", transformers.EtaLogitsWarper, 0.02),
        (EpsilonSampling, "epsilon", transformers.EpsilonLogitsWarper, 0.02),
    ],
)
def test_top_k_comes_first_as_in_transformers(ours, keyword, theirs, value):
    frontier, search = frontier_of(0), ours(WORDS, top_k=50, **{keyword: value})
    assert frontier.log_mass.isfinite().all()  # It is now known, and must not serve after the cut.
    kept = search.truncate(search.within_top_k(frontier))
    top_k = transformers.TopKLogitsWarper(50)
    assert torch.equal(kept, theirs(value)(None, top_k(None, frontier.lprobs.clone())))
    assert not torch.equal(kept, top_k(None, theirs(value)(None, frontier.lprobs.clone())))


def test_the_draws_obey_both_truncations():
    model = TableModel.constant([0, 0, 1e-9, 0, 0.3, 0.2, 0.1, *[0.01] * 40])
    search = SamplingSearch(dictionary(43), top_k=3, top_p=0.7, seed=0)
    ((sample,),) = decode(model, [[4, EOS]], search, beam_size=1, max_len_b=60)
    assert set(sample["tokens"][:-1].tolist()) == {4, 5}  # They hold 5/6 of the best three, and 1/2 of all.


def test_mirostat_against_a_plain_reference():
    tau, surprises = 3.0, torch.rand(20, 4, generator=torch.Generator().manual_seed(0)) * 6
    frontier = frontier_of(0, -surprises.sum(1) * math.log(2), step=4)
    kept = MirostatSampling(WORDS, tau).truncate(frontier).isfinite()
    for row, lprobs in enumerate(frontier.lprobs.tolist()):
        most = 2 * tau
        for surprise in surprises[row].tolist():
            most -= surprise - tau
        order = sorted(range(len(lprobs)), key=lambda token: -lprobs[token])
        pairs = [(math.log((i + 2) / (i + 1)), lprobs[order[i]] - lprobs[order[i + 1]]) for i in range(99)]
        s = sum(t * b for t, b in pairs) / sum(t * t for t, _ in pairs)
        k = max(1, round(((s - 1) * 2**most / (1 - len(lprobs) ** (1 - s))) ** (1 / s)))
        assert kept[row].nonzero()[:, 0].tolist() == sorted(order[: min(k, len(lprobs) - 3)])
    assert len(set(kept.sum(1).tolist())) > 5


@pytest.mark.parametrize("tau", [3, 5])
@pytest.mark.slow
def test_mirostat_reaches_its_surprise(tau):
    zipf = [0, 0, 1e-9, 0, *(1 / rank**1.2 for rank in range(1, 297))]
    search = MirostatSampling(WORDS, tau, seed=0)
    ((sample,),) = decode(TableModel.constant(zipf), [[4, EOS]], search, beam_size=1, max_len_b=100)
    assert float(-sample["positional_scores"][:-1].mean()) / math.log(2) == pytest.approx(tau, abs=0.2)


@pytest.mark.parametrize(
    ("flags", "signature"),
    [
        ("--search beam --sampling --sampling-typical 0.9", "|typical:0.9|"),
        ("--search beam --sampling --sampling-eta 0.01", "|eta:0.01|"),
        ("--search beam --sampling --sampling-epsilon 0.02", "search:sampling|epsilon:0.02|"),
        ("--search beam --sampling --sampling-typical 0.9 --sampling-topk 4", "|top-k:4|typical:0.9|"),
        ("--search beam --sampling --sampling-topp 0.9 --sampling-topk 4", "|top-k:4|top-p:0.9|"),
        ("--search penalty --sampling --sampling-mirostat 3", "|mirostat:3.0|"),
        ("--search contrastive --contrastive-alpha 0.2", "search:contrastive|contrastive-alpha:0.2|"),
    ],
)
def test_the_flags_reach_the_search(trained, flags, signature):
    result = generate(*trained, flags, "--beam 1 --max-len-b 9")
    assert len(result.texts()) == 13
    assert signature in result.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--sampling --sampling-eta 0.1", "--sampling-eta 0.1 needs --search"),
        ("--search beam --sampling-typical 0.9", "--sampling-typical 0.9 needs --sampling"),
        ("--search beam --beam 1 --sampling --sampling-eta 0.1 --sampling-topp 1", "at most one truncation flag"),
        ("--search beam --beam 1 --sampling --sampling-mirostat 0", "--sampling-mirostat must be above 0"),
        ("--search beam --contrastive-alpha 0.5", "needs --search contrastive"),
        ("--search beam --nbest 2 --no-fill-nbest", "--no-fill-nbest needs --search dynamic-beam, with --nbest"),
        ("--search contrastive --nbest 2", "gives one hypothesis"),
        ("--search contrastive --beam 1 --sampling", "--sampling needs --search beam or penalty"),
        ("--search contrastive --retain-dropout", "one model, on the fast path"),
    ],
)
def test_what_would_have_no_effect_is_refused(trained, flags, message):
    assert message in generate(*trained, flags).refusal()
