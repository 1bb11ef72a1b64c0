"""Neither the data nor the model exists, so each of these is refused before anything is loaded."""

import pytest

from fairseq_nucleus.version import USER_DIR
from tests.support.commands import generate, interactive, python

NOTHING = "no-data --path no-model.pt"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            "--search exact",
            "--search must be one of beam, consensus, contrastive, dynamic-beam, p-exact, penalty, got 'exact'",
        ),
        ("--search p-exact --search-p 0", "--search-p must be in (0, 1], got 0.0"),
        ("--search p-exact --search-p 1.5", "--search-p must be in (0, 1], got 1.5"),
        ("--search p-exact --search-p 0,6", "--search-p must be in (0, 1], got '0,6'"),
        ("--search penalty --repetition-penalty inf", "--repetition-penalty must be at least 1, got inf"),
        (
            "--search penalty --penalty-window -2",
            "--penalty-window must be a whole number of at least -1, got -2",
        ),
        (
            "--search penalty --penalty-target-len 0",
            "--penalty-target-len must be a whole number of at least 1, got 0",
        ),
        (
            "--search beam --search-max-rows 0",
            "--search-max-rows must be a whole number of at least 1, got 0",
        ),
        ("--search beam --beam 0", "--beam must be a whole number of at least 1, got 0"),
        ("--search beam --temperature 0", "--temperature must be above 0, got 0.0"),
        ("--search beam --nbest 6", "--nbest must be at most --beam (5), got 6"),
        ("--search beam --min-len 9 --max-len-b 8", "--min-len must be at most --max-len-b (8), got 9"),
        ("--search-p 0.6", "--search-p 0.6 needs --search"),
        ("--penalty-window 0", "--penalty-window 0 needs --search"),
        ("--int8", "--int8 needs --search"),
        (
            "--search beam --search-p 0.6",
            "--search-p 0.6 needs --search consensus or dynamic-beam or p-exact, got --search beam",
        ),
        ("--search dynamic-beam --search-scores original", "--search-scores original needs --search p-exact"),
        (
            "--search p-exact --penalty-window 5",
            "--penalty-window 5 needs --repetition-penalty or --search penalty",
        ),
        ("--search p-exact --penalty-space logprobs", "--penalty-space logprobs needs --repetition-penalty"),
        ("--search penalty --penalty-space logits --path a:b", "--penalty-space logits needs one model"),
        (
            "--search penalty --penalty-space logits --lm-path a --lm-weight 1",
            "logits does not work with --lm-path",
        ),
        (
            "--search p-exact --sampling --nbest 5",
            "--sampling needs --search beam or penalty, got --search p-exact",
        ),
        ("--search beam --sampling", "--sampling needs --nbest equal to --beam (5), got --nbest 1"),
        (
            "--search beam --sampling --beam 1 --sampling-eta 0.1 --sampling-topp 0.5",
            "at most one truncation flag",
        ),
        ("--search beam --sampling-topk 3", "--sampling-topk 3 needs --sampling"),
        ("--search beam --constraints", "--constraints needs fairseq-interactive"),
        ("--search consensus --constraints", "--constraints ordered needs a search that ranks its prefixes as one"),
        ("--search beam --diverse-beam-groups 2", "--diverse-beam-groups must divide --beam (5), got 2"),
        ("--search beam --diverse-beam-strength 2", "--diverse-beam-strength 2.0 needs --diverse-beam-groups"),
        ("--search p-exact --diversity-rate 0.5", "--diversity-rate 0.5 needs --search beam, dynamic-beam or penalty"),
        ("--search beam --diversity-rate 1 --diverse-beam-groups 5", "does not go with --diversity-rate"),
        ("--search beam --glossary nowhere", "--glossary must be a file"),
        ("--ban words", "--ban words needs --search"),
        ("--search beam --score-reference", "--score-reference does not work"),
        ("--search beam --print-step", "--print-step does not work"),
        ("--search beam --int8 --fp16", "--int8 needs a float32 model and does not work with --fp16"),
        ("--search beam --lm-weight 0.3", "--lm-weight 0.3 needs --lm-path"),
        ("--search beam --lm-path lm.pt", "--lm-path needs an --lm-weight"),
        ("--search beam --replace-unk", "--replace-unk needs --dataset-impl raw"),
        (
            "--search beam --num-shards 2 --shard-id 2",
            "--shard-id must be from 0 to --num-shards minus one (1), got 2",
        ),
        ("--search beam --search-trace no-folder/trace", "--search-trace must be a writable file"),
    ],
)
def test_generate_refuses(flags, message):
    assert message in generate(NOTHING, flags).refusal()


@pytest.mark.parametrize(
    "flags",
    [
        "--search-trace t",
        "--lm-path lm.pt",
        "--prefix-size 2",
        "--num-shards 2",
        "--results-path r",
        "--quiet",
    ],
)
def test_interactive_refuses_what_it_cannot_do(flags):
    assert f"{flags} does not work in fairseq-interactive" in interactive(NOTHING, "--search beam", flags).refusal()


def test_a_new_process_ends_with_the_one_line():
    result = python("-m fairseq_cli.generate", NOTHING, "--search p-exact --search-p 2 --user-dir", USER_DIR)
    assert result.refusal().endswith("error: --search-p must be in (0, 1], got 2.0")
