"""The work for terms, bans and stops grows no faster than the output and the number of terms."""

import itertools

import pytest

from fairseq_nucleus import TextDecoder
from fairseq_nucleus.engine.params import SearchParams
from fairseq_nucleus.metrics.phrases import Phrases
from fairseq_nucleus.rules.requirements import Required, Requirements
from tests.support import tiny
from tests.support.engines import params_for, request_for, run

NEARLY_DOUBLE = 2.5  # Quadratic work would be four times as much.


@pytest.fixture
def tokens_read(monkeypatch):
    """The size of each run of tokens that is turned into text."""
    sizes, text_of_tokens = [], SearchParams.text_of_tokens

    def counted(params, tokens):
        sizes.append(len(tokens))
        return text_of_tokens(params, tokens)

    monkeypatch.setattr(SearchParams, "text_of_tokens", counted)
    return sizes


@pytest.fixture(scope="module")
def decoder(hesitant):
    return TextDecoder(hesitant, beam=2, raw=True, quiet=True, output_format="jsonl")


@pytest.mark.parametrize(("name", "row"), [("glossary", "two,dix neuf"), ("ban", "un deux"), ("stop", "never")])
def test_twice_the_output_is_twice_the_reading(decoder, tokens_read, tmp_path, name, row):
    (path := tmp_path / name).write_text(row)
    control = {name: row if name == "stop" else path}

    def work(length):
        tokens_read.clear()
        (record,) = decoder(["one two three"], min_len=length, max_new_tokens=length, **control)
        assert (record["trace"]["length"], record["trace"].get("guided", True)) == (length, True)
        assert not record["trace"].get("unmet")
        return sum(tokens_read)

    assert work(80) < NEARLY_DOUBLE * work(40)


@pytest.mark.parametrize("kind", ["terms", "ordered", "unordered"])
def test_twice_the_terms_are_twice_the_rows_and_the_reading(toy, tokens_read, kind):
    model = tiny.build(toy.data, tiny.TRANSFORMER)[0]
    words = model.decoder.dictionary
    pairs = list(itertools.islice(itertools.permutations(range(words.nspecial, len(words)), 2), 0, None, 7))

    def work(count):
        params = params_for(model, beam_size=2, max_len_a=0, min_len=3 * count, max_len_b=4 * count)
        forms = {words.string(pair): pair for pair in pairs[:count]}
        required = [Required(form, [form] if kind == "terms" else [], [pair]) for form, pair in forms.items()]
        request = request_for(params, 0, requirements=Requirements(required, None, kind == "ordered"))
        tokens_read.clear()
        run([request])
        found = request.text_of(request.hypotheses[0].tokens)
        assert (request.unmet, [form for form in forms if form not in found]) == ([], [])
        return request.rows, sum(tokens_read)

    (rows, reading), (more_rows, more_reading) = work(12), work(24)
    assert more_rows < NEARLY_DOUBLE * rows
    assert more_reading < NEARLY_DOUBLE * reading


@pytest.mark.parametrize("start", range(22, 28))
def test_a_phrase_is_seen_wherever_it_falls_in_a_long_output(decoder, tmp_path, start):
    """Only the end of an output is read at each step, and here the ban begins within a long forced prefix."""
    prefix = " ".join([*["six"] * start, "sept", "huit"])
    (free,) = decoder(["one two three"], target_prefix=prefix, min_len=start + 6)
    ban = " ".join(free["text"].split()[start - 3 : start + 4])
    (path := tmp_path / "bans").write_text(ban)
    (found,) = decoder(["one two three"], target_prefix=prefix, min_len=start + 6, ban=path, stop="six sept")
    assert found["text"].startswith(prefix)
    assert Phrases([ban], any_case=True).first_in(found["text"]) is None
