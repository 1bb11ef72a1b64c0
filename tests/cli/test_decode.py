import gzip
import json
import math
import os
import pty
import shlex
import shutil

import pytest
import torch

import fairseq_nucleus
from fairseq_nucleus import NucleusError, TextDecoder
from fairseq_nucleus.models.folders.model_folder import ModelFolder
from fairseq_nucleus.text.pipeline import Pipeline
from tests.support import tiny
from tests.support.builds import without_notice
from tests.support.commands import generate, nucleus, start_nucleus
from tests.support.hugging_face import PAIRS
from tests.support.terminal import shown_by

NUMBERS = ["one two three", "", "ten", "four five six seven eight", "\u00a0 ", "nine nine"]
FRENCH = ["un deux trois", "", "dix", "quatre cinq six sept huit", "", "neuf neuf"]
SENTENCES = [english for english, _ in PAIRS[:7]]


@pytest.fixture
def decode(tmp_path):
    def run(model, lines, *flags):
        (tmp_path / "in").write_text("".join(line + "\n" for line in lines), "utf-8")
        result = nucleus("decode", model, "-i", tmp_path / "in", "-o", tmp_path / "out", "--cpu", *flags)
        result.output = (tmp_path / "out").read_text("utf-8").splitlines() if result.status == 0 else result.text
        return result

    return run


@pytest.mark.parametrize("flags", ["", "--search dynamic-beam --buffer-size 2", "--search p-exact --max-tokens 1"])
def test_one_line_for_each_line_in_order(download, decode, flags, tmp_path):
    result = decode(download, NUMBERS, flags)
    assert result.output == FRENCH
    assert "spent" not in result.text  # Standard error is no terminal, so there is no bar.
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("t5", "--search p-exact --search-p 0.3 --max-len-b 9 --nbest 2"),
        (
            "t5",
            "--search penalty --beam 2 --nbest 2 --sampling --sampling-topk 9 --seed 7 --max-len-a 0.2 --max-len-b 1",
        ),
        ("bart", "--search dynamic-beam --nbest 2"),
        ("download", "--search beam --nbest 2 --lenpen 0.5 --temperature 2"),
    ],
)
def test_the_same_as_fairseq_generate(request, decode, tmp_path, name, flags):
    model = request.getfixturevalue(name)
    folder, lines = (model, list(filter(str.strip, NUMBERS))) if name == "download" else (model.folder, SENTENCES)
    traced = (flags, "--search-trace", tmp_path / "trace")
    records = [
        json.loads(line) for line in decode(folder, lines, *traced, "--raw --output-format jsonl --batch-size 3").output
    ]
    assert [json.loads(line) for line in (tmp_path / "trace").read_text().splitlines()] == [r["trace"] for r in records]
    assert nucleus("prepare", folder, "--source", tmp_path / "in", "--dest", tmp_path / "bin").status == 0
    expected = generate(tmp_path / "bin", shlex.join(ModelFolder(folder).generate_flags()), flags).lines("D")
    assert len(records) == len(expected) == len(lines)
    for i, record in enumerate(records):
        assert [entry["text"] for entry in record["nbest"]] == [text.strip() for _, text in expected[i]]
        assert record["score"] == pytest.approx(float(expected[i][0][0]) * math.log(2), abs=1e-4)
        assert (record["text"], record["trace"]["id"]) == (record["nbest"][0]["text"], i)


def test_standard_input_and_output_with_the_log_apart(download):
    process = start_nucleus("decode", download, "--search dynamic-beam")
    out, log = process.communicate(gzip.compress("\r\n".join(NUMBERS).encode("utf-16")))
    assert (process.returncode, out.decode()) == (0, "\n".join(FRENCH) + "\n")
    assert b"search:dynamic-beam" in log


def test_a_redirected_file_is_checked_ahead_and_a_terminal_gets_the_bar_and_the_line_breaks(download, tmp_path):
    (tmp_path / "in").write_text('{"t": "one\\n\\ntwo"}\n{"t": "ten"}\n')
    with open(tmp_path / "in") as file:
        shown = shown_by("decode", download, "--field t", stdin=file)
    assert "un\r\n\r\ndeux\r\ndix\r\n" in shown
    assert "100%" in shown
    assert "2/2 lines" in shown


def test_a_typed_line_is_answered_at_once_and_a_closed_pipe_ends_quietly(download):
    keyboard, terminal = pty.openpty()
    with start_nucleus("decode", download, "--quiet", stdin=terminal) as process, open(keyboard, "wb", 0) as typed:
        typed.write(b"one two\n")
        assert process.stdout.readline() == b"un deux\n"
        process.stdout.close()
        typed.write(b"ten\n")
        assert without_notice(process.stderr.read().decode()) == ""
    assert process.returncode == 141
    os.close(terminal)


def test_a_line_break_in_an_output_adds_no_line(bart, decode, monkeypatch):
    broken = "a\nb\r\nc\u2028d\x85e\x0cf"
    monkeypatch.setattr("fairseq_nucleus.models.folders.tokenizers.Tokenizer.decode", lambda *_: broken)
    assert decode(bart.folder, ["x", "y"]).output == [r"a\nb\nc\nd\ne\nf"] * 2
    assert decode(bart.folder, ["x", "y"], "--raw").output == ["a b c d e f"] * 2
    assert [json.loads(line)["text"] for line in decode(bart.folder, ["x"], "--output-format jsonl").output] == [broken]


def test_a_line_of_nothing_stays_blank_despite_a_prefix(t5, decode):
    lines = decode(t5.folder, ["", "\u200b", "the"], "--source-prefix 'the ' --max-new-tokens 3 --output-format jsonl")
    records = [json.loads(line) for line in lines.output]
    assert records[0] == records[1] == {"text": "", "score": None, "nbest": [], "trace": None, "warnings": []}
    alone = fairseq_nucleus.decode(t5.folder, ["the the"], max_new_tokens=3, output_format="jsonl")
    assert records[2]["score"] == pytest.approx(alone[0]["score"], abs=1e-5)


def test_a_long_line_is_found_before_decoding_or_cut_and_counted(bart, decode, monkeypatch, tmp_path):
    lines = ["short"] * 3 + ["x" * 200]
    result = decode(bart.folder, lines, "--truncate")
    assert "1 of 4 lines were truncated: line 4" in result.text
    assert result.output[3] == decode(bart.folder, ["x" * 126]).output[0]
    earlier = (tmp_path / "out").read_text()
    monkeypatch.delattr(Pipeline, "batches")
    assert "line 4 has 202 tokens, above the limit of 128" in decode(bart.folder, lines, "--buffer-size 1").refusal()
    assert (tmp_path / "out").read_text() == earlier


@pytest.mark.parametrize(
    ("flags", "signature"),
    [
        ("", "search:beam|beam:3|nbest:1|rerank:lenpen=2|min-len:7|max-len:0x+14|no-repeat:2|force-bos:yes|"),
        (
            "--beam 2 --no-force-bos --no-repeat-ngram-size 0",
            "beam:2|nbest:1|rerank:lenpen=2|min-len:7|max-len:0x+14|p",
        ),
        ("--max-new-tokens 4", "min-len:5|max-len:0x+5|"),
        ("--sampling", "beam:1|nbest:1|"),
        ("--sampling --nbest 2 --output-format jsonl", "beam:2|nbest:2|"),
        ("--preset xsum", "beam:6|nbest:1|rerank:lenpen=1|min-len:10|max-len:0x+60|no-repeat:3|precision"),
        ("--preset cnndm", "beam:4|nbest:1|rerank:lenpen=2|min-len:55|max-len:0x+140|no-repeat:3|force-bos:yes|"),
    ],
)
def test_the_models_own_settings_are_the_defaults(bart, decode, flags, signature):
    result = decode(bart.folder, ["the"], flags)
    assert result.status == 0
    assert signature in result.text


def test_max_new_tokens_counts_the_text_alone(bart, decode):
    result = decode(bart.folder, ["the"], "--max-new-tokens 4 --output-format jsonl --print-alignment")
    best = json.loads(result.output[0])["nbest"][0]
    assert (best["symbols"][0], len(best["symbols"])) == ("<s>", 5)
    assert [target for _, target in best["alignment"]] == list(range(5))
    assert "1 of 1 outputs were ended by the length limit" in result.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--search-p 0.7", "--search-p 0.7 needs --search consensus or dynamic-beam or p-exact, got --search beam"),
        ("--search p-exact --search-p 2", "--search-p must be in (0, 1], got 2.0"),
        ("--nbest 2", "--nbest 2 needs --output-format jsonl"),
        ("--print-alignment", "--print-alignment hard needs --output-format jsonl"),
        ("--max-new-tokens 5 --max-len-b 9", "--max-new-tokens does not go with --max-len-b 9"),
        ("--max-new-tokens 5 --min-len 9", "--min-len must be at most --max-new-tokens (5), got 9"),
        ("--lm-weight 0.2", "--lm-weight 0.2 needs --lm-path"),
        ("--lm-weight 0.2 --lm-path none.pt", "--lm-path must be a file, got 'none.pt'"),
        ("--buffer-size 0", "--buffer-size must be a whole number of at least 1, got 0"),
        ("--encoding klingon", "--encoding must name a text encoding"),
        ("--prefix-size 2", "unrecognized arguments: --prefix-size"),
        ("--user-dir nowhere/at/all", "--user-dir must be a folder"),
    ],
)
def test_refusals(download, decode, flags, message, tmp_path):
    assert message in decode(download, ["one"], flags).refusal()
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_what_is_read_is_never_written(download, decode, tmp_path):
    for name in (tmp_path / "in", download / "bpecodes"):
        assert "is an input or a part of the model" in decode(download, ["one"], "-o", name).refusal()
    assert "another file than the output" in decode(download, ["one"], "--search-trace", tmp_path / "out").refusal()
    assert "Is a directory" in decode(download, ["one"], "-o", tmp_path).refusal()
    assert (tmp_path / "in").read_text() == "one\n"


def test_gzipped_and_linked_outputs(download, tmp_path):
    (tmp_path / "link.gz").symlink_to(tmp_path / "real.gz")
    fairseq_nucleus.decode(download, ["one", "two"], tmp_path / "link.gz")
    assert (tmp_path / "link.gz").is_symlink()
    assert gzip.decompress((tmp_path / "real.gz").read_bytes()) == b"un\ndeux\n"


def test_nan_names_the_line(download, decode, tmp_path):
    folder = shutil.copytree(download, tmp_path / "model")
    state = torch.load(folder / "model.pt")
    state["model"]["encoder.embed_tokens.weight"][ModelFolder(folder).conventions.source.encode("ten")[0]] = math.nan
    torch.save(state, folder / "model.pt")
    assert "the model gave NaN for line 3 " in decode(folder, NUMBERS).refusal()


def test_a_fused_language_model_and_replaced_unknowns(toy, download, decode, tmp_path):
    fusion = (
        "--lm-weight 3 --max-len-b 8 --lm-path",
        tiny.checkpoint(tmp_path / "lm.pt", toy.lm_data, tiny.LANGUAGE_MODEL),
    )
    lines = (toy.text / "test.en").read_text().splitlines()
    expected = [
        texts[0]
        for texts in generate(toy.data, "--search beam --path", download / "model.pt", *fusion).texts().values()
    ]
    assert decode(download, lines, *fusion).output == expected != decode(download, lines).output
    (tmp_path / "words").write_text("ten TEN\n")
    only_unknowns = "--unkpen -99 --max-new-tokens 1"
    assert decode(download, ["ten"], only_unknowns, "--no-mending").output == ["<unk>"]
    assert decode(download, ["ten", "one"], only_unknowns, "--replace-unk", tmp_path / "words").output == ["TEN", "one"]


def test_python(download, tmp_path):
    assert fairseq_nucleus.decode(download, NUMBERS, search="dynamic-beam", search_p=0.7) == FRENCH
    decoder = TextDecoder(download, quiet=True)
    assert decoder(iter(["one\ntwo"])) == ["un deux"]
    assert decoder([]) == []
    with pytest.raises(NucleusError, match="line 2 must be a string, got NoneType"):
        decoder(["one", None])
    with pytest.raises(NucleusError, match="there is no file 'one two': to decode a text itself, pass it in a list"):
        decoder("one two")
    with pytest.raises(NucleusError, match="unknown setting searchp: did you mean search_p"):
        TextDecoder(download, searchp=0.5)


def test_input_is_read_no_further_than_one_window(download, monkeypatch):
    read, seen, decode_batch = [], [], Pipeline.batches
    monkeypatch.setattr(Pipeline, "batches", lambda *args: seen.append(len(read)) or decode_batch(*args))
    fairseq_nucleus.decode(download, (read.append(i) or "one" for i in range(10)), os.devnull, buffer_size=4)
    assert seen == [4, 8, 10]
