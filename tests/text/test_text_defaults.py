"""What `decode` and `TextDecoder` do without a flag, how each default is turned off, and when it steps aside."""

import gzip
import json
import shutil
import sys

import pytest

from fairseq_nucleus import NucleusError, TextDecoder, decode
from fairseq_nucleus.files.lines import Line
from fairseq_nucleus.models.folders.tokenizers import Tokenizer
from fairseq_nucleus.text import second_tries, text_defaults
from fairseq_nucleus.text.pipeline import Pipeline
from fairseq_nucleus.text.second_tries import is_stuck
from fairseq_nucleus.text.tasks import languages_for
from tests.release.record import stopping_after_one_batch
from tests.release.test_promises import assert_kept
from tests.support.commands import nucleus

JSONL = {"output_format": "jsonl", "quiet": True}
TWO_SENTENCES = "one two\n\nthree"
TO_FRENCH = "translate English to French: "
SENTENCES = [
    *("The pool opens at ten.", "We rent towels and caps.", "Food is not allowed.", "The lockers are behind the desk."),
    *("Please bring a coin.", "Thank you for your patience.", "Enjoy your swim!", "The door is open."),
]


def described_as(folder, destination, **manifest):
    copy = shutil.copytree(folder, destination / "described")
    (copy / "nucleus.json").write_text(json.dumps({**json.loads((copy / "nucleus.json").read_text()), **manifest}))
    return copy


def signature(decoder, **settings):
    return decoder._pipeline_for(settings).params.signature


@pytest.fixture(scope="module")
def toy_decoder(download):
    return TextDecoder(download, **JSONL)


@pytest.fixture(scope="module")
def with_tasks(t5, tmp_path_factory):
    tasks = {"summarize: ": {"beam": 4, "min_len": 6, "max_len_b": 6}}
    stored = {"prefixes": ["summarize: ", TO_FRENCH], "tasks": tasks, "decoding": {"max_len_b": 3}}
    return described_as(t5.folder, tmp_path_factory.mktemp("tasks"), **stored)


@pytest.mark.hub
def test_a_real_translation_needs_no_flag(caplog):
    decoder = TextDecoder("google-t5/t5-small", source_prefix=TO_FRENCH, search="dynamic-beam", quiet=True)
    alone = decoder(SENTENCES, raw=True)
    paragraph, *kept = decoder([" ".join(SENTENCES), "Hello {name}", "deleted by %(user)s"])
    assert (paragraph, kept) == (" ".join(alone), ["Bonjour {name}", "supprimé par %(user)s"])
    assert decoder([TO_FRENCH + " ".join(SENTENCES[:2])], source_prefix=None) == [" ".join(alone[:2])]
    assert not [line for line in caplog.records if line.levelname == "WARNING" and line.name == "fairseq_nucleus"]
    assert "{name}" not in decoder(["Hello {name}"], keep_placeholders=False)[0]
    items = ["2. Remove the filter.", "2. Where is it?", "(2) Where is it?", "- Where is it?", "• Remove the filter."]
    dropped, *sound = decoder(items, raw=True)
    assert (dropped, decoder(items)) == ("Supprimer le filtre.", [f"2. {dropped}", *sound])
    assert "".join(decoder.stream(items[0])) == f"2. {dropped}"


def test_a_line_that_needs_nothing_keeps_its_record_beside_one_that_is_split(toy_decoder, tmp_path):
    lines = [TWO_SENTENCES, "", "four five", "ten"]
    split, *others = toy_decoder(lines, search_trace=tmp_path / "trace")
    raw = toy_decoder(lines, raw=True)
    assert_kept(others, raw[1:])
    assert_kept(raw[1:], others)
    assert (split["text"], raw[0]["text"]) == ("un deux\n\ntrois", "un deux trois")
    first, second = (sentence["trace"] for sentence in split["sentences"])
    assert split["trace"].keys() == raw[0]["trace"].keys()
    assert (split["trace"]["length"], split["trace"]["widths"]) == (3, first["widths"] + second["widths"])
    traces = [json.loads(line) for line in (tmp_path / "trace").read_text().splitlines()]
    assert traces == [split["trace"], others[1]["trace"], others[2]["trace"]]
    assert [trace["id"] for trace in traces] == [0, 2, 3]


def test_a_lone_sentence_is_read_with_its_marker_and_gets_it_back(toy_decoder):
    lines = ["- four five", "> 5 four"]
    (item, signed), raw = toy_decoder(lines), toy_decoder(lines, raw=True)
    assert (item["text"], signed["text"]) == (f"- {raw[0]['text']}", raw[1]["text"])
    assert item["score"] == pytest.approx(raw[0]["score"], abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "left"),
    [
        ({}, "splits protects retries"),
        ({"raw": True}, ""),
        ({"split_sentences": False}, "protects retries"),
        ({"no_keep_placeholders": True}, "splits retries"),
        ({"retry_loops": False}, "splits protects"),
        ({"nbest": 2}, ""),
        ({"print_alignment": "hard"}, ""),
        ({"sampling": True}, "splits"),
        ({"search": "consensus"}, "splits"),
        ({"search": "contrastive"}, "splits retries"),
        ({"diverse_beam_groups": 5}, "splits retries"),
        ({"replace_unk": ""}, "splits retries"),
        ({"stop": "dix"}, "protects retries"),
        ({"special_tokens": True}, "retries"),
    ],
    ids=str,
)
def test_a_default_is_turned_off_or_steps_aside_and_the_call_works(toy_decoder, settings, left):
    pipeline, line = toy_decoder._pipeline_for(settings), "one {x}\n\ntwo"
    chosen, sources = pipeline.settings.by_default, pipeline.encoder().sources_of(Line(line))
    assert [name for name in ("splits", "protects", "retries") if getattr(chosen, name)] == left.split()
    (record,) = toy_decoder([line], max_new_tokens=6, **settings)
    assert ("sentences" in record, "{x}" in sources[0].input.kept) == ("splits" in left, "protects" in left)


def test_a_call_and_its_decoder_overrule_each_other(download):
    def splits(decoder, **settings):
        return "\n" in decoder([TWO_SENTENCES], **settings)[0]

    asking, raw = TextDecoder(download, split_sentences=True, split_language="en"), TextDecoder(download, raw=True)
    assert [splits(asking, **call) for call in ({}, {"raw": True}, {"split_sentences": False})] == [True, False, False]
    assert [splits(raw, **call) for call in ({}, {"raw": None}, {"split_sentences": True})] == [False, True, True]
    declining = TextDecoder(download, split_sentences=False)
    assert [splits(declining, **call) for call in ({}, {"split_sentences": None})] == [False, True]
    with pytest.raises(NucleusError, match="--no-retry-loops does not go with --retry-loops"):
        raw(["one"], retry_loops=True, no_retry_loops=True)


def test_a_missing_library_and_a_line_past_a_limit_make_nothing_fail(download, toy_decoder, monkeypatch):
    crowded = "one " + "%s " * 300
    assert toy_decoder([crowded], max_len_b=3)[0]["text"] == toy_decoder([crowded], max_len_b=3, raw=True)[0]["text"]
    monkeypatch.setitem(sys.modules, "langcodes", None)
    assert decode(download, [TWO_SENTENCES]) == ["un deux trois"]


def test_the_task_names_the_language_to_split(t5):
    pipeline = Pipeline.open(t5.folder, {})
    tasks = ["Translate German into English:", "Translate this text, please, to French:", "summarize: "]
    found = [languages_for(pipeline.conventions, pipeline.settings, task) for task in tasks]
    assert found == [("de", "en"), (None, "fr"), (None, None)]


def test_a_model_with_tasks_refuses_a_line_without_one(with_tasks, tmp_path, steps):
    decoder, refusal = TextDecoder(with_tasks, quiet=True), "line 3 names no task.*'summarize: ', 'translate English"
    with pytest.raises(NucleusError, match=refusal):
        decoder(["summarize: a", "", "Note: a"], on_bad_line="skip")
    with pytest.raises(NucleusError, match="line 1 names no task"):
        decoder.submit("a")
    (tmp_path / "in").write_text("a\n")
    files = "--source", tmp_path / "in", "--reference", tmp_path / "in", "--out", tmp_path / "sweep"
    assert "line 1 names no task" in nucleus("sweep", with_tasks, *files, "--grid beam=1").refusal()
    assert not steps
    assert len(decoder(["cola sentence: a", "Translate French to Greek: a"]) + decoder(["a"], source_prefix="")) == 3


def test_a_task_gets_its_stored_settings_in_the_prefix_or_in_the_line(with_tasks):
    decoder = TextDecoder(with_tasks, raw=True, **JSONL)

    def limits(lines, **settings):
        return [record["trace"]["limit"] for record in decoder(lines, **settings)]

    assert limits(["summarize: a", TO_FRENCH + "a", "Summarize : a"]) == [6, 3, 6]
    assert "beam:4|nbest:1|rerank:lenpen=1|min-len:6|max-len:0x+6" in signature(decoder, source_prefix="summarize: ")
    assert limits(["summarize: a"], max_new_tokens=2) == [2]
    assert limits(["summarize: a"], nbest=5) == [3]  # The stored beam is too small for that.
    assert "beam:5|nbest:1|rerank:lenpen=1|min-len:1|max-len:0x+200" in signature(
        decoder, source_prefix="summarize: ", no_stored_settings=True
    )


def test_an_empty_output_gets_a_second_try_also_in_a_stream(toy_decoder):
    settings = {"min_len": 0, "lenpen": -60}  # The shortest output wins.
    (raw,), (mended,) = (toy_decoder(["one two"], **settings, beam=40, raw=is_raw) for is_raw in (True, False))
    assert (raw["text"], raw["warnings"][0]["kind"]) == ("", "empty")
    assert (mended["retry"]["kept"], mended["retry"]["other_text"], bool(mended["text"])) == (True, "", True)
    assert "".join(toy_decoder.stream("one two", **settings, beam=40, output_format="text")) == mended["text"]


def test_a_translation_that_only_the_default_limit_cut_gets_a_higher_one(download, monkeypatch):
    monkeypatch.setattr(second_tries, "is_cut", lambda trace: trace["limit"] == 200)
    (by_default,), (as_asked,) = (decode(download, ["one two"], max_len_b=limit, **JSONL) for limit in (None, 200))
    assert (by_default["trace"]["limit"], by_default["retry"]["kept"]) == (3 * 3 + 200, True)
    assert "retry" not in as_asked


def test_a_language_model_has_its_own_sampling_or_a_beam_of_one(gpt2, tmp_path):
    assert "search:beam|beam:1|" in signature(TextDecoder(gpt2.folder))
    stored = {"do_sample": True, "temperature": 0.6, "top_p": 0.9}
    decoder = TextDecoder(described_as(gpt2.folder, tmp_path, not_honoured=stored), max_new_tokens=8, quiet=True)
    as_stored = {"sampling": True, "temperature": 0.6, "sampling_topp": 0.9, "sampling_topk": 50}
    assert signature(decoder) == signature(decoder, **as_stored)
    assert "temperature:2" in signature(decoder, temperature=2)
    for settings, expected in (
        ({"sampling": False}, "search:beam|beam:1|"),
        ({"no_stored_settings": True}, "search:beam|beam:1|"),
        ({"beam": 2}, "search:beam|beam:2|"),
        ({"search": "beam"}, "search:beam|beam:5|"),
        ({"nbest": 2, **JSONL}, "search:beam|beam:5|nbest:2"),
    ):
        assert signature(decoder, **settings).startswith(expected)
        assert "temperature" not in signature(decoder, **settings)
    assert len({decoder.submit("the").result() for _ in range(3)} | {"".join(decoder.stream("the"))}) == 4
    assert decoder.submit("the", seed=1).result() == decoder(["the"])[0] == decoder(["the"])[0]


def test_the_penalty_suits_the_task(toy_decoder, llama):
    assert "alpha:1.05|" in signature(toy_decoder, search="penalty")
    assert "alpha:1.5|" in signature(toy_decoder, search="penalty", raw=True)
    chat = TextDecoder(llama.folder, search="penalty")
    assert "alpha:1.5|window:100|space:centered|skips-prompt:yes" in signature(chat)
    assert "skips-prompt:yes" in signature(chat, search="beam", repetition_penalty=1.2)
    assert "alpha:1.05|window:100|space:centered|skips-prompt:yes" in signature(
        chat, chat=False, prompt_template="Summarize: {source}"
    )
    assert "skips-prompt" not in signature(chat, chat=False) + signature(chat, penalty_skips_prompt=False)


def test_a_chat_model_gets_its_template_once(llama):
    decoder = TextDecoder(llama.folder, max_new_tokens=8, raw=True, quiet=True)
    assert decoder(["Hi"]) == decoder(["Hi"], chat=True) != decoder(["Hi"], no_chat=True)
    assert decoder(["Hi"], system="Be brief.") == decoder(["Hi"], system="Be brief.", chat=True) != decoder(["Hi"])
    by_hand = {"prompt_template": "<|turn|>user\n{source}<|done|>"}
    assert decoder(["Hi"], **by_hand) == decoder(["Hi"], **by_hand, chat=False)
    assert f"max-len:0x+{text_defaults.MAX_ANSWER_TOKENS}" in signature(decoder, max_new_tokens=None)


def test_a_chat_that_is_stuck_ends_early_and_is_tried_again(llama, monkeypatch):
    loop = "".join(f"{number}. Salt and pepper to taste\n" for number in range(25))
    function = " ".join(f"line{letter} = call{letter}(one, two)" for letter in "abcdefghijklmnopqrstuvwxyz")
    counting = " ".join(map(str, range(500)))
    assert [is_stuck(text) for text in (loop, "Take these: " + loop, function * 2, counting)] == [True] * 2 + [
        False
    ] * 2
    decoder = TextDecoder(llama.folder, **JSONL)
    monkeypatch.setattr(Tokenizer, "decode", lambda _, symbols: "salt and pepper " * len(symbols.split()))
    (record,) = decoder(["Hi"], min_len=64)
    assert (record["trace"]["length"], record["retry"]["kept"], record["warnings"][0]["kind"]) == (64, False, "loop")


def test_line_breaks_are_kept_in_a_single_answer_and_escaped_in_a_file_of_lines(llama, tmp_path, monkeypatch):
    decoder = TextDecoder(llama.folder, max_new_tokens=2, quiet=True)
    monkeypatch.setattr(Tokenizer, "decode", lambda *_: 'f():\n  print("\\n")')

    def written(lines, **settings):
        decoder(lines, tmp_path / "out", **settings)
        return (tmp_path / "out").read_text()

    assert written(["a"]) == 'f():\n  print("\\n")\n'
    assert written(["a", "b"]) == 'f():\\n  print("\\\\n")\n' * 2
    assert written(["a"], chat=False) == 'f():\\n  print("\\\\n")\n'
    assert written(["a"], raw=True) == 'f():   print("\\n")\n'


def test_the_outputs_name_says_json_lines(download, tmp_path):
    (tmp_path / "in").write_text("one\nten\n")
    decode(download, ["one"], tmp_path / "out.jsonl", nbest=2)
    assert len(json.loads((tmp_path / "out.jsonl").read_text())["nbest"]) == 2
    decoder = TextDecoder(download)
    decoder(["one"], tmp_path / "out.jsonl.gz")
    assert json.loads(gzip.decompress((tmp_path / "out.jsonl.gz").read_bytes()))["text"] == "un"
    decoder(["one"], tmp_path / "out.jsonl", output_format="text")
    assert (tmp_path / "out.jsonl").read_text() == "un\n"
    parts = [tmp_path / f"part{shard}.jsonl" for shard in (0, 1)]
    for shard, part in enumerate(parts):
        decode(download, tmp_path / "in", part, num_shards=2, shard_id=shard)
    for name in ("merged", "merged.jsonl"):
        assert nucleus("merge", *parts, "-o", tmp_path / name).status == 0
    assert (tmp_path / "merged").read_text() == "un\ndix\n"
    assert [json.loads(line)["text"] for line in (tmp_path / "merged.jsonl").read_text().splitlines()] == ["un", "dix"]


def test_a_run_resumes_only_under_the_defaults_and_the_code_that_it_began_with(download, tmp_path):
    code = tmp_path / "code_of_a_resumed_run/__init__.py"
    code.parent.mkdir()
    code.write_text("")
    lines, settings = [TWO_SENTENCES, "ten"], {"batch_size": 1, "user_dir": code.parent}
    with stopping_after_one_batch(), pytest.raises(KeyboardInterrupt):
        decode(download, lines, tmp_path / "out", **settings)
    with pytest.raises(NucleusError, match="had --no-retry-loops unset, not set"):
        decode(download, lines, tmp_path / "out", **settings, retry_loops=False)
    code.write_text("mended = True")
    with pytest.raises(NucleusError, match=r"code in --user-dir has changed.*--restart.*--resume-with-new-code"):
        decode(download, lines, tmp_path / "out", **settings)
    decode(download, lines, tmp_path / "out", **settings, resume_with_new_code=True)
    assert (tmp_path / "out").read_text() == "un deux\\n\\ntrois\ndix\n"


def test_explain_shows_each_sentence_and_the_try_that_was_kept(download, tmp_path):
    shown = nucleus("explain", download, repr("one two\n\nthree").replace("\\n", "\n"), "-o", tmp_path / "page").text
    assert "\nun deux\n\nThe next sentence: three\n" in shown
    assert 'id="sentence-2-step-1"' in (tmp_path / "page").read_text()
    empty = "explain", download, "'one two' --min-len 0 --lenpen -60 --beam 40"
    assert nucleus(*empty).last_line == decode(download, ["one two"], min_len=0, lenpen=-60, beam=40)[0] != ""
    assert nucleus(*empty, "--raw").last_line.startswith("The result")
