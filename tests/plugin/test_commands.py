"""fairseq-generate and fairseq-interactive on a Transformer trained here."""

import json
import math
import re

import pytest
import torch

from fairseq_nucleus.plugin.flags import added_settings
from fairseq_nucleus.settings.option import flag
from fairseq_nucleus.version import USER_DIR, __version__
from tests.support import tiny
from tests.support.builds import needs_torch
from tests.support.commands import ROOT, generate, interactive, python

SEARCHES = ["beam", "p-exact", "dynamic-beam", "penalty"]


def read_trace(path):
    return {record["id"]: record for record in map(json.loads, path.read_text().splitlines())}


@pytest.mark.parametrize("search", SEARCHES)
def test_each_search_translates(toy, trained, search, tmp_path):
    trace = tmp_path / "it's a trace, é.jsonl"
    result = generate(*trained, "--search", search, "--repetition-penalty 1.01 --search-trace", trace)
    references = (toy.text / "test.fr").read_text().lower().splitlines()
    assert sum(texts[0].lower() == references[i] for i, texts in result.texts().items()) >= 9
    assert re.search(rf"search:{search}\|.*beam:5\|.*precision:float32\|version:{__version__}", result.text)
    assert "decoding on the fast path" in result.text
    assert result.last_line.startswith("Generate test with beam=5: BLEU4")
    records = read_trace(trace)
    assert sorted(records) == list(range(tiny.TEST_LINES))
    for i, record in records.items():
        assert record.keys() == {
            "id",
            "rows",
            "passes",
            "widths",
            "max_rank",
            "exact",
            "model_score",
            "length",
            "limit",
            "format",
        }
        assert record["rows"] == sum(record["widths"]) >= len(result.texts()[i][0].split()) + 1
        steps = [float(score) for score in result.lines("P")[i][0][0].split()]
        assert float(result.lines("H")[i][0][0]) == pytest.approx(sum(steps) / len(steps), abs=1e-3)


def test_without_search_fairseq_decodes_as_always_and_beam_equals_it(trained):
    stock, ours = generate(*trained, "--nbest 5"), generate(*trained, "--nbest 5 --search beam")
    assert "search:" not in stock.text
    assert ours.texts() == stock.texts()


def test_the_proof_is_counted_before_the_score(trained, tmp_path):
    result = generate(
        *trained, "--search p-exact --search-p 0.9 --beam 2 --unnormalized --search-trace", tmp_path / "t"
    )
    exact = sum(record["exact"] for record in read_trace(tmp_path / "t").values())
    assert 0 < exact < tiny.TEST_LINES
    assert result.text.count(f"{exact} of {tiny.TEST_LINES} results are provably exact") == 1
    reranked = generate(*trained, "--search p-exact").text
    assert "--unnormalized is needed for a proof of exactness" in reranked
    assert "provably" not in reranked


def test_one_warning_counts_short_lists(trained):
    result = generate(*trained, "--search dynamic-beam --search-p 0.01 --nbest 3 --no-fill-nbest --batch-size 4")
    assert {len(texts) for texts in result.texts().values()} == {1}
    assert re.findall(r"\d+ of \d+ sentences have fewer than --nbest 3", result.text) == [
        "13 of 13 sentences have fewer than --nbest 3"
    ]


def test_the_default_penalty_warns_on_an_encoder_decoder_model(trained):
    assert "usually too strong" in generate(*trained, "--search penalty").text
    assert "usually too strong" not in generate(*trained, "--search penalty --repetition-penalty 1.5").text


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        (
            "p-exact --search-p 0.25 --search-scores original --unnormalized",
            "p:0.25|scores:original|beam:5|nbest:1|rerank:no",
        ),
        (
            "dynamic-beam --search-p 1e-05 --penalty-target-len 7",
            "p:1e-05|beam:5|nbest:1|rerank:lenpen=1|alpha:1.0|window:100|target-len:7",
        ),
        ("penalty --penalty-window -1 --penalty-space logits", "alpha:1.5|window:-1|space:logits"),
        (
            "beam --repetition-penalty 2 --penalty-window 0 --int8",
            "alpha:2.0|window:0|space:centered|min-len:1|max-len:0x+200|precision:int8",
        ),
        pytest.param("beam --fp16", "precision:float16", marks=needs_torch("2.2")),
    ],
)
def test_flags_reach_the_search(trained, flags, shown):
    result = generate(*trained, "--search", flags)
    assert len(result.texts()) == tiny.TEST_LINES
    assert shown in result.text


def test_sampling_repeats_for_a_seed_whatever_the_batch(trained):
    flags = "--search penalty --repetition-penalty 1.1 --sampling --sampling-topk 4 --beam 3 --nbest 3 --seed"
    first = generate(*trained, flags, "4").texts()
    assert first == generate(*trained, flags, "4 --batch-size 2").texts()
    assert first != generate(*trained, flags, "5").texts()


def test_shards_split_the_data(trained):
    shards = [generate(*trained, f"--search beam --batch-size 3 --num-shards 2 --shard-id {i}").texts() for i in (0, 1)]
    assert not shards[0].keys() & shards[1].keys()
    assert {**shards[0], **shards[1]} == generate(*trained, "--search beam").texts()


def test_the_last_batch_is_kept(trained):
    result = generate(*trained, "--search beam --batch-size 8")
    assert len(result.texts()) == tiny.TEST_LINES
    assert "'required_batch_size_multiple': 1" in result.text  # what spares the builds that would drop it


def test_nan_ends_the_run_with_one_line(toy, tmp_path):
    model, args, _ = tiny.build(toy.data, tiny.TRANSFORMER)
    with torch.no_grad():
        model.decoder.layers[0].fc1.bias[0] = math.nan
    result = generate(toy.data, "--search p-exact --path", tiny.save(tmp_path / "nan.pt", model, args=args))
    assert re.match(r"error: the model gave NaN for sentence \d+ .*--fp16", result.refusal())


def test_interactive_gives_what_generate_gives(toy, trained):
    flags = "--search p-exact --search-p 0.9 --unnormalized --nbest 2"
    result = interactive(*trained, flags, "--buffer-size 5 --batch-size 3 --input", toy.text / "test.en")
    assert result.texts() == generate(*trained, flags).texts()
    assert "of 13 results are provably exact" in result.text


@pytest.mark.parametrize("command", [generate, interactive])
def test_help_lists_every_flag(command):
    text = command("--help").text
    assert all(flag(name) in text for name in added_settings())


def test_a_new_process_finds_the_user_dir_by_name(trained):
    result = python(
        "-m fairseq_cli.generate",
        *trained,
        "--user-dir fairseq_nucleus --search p-exact --unnormalized",
        cwd=ROOT,
    )
    assert result.texts() == generate(*trained, "--search p-exact --unnormalized").texts()
    assert "provably exact" in result.text


def test_a_users_own_user_dir_can_import_us_and_pulls_in_nothing_optional(trained, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/__init__.py").write_text(
        f"import sys\nsys.path.append({str(USER_DIR.parent)!r})\nbefore = set(sys.modules)\nimport fairseq_nucleus\n"
        "assert not {'transformers', 'ctranslate2', 'rouge_score', 'huggingface_hub'} & (set(sys.modules) - before)\n"
    )
    result = python("-m fairseq_cli.generate", *trained, "--user-dir mine --search dynamic-beam", cwd=tmp_path)
    assert result.texts() == generate(*trained, "--search dynamic-beam").texts()
    assert "search:dynamic-beam" in result.text
