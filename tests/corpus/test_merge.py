import json
import shutil

import pytest

from fairseq_nucleus import decode
from fairseq_nucleus.corpus import one_process
from fairseq_nucleus.text.pipeline import Pipeline
from tests.release.record import stopping_after_one_batch
from tests.support.commands import ROOT, generate, nucleus, python
from tests.support.corpus import LINES

SEARCHES = [
    "--search p-exact --search-p 0.99 --unnormalized --beam 2",
    "--search dynamic-beam --search-p 0.9",
    "--search penalty --sampling --temperature 3",
    "--search consensus --search-samples 3 --temperature 3",
    "--sampling --temperature 3 --split-sentences",
]


@pytest.fixture
def shards(hesitant, tmp_path):
    (tmp_path / "in").write_text("\n".join(LINES), "utf-8")

    def write(flags="", ids=(0, 1, 2), count=3, name="part"):
        for shard in ids:
            sharding = f"--num-shards {count} --shard-id {shard} -o", tmp_path / f"{name}{shard}.gz"
            assert (
                nucleus("decode", hesitant, "-i", tmp_path / "in", "--max-new-tokens 5", flags, *sharding).status == 0
            )
        return [tmp_path / f"{name}{shard}.gz" for shard in ids]

    return write


def counts(printed):
    return [line for line in printed.text.splitlines() if " of 60 " in line or " of 52 " in line or "rows," in line]


@pytest.mark.parametrize("flags", SEARCHES)
def test_merged_parts_are_the_whole_run(hesitant, shards, tmp_path, flags):
    merged = nucleus("merge", *reversed(shards(flags)), "-o", tmp_path / "merged")
    whole = nucleus("decode", hesitant, "-i", tmp_path / "in", "--max-new-tokens 5", flags, "-o", tmp_path / "whole")
    assert (tmp_path / "merged").read_bytes() == (tmp_path / "whole").read_bytes()
    assert counts(merged) == counts(whole) != []


@pytest.mark.slow
def test_a_worker_finishes_a_shard_that_one_process_began(hesitant, shards, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    first, second = shards("--cpu", count=2, ids=(0, 1))
    expected = nucleus("merge", first, second, "-o", tmp_path / "whole")
    files = "-i", tmp_path / "in", "-o", second
    command = "decode", hesitant, "--cpu --max-new-tokens 5 --batch-size 7 --num-shards 2 --shard-id 1", *files
    with stopping_after_one_batch():
        assert nucleus(*command).status == 130
    assert "resuming after 7 lines" in nucleus(*command, "--jobs 1 --chunk-size 4").text
    assert counts(nucleus("merge", first, second, "-o", tmp_path / "merged")) == counts(expected) != []
    assert (tmp_path / "merged").read_bytes() == (tmp_path / "whole").read_bytes()


def test_a_wrong_set_of_parts_is_refused(hesitant, shards, tmp_path):
    def refusal(*parts):
        printed = nucleus("merge", *parts, "-o", tmp_path / "out")
        assert not (tmp_path / "out").exists()
        return printed.refusal()

    first, second, third = shards()
    assert "missing: 1" in refusal(first, third)
    assert "both shard 0" in refusal(first, first, second, third)
    assert "one of 4 shards" in refusal(first, second, *shards(ids=[2], count=4, name="other"))
    assert "--beam 2, not 5" in refusal(first, second, *shards("--beam 2", [2], name="other"))
    assert "not a part" in refusal(first, second, tmp_path / "in")
    assert "is an input" in nucleus("merge", first, second, third, "-o", first).refusal()
    checkpoint = shutil.copy(hesitant / "model.pt", tmp_path / "longer.pt")
    codes = shutil.copy(hesitant / "bpecodes", tmp_path / "codes")
    codes.write_text(codes.read_text() + "q z\n")
    assert "another model" in refusal(
        first, second, *shards(f"--path {checkpoint} --bpe-codes {codes}", [2], name="other")
    )
    (tmp_path / "in").write_text("\n".join(["nine", *LINES[1:]]), "utf-8")
    assert "different inputs" in refusal(first, second, *shards(ids=[2], name="other"))
    third.write_bytes(third.read_bytes()[:-40])
    assert "cut short" in refusal(first, second, third)


def test_the_shards_of_fairseq_generate_share_a_results_path_and_merge(trained, tmp_path):
    flags = *trained, "--search dynamic-beam --batch-size 2 --nbest 2 --cpu --num-workers 0 --user-dir fairseq_nucleus"
    for shard in (0, 1):
        sharding = f"--num-shards 2 --shard-id {shard} --results-path", tmp_path
        assert python("-m fairseq_cli.generate", *flags, *sharding).status == 0
    first, second = tmp_path / "generate-test.txt", tmp_path / "shard-1/generate-test.txt"
    assert nucleus("merge", second, first, "-o", tmp_path / "out").status == 0
    whole = generate(*trained, "--search dynamic-beam --nbest 2").texts("D")
    assert (tmp_path / "out").read_text().splitlines() == [texts[0] for texts in whole.values()]
    assert "missing: 1" in nucleus("merge", first, "-o", tmp_path / "wrong").refusal()
    text = second.read_text()
    for changed, cause in (
        (text.replace("'beam': 5", "'beam': 4"), "one had 'beam': 4"),
        (text.replace("checkpoint_best", "checkpoint_last"), "checkpoint_last"),
        (text[: text.rindex("\nH-")], "did not finish"),
    ):
        second.write_text(changed)
        assert cause in nucleus("merge", first, second, "-o", tmp_path / "wrong").refusal()


def test_the_first_results_wait_for_no_pass_over_the_input(download, tmp_path, monkeypatch):
    (tmp_path / "in").write_bytes(b"one\n" * 50 + b"\xff\n")
    monkeypatch.setattr(one_process, "_LINES_READ_AHEAD", 20)
    decoded, stock = [], Pipeline.batches
    monkeypatch.setattr(Pipeline, "batches", lambda *args: decoded.extend(args[1]) or stock(*args))
    command = "decode", download, "--buffer-size 10 -i", tmp_path / "in", "-o", tmp_path / "out"
    assert "line 51 is not utf-8" in nucleus(*command).refusal()
    assert "1 of 51 lines were skipped" in nucleus(*command, "--on-bad-line skip").text
    assert (tmp_path / "out").read_text() == "un\n" * 50 + "\n"
    assert len(decoded) == 50


@pytest.mark.parametrize("split", [False, True])
def test_bad_lines_are_skipped_in_their_places_and_records_are_kept(download, tmp_path, split):
    good = b'{"id": 1.10, "t": {"en": "one two"}}'
    lines = [
        good,
        b"\xff",
        b"{oops",
        b'{"id": 4}',
        b"",
        json.dumps({"t": {"en": "one " * 2000}}).encode(),
        b"x" * 2_100_000,
        good,
    ]
    (tmp_path / "in").write_bytes(b"\n".join(lines))
    flags = "--field t.en --keep-fields --on-bad-line skip" + " --split-sentences" * split
    printed = nucleus("decode", download, flags, "-i", tmp_path / "in", "-o", tmp_path / "out")
    assert "5 of 8 lines were skipped, and have an empty result: lines 2 (" in printed.text
    found = (tmp_path / "out").read_text().split("\n")
    assert found[0] == found[7] == '{"id": 1.10, "t": {"en": "one two"}, "output": "un deux"}'
    assert found[1:5] == ['{"output": ""}', '{"output": ""}', '{"id": 4, "output": ""}', ""]
    assert [json.loads(line)["output"] for line in found[5:7]] == ["", ""]
    assert decode(download, ["one", "\0", "two"], on_bad_line="skip") == ["un", "", "deux"]
    assert (
        "has a key 'id' already"
        in nucleus("decode", download, flags, "--output-field id -o /dev/null -i", tmp_path / "in").refusal()
    )


def test_fairseq_generate_writes_no_trace_over_the_checkpoint(trained, tmp_path):
    checkpoint = shutil.copy(trained[2], tmp_path / "model.pt")
    assert (
        "a part of the model"
        in generate(trained[0], "--search beam --path", checkpoint, "--search-trace", checkpoint).refusal()
    )
    assert checkpoint.read_bytes() == trained[2].read_bytes()
