"""`submit` and `stream` give what a plain call gives."""

import random
import threading
from concurrent.futures import wait

import pytest

from fairseq_nucleus import NucleusError, TextDecoder
from fairseq_nucleus.engine.engine import Engine
from fairseq_nucleus.models.folders.subwords import TokenizerSpec
from fairseq_nucleus.models.folders.tokenizers import Tokenizer
from fairseq_nucleus.settings.registry import searches
from tests.release.test_promises import assert_kept
from tests.support.commands import ROOT
from tests.support.families import ENGLISH, FRENCH, train_pieces

TEXT = "one two three four five six"
SEARCHES = [
    *({"search": name} for name in searches()),
    {"search": "p-exact", "search_p": 0.99, "beam": 64, "unnormalized": True},
    {"sampling": True, "temperature": 2, "seed": 5},
    {"retry_loops": True, "beam": 1, "max_new_tokens": 40},
    {"split_sentences": True, "split_language": "en"},
    {"replace_unk": "", "unkpen": -30},
]


@pytest.fixture(scope="module")
def decoders(hesitant, t5, gpt2):
    folders = {"toy": hesitant, "t5": t5.folder, "gpt2": gpt2.folder}
    settings = {"max_new_tokens": 12, "quiet": True}
    # The random T5 writes <unk>, and a stream cannot take back the text that mending would replace.
    return {name: TextDecoder(folder, **settings, no_mending=name == "t5") for name, folder in folders.items()}


@pytest.mark.parametrize("settings", SEARCHES, ids=str)
def test_the_pieces_and_the_future_are_the_plain_calls_text(decoders, settings):
    has_source = not settings.keys() & {"split_sentences", "replace_unk"}
    for name, text in (
        ("toy", TEXT),
        ("t5", "The cat sat. It is here."),
        ("toy", " "),
        *[("gpt2", "the")] * has_source,
    ):
        (expected,) = decoders[name]([text], **settings)
        pieces = list(decoders[name].stream(text, **settings))
        assert "".join(pieces) == decoders[name].submit(text, **settings).result() == expected
        assert all(pieces)


def test_a_future_has_the_whole_record_as_jsonl(decoders):
    (expected,) = decoders["toy"]([TEXT], output_format="jsonl", nbest=2)
    assert_kept(decoders["toy"].submit(TEXT, output_format="jsonl", nbest=2).result(), expected)


@pytest.mark.parametrize("search", ["beam", "dynamic-beam"])
def test_pieces_come_before_the_end_and_closing_stops_the_work(download, steps, search):
    decoder = TextDecoder(download, search=search, beam=1 if search == "beam" else 5)
    pieces = decoder.stream(TEXT)
    assert (next(pieces), len(steps)) == ("un", 2)
    assert (next(pieces), len(steps)) == (" deux", 3)
    pieces.close()
    steps.clear()
    assert decoder(["ten"]) == ["dix"]
    assert steps[0] == [0]


def test_a_future_is_cancelled_while_it_runs_and_others_go_on(download, steps, monkeypatch):
    decoder, step, paused, resumed = TextDecoder(download, beam=1), Engine.step, threading.Event(), threading.Event()

    def pausing(engine):
        if len(steps) == 2:
            paused.set()
            assert resumed.wait(60)
        return step(engine)

    monkeypatch.setattr(Engine, "step", pausing)
    endless = decoder.submit(TEXT, min_len=150)
    assert paused.wait(60)
    other = decoder.submit("ten")
    assert endless.cancel()
    resumed.set()
    assert not wait([endless, other], timeout=60).not_done
    assert (endless.cancelled(), other.result()) == (True, "dix")
    assert len(steps) <= 5


def test_a_failure_of_the_engine_itself_reaches_the_future(download, monkeypatch):
    decoder = TextDecoder(download)
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "step", lambda engine: 1 / 0)
        assert isinstance(decoder.submit("one").exception(60), ZeroDivisionError)
    assert decoder.submit("two").result(60) == "deux"


def test_a_callback_may_call_the_decoder(download):
    decoder, found, done = TextDecoder(download), [], threading.Event()
    future = decoder.submit(TEXT, min_len=30, max_len_b=30)
    future.add_done_callback(lambda _: found.extend(decoder(["two"])) or done.set())
    assert done.wait(60)
    assert found == ["deux"]


def test_bad_input_is_refused_at_once(decoders, tmp_path):
    for method in (decoders["toy"].submit, decoders["toy"].stream):
        with pytest.raises(NucleusError, match="the text"):
            method(["one"])
        with pytest.raises(NucleusError, match=r"--search-trace .* needs a plain call"):
            method("one", search_trace=tmp_path / "trace")
        with pytest.raises(NucleusError, match="add --truncate"):
            method("one two", max_source_tokens=2)
    with pytest.raises(NucleusError, match="stream gives text"):
        decoders["toy"].stream("one", output_format="jsonl")


def tokenizers_with_symbols(folder):
    """Each with symbols that may join, and change, what came before them."""
    words = [
        "l&apos;",
        "&apos;s",
        "&quot;",
        "@-@",
        "ca@@",
        "@@@",
        "t",
        "homme",
        ",",
        "!",
        "(",
        "$",
        "5",
        "-",
        "中",
        "文",
    ]
    codes = ROOT / "tests/release/e942939/toy/bpecodes"
    for language in ("en", "fr", "cs"):
        yield Tokenizer(TokenizerSpec("subword_nmt", (codes,), language=language, moses=True)), words
    yield Tokenizer(TokenizerSpec("subword_nmt", (codes,))), words
    train_pieces(folder / "pieces", ENGLISH + FRENCH, byte_fallback=True, vocab_size=420)
    in_bytes = [f"<0x{byte:02X}>" for byte in "中é ".encode()]
    yield Tokenizer(TokenizerSpec("sentencepiece", (folder / "pieces",))), [*in_bytes, "▁", "▁le", "s"]
    files = tuple(ROOT / "tests/release/e942939/gpt2" / name for name in ("encoder.json", "vocab.bpe"))
    byte_level = Tokenizer(TokenizerSpec("gpt2", files))
    yield byte_level, byte_level.encode("中é the 🙂")


def test_settled_text_is_never_taken_back_in_any_script(tmp_path):
    draw = random.Random(0)
    for tokenizer, symbols in tokenizers_with_symbols(tmp_path):
        given = 0
        for _ in range(60):
            drawn = draw.choices(symbols, k=8)
            whole = tokenizer.decode(" ".join(drawn))
            for count in range(len(drawn)):
                settled = tokenizer.decode_unfinished(" ".join(drawn[:count])).rstrip()
                assert whole.startswith(settled), (drawn, count)
            given += bool(settled)
        assert given > 40
