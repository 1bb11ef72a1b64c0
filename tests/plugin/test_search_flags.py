"""fairseq's own search flags under --search, against stock fairseq."""

import random

import fairseq
import pytest
import torch
from fairseq import search
from fairseq.models.transformer import TransformerModel
from fairseq.sequence_generator import SequenceGenerator
from fairseq.token_generation_constraints import pack_constraints

from fairseq_nucleus import BeamSearch, DynamicBeamSearch, NucleusGenerator, decode
from fairseq_nucleus.backports import zip
from tests.support import tables
from tests.support.commands import generate, interactive
from tests.support.tables import EOS, TableModel, assert_same, random_sources, sample_of, tokens_of


def by_stock(model, sources, strategy, **settings):
    """One sentence at a time, since the length limit would otherwise depend on the batch."""
    stock = SequenceGenerator([model], model.words, search_strategy=strategy, **settings)
    samples = [sample_of([source], ids=[id]) for id, source in enumerate(sources)]
    for sample in samples:
        del sample["net_input"]["src_lengths"]  # With them, fairseq 0.12.3 takes a source's EOS for a word.
    return [stock.generate([model], sample)[0] for sample in samples]


@pytest.mark.usefixtures("either_device")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("beam", "groups", "strength"), [(4, 2, 0.5), (6, 3, 2.0), (5, 5, 0.7)])
def test_diverse_groups_equal_stocks(seed, beam, groups, strength):
    model, sources = TableModel.random(seed, size=30, eos_bias=2), random_sources(seed, 6)
    limits = {"beam_size": beam, "max_len_b": 9}
    expected = by_stock(model, sources, search.DiverseBeamSearch(model.words, groups, strength), **limits)
    found = tables.decode(
        model, sources, nbest=beam, diverse_beam_groups=groups, diverse_beam_strength=strength, **limits
    )
    assert_same(found, expected)


@pytest.mark.usefixtures("either_device")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("rate", [0.0, 0.3, 2.0])
def test_diverse_siblings_equal_stocks(seed, rate):
    model, sources = TableModel.random(seed, size=30, eos_bias=2), random_sources(seed, 6)
    expected = by_stock(model, sources, search.DiverseSiblingsSearch(model.words, rate), beam_size=4, max_len_b=9)
    assert_same(tables.decode(model, sources, beam_size=4, nbest=4, diversity_rate=rate, max_len_b=9), expected)


@pytest.mark.parametrize("seed", range(4))
def test_matching_the_sources_length_equals_stock(seed):
    model, sources = TableModel.random(seed, size=30), random_sources(seed, 6)
    strategy = search.LengthConstrainedBeamSearch(model.words, 1, 0, 1, 0)
    expected = by_stock(model, sources, strategy, beam_size=4, match_source_len=True)
    assert_same(tables.decode(model, sources, beam_size=4, nbest=4, match_source_len=True), expected)
    found = tables.decode(model, sources, DynamicBeamSearch(model.words), match_source_len=True)
    assert [len(best) for (best,) in tokens_of(found)] == list(map(len, sources))


@pytest.mark.parametrize("seed", range(4))
def test_a_function_of_allowed_tokens_equals_stocks(seed):
    model, sources, draw = TableModel.random(seed, size=12), random_sources(seed, 6), random.Random(seed)
    names = [[(EOS, *draw.choices(range(4, 8), k=draw.randint(1, 5)), EOS) for _ in range(30)] for _ in sources]

    def allowed(id, tokens):
        tokens = tuple(tokens.tolist())
        return [name[len(tokens)] for name in names[id] if name[: len(tokens)] == tokens != name]

    expected = by_stock(
        model, sources, search.PrefixConstrainedBeamSearch(model.words, allowed), beam_size=3, max_len_b=9
    )
    found = tables.decode(model, sources, beam_size=3, nbest=3, max_len_b=9, prefix_allowed_tokens_fn=allowed)
    assert_same(found, expected)


@pytest.mark.parametrize("flags", ["--diverse-beam-groups 3", "--diversity-rate 0.4", "--match-source-len"])
def test_the_flags_in_fairseq_generate(trained, flags):
    if flags == "--match-source-len" and fairseq.__version__ != "0.12.2":
        pytest.skip("this fairseq's outputs have one token more than their sources")
    stock, ours = (generate(*trained, "--beam 6", flags, more).texts() for more in ("", "--search beam"))
    assert ours == stock


def test_dynamic_beam_gives_several_distinct_hypotheses_with_groups(hesitant):
    lines, settings = ["one two three", "four five six seven"], {"search": "dynamic-beam", "search_p": 0.2, "nbest": 4}
    alone, grouped = (
        decode(hesitant, lines, **settings, beam=4, output_format="jsonl", **more)
        for more in (
            {"no_fill_nbest": True},
            {"diverse_beam_groups": 4, "no_fill_nbest": True, "diverse_beam_strength": 8.0},
        )
    )
    for one, several in zip(alone, grouped, strict=True):
        texts = [entry["text"] for entry in several["nbest"]]
        assert (len(one["nbest"]), len(set(texts)), len(texts), texts[0]) == (1, 4, 4, one["text"])


def test_what_fills_dynamic_beams_list_meets_the_terms_and_bans(hesitant, tmp_path):
    (tmp_path / "terms.csv").write_text("one,dix\n")
    (tmp_path / "bans.txt").write_text("deux\n")
    settings = {"search": "dynamic-beam", "search_p": 0.2, "nbest": 4, "max_len_b": 12, "output_format": "jsonl"}
    settings.update(glossary=tmp_path / "terms.csv", ban=tmp_path / "bans.txt")
    (own,), (filled,) = (decode(hesitant, ["one two"], **settings, no_fill_nbest=off) for off in (True, False))
    assert len(own["nbest"]) < len(filled["nbest"]) == 4
    assert filled["nbest"][: len(own["nbest"])] == own["nbest"]
    assert all("dix" in words and "deux" not in words for words in (one["text"].split() for one in filled["nbest"]))


def places(tokens, constraints):
    """Where each occurs first, after the one before it. It is -1 if it does not."""
    text, start, found = "".join(map(chr, tokens)), 0, []
    for constraint in constraints:
        found.append(text.find("".join(map(chr, constraint)), start))
        start = found[-1] + len(constraint)
    return found


@pytest.mark.parametrize("kind", [BeamSearch, DynamicBeamSearch])
@pytest.mark.parametrize("order", ["ordered", "unordered"])
@pytest.mark.parametrize("seed", range(3))
def test_constraints_are_always_met(kind, order, seed):
    model, sources, draw = TableModel.random(seed, size=20, eos_bias=2), random_sources(seed, 8), random.Random(seed)
    wanted = [[draw.choices(range(4, 20), k=draw.randint(1, 3)) for _ in range(row % 4)] for row in range(8)]
    wanted[1] *= 2  # The same one twice must occur twice.
    packed = pack_constraints([list(map(torch.tensor, own)) for own in wanted])
    generator = NucleusGenerator([model], model.words, kind(model.words), nbest=2, max_len_b=25, constraint_order=order)
    found, free = (generator.generate(None, sample_of(sources), constraints=given) for given in (packed, None))
    for hypotheses, own in zip(tokens_of(found), wanted, strict=True):
        for tokens in hypotheses:
            groups = [own] if order == "ordered" or own is wanted[1] else [[one] for one in own]
            assert all(-1 not in places(tokens, group) for group in groups)
    assert_same(found[::4], free[::4])
    for source, (best, *_) in zip(sources, found, strict=True):
        tokens = best["tokens"].tolist()
        lprobs = [torch.tensor(model.logits(source, tokens[:at])).log_softmax(0)[t] for at, t in enumerate(tokens)]
        assert best["trace"]["model_score"] == pytest.approx(float(sum(lprobs)), abs=1e-3)


def test_constraints_in_interactive_and_the_hub(trained, tmp_path):
    (tmp_path / "in").write_text("one\tdix\tneuf\none two three four\ntwo three\tzéro\thuit\n", "utf-8")
    flags = "--search dynamic-beam --constraints --buffer-size 3 --batch-size 3 --input"
    printed = interactive(*trained, flags, tmp_path / "in")
    first, second, third = (texts[0] for texts in printed.texts().values())
    assert (first.index("dix") < first.index("neuf"), second.lower(), "huit" in third) == (
        True,
        "un deux trois quatre",
        True,
    )
    assert "lacks '<unk>'" in printed.text
    hub = TransformerModel.from_pretrained(str(trained[0]), "checkpoint_best.pt")
    packed = pack_constraints([[hub.encode(word)[:-1] for word in words] for words in (["dix", "neuf"], [])])
    options = {"search": "dynamic-beam", "constraints": "ordered", "inference_step_args": {"constraints": packed}}
    assert hub.translate(["one", "one two three four"], **options) == [first, second]
    only = hub.encode("dix").tolist()
    assert hub.translate(
        ["one"], search="beam", prefix_allowed_tokens_fn=lambda _, tokens: [only[len(tokens) > 1]]
    ) == ["dix"]


def test_under_dynamic_beam_the_diversity_rate_changes_which_candidates_stay_and_not_how_many():
    model, sources = TableModel.random(0, size=30, spread=1.0), random_sources(0, 6)
    plain, diverse = (
        tables.decode(
            model, sources, DynamicBeamSearch(model.words, 0.2), min_len=2, max_len_b=2, beam_size=30, nbest=30, **more
        )
        for more in ({}, {"diversity_rate": 3.0})
    )
    assert [one[0]["trace"]["widths"] for one in diverse] == [one[0]["trace"]["widths"] for one in plain]
    assert list(map(sorted, tokens_of(diverse))) != list(map(sorted, tokens_of(plain)))
