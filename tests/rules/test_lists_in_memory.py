"""Glossaries and bans that are given in Python, without a file."""

import pickle
from unittest import mock

import pytest

from fairseq_nucleus import NucleusError, TextDecoder, decode
from fairseq_nucleus.corpus.store import ChunkStore

LINES = ["one two three", "four five"]


@pytest.fixture(scope="module")
def decoder(hesitant):
    return TextDecoder(hesitant, glossary={"two": "dix"}, ban=["cinq"], quiet=True)


def test_each_call_may_bring_its_own_lists(decoder, tmp_path):
    (tmp_path / "terms").write_text("five,neuf,huit\n")
    (tmp_path / "bans").write_text("un\nsix sept\n")
    expected = decoder(LINES, glossary=tmp_path / "terms", ban=tmp_path / "bans")
    assert "un" not in expected[0].lower().split()
    assert {"neuf", "huit"} & set(expected[1].lower().split())
    for glossary, ban in (
        ({"five": ["neuf", "huit"]}, ["un", "six sept"]),
        ([("five", "neuf"), ["five", "huit"]], {"un", "six sept"}),
    ):
        assert decoder(LINES, glossary=glossary, ban=ban) == expected
    assert decoder(LINES, glossary={}, ban=[]) == ["un deux trois", "quatre cinq"]


def test_a_list_is_read_anew_at_each_call_and_travels_with_its_decoder(decoder):
    glossary = {"two": ["neuf"]}
    assert "neuf" in decoder.submit("two", glossary=glossary).result().lower()
    glossary["two"][0] = "huit"
    assert "huit" in decoder.submit("two", glossary=glossary).result().lower()
    first, second = pickle.loads(pickle.dumps(decoder))(LINES)
    assert ("dix" in first.lower(), "cinq" in second.lower()) == (True, False)


def test_a_run_resumes_only_under_the_same_list(hesitant, tmp_path):
    add = ChunkStore.add

    def add_then_stop(*args):
        add(*args)
        raise KeyboardInterrupt

    with mock.patch.object(ChunkStore, "add", add_then_stop), pytest.raises(KeyboardInterrupt):
        decode(hesitant, LINES, tmp_path / "out", ban=["cinq"], batch_size=1)
    with pytest.raises(NucleusError, match="another model, glossary or ban list"):
        decode(hesitant, LINES, tmp_path / "out", ban=["un"], batch_size=1)
    decode(hesitant, LINES, tmp_path / "out", ban={"cinq"}, batch_size=1)
    assert (tmp_path / "out").read_text().splitlines() == decode(hesitant, LINES, ban=["cinq"])


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({"glossary": ["two", "dix"]}, "must be a pair of a term and its forms, got 'two'"),
        ({"glossary": {"two": 10}}, "a form of 'two' must be a string, got int"),
        ({"glossary": {2: "dix"}}, "a term must be a string, got int"),
        ({"glossary": {"two": []}}, "has an empty term or form"),
        ({"ban": ["un", None]}, "each ban must be a string, got NoneType"),
        ({"ban": "un"}, "--ban must be a file, got 'un'"),
    ],
)
def test_a_bad_list_is_refused(decoder, lists, message):
    with pytest.raises(NucleusError, match=message):
        decoder(LINES, **lists)
