import json
import sys

import pytest

from fairseq_nucleus.text.rescoring import Rescorer
from tests.support.commands import ROOT, markdown_table, nucleus, run
from tests.support.hugging_face import PAIRS
from tests.support.judges import chat_server
from tests.support.prompts import PROMPTS, continued, tokenizer_of
from tests.support.sweeps import outputs, summary

DOCUMENTS = ["\n".join(pair[0] for pair in PAIRS[first : first + 6]) for first in range(4)]


@pytest.fixture
def documents(tmp_path):
    (tmp_path / "webtext.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in DOCUMENTS))
    return tmp_path / "webtext.jsonl"


@pytest.mark.slow
def test_the_script_gives_the_papers_tables(gpt2, server, documents, tmp_path):
    (server.folder / "webtext.jsonl").write_text(json.dumps({"text": "x" * 159}) + "\n" + documents.read_text())
    models = "--model", gpt2.folder, "--scorer", gpt2.origin, "--mauve-model", gpt2.origin
    flags = f"--data {server.address}/webtext.jsonl --ablation-limit 3 --max-new-tokens 8 --min-len 2 --work", tmp_path
    with chat_server() as judge:
        judging = f"--judge served --judge-limit=2 --base-url {judge.address} --mauve-seeds 2"
        result = run(ROOT / "scripts/webtext.sh", *models, judging, *flags, env={"PYTHON": sys.executable})
    assert result.status == 0, result.text[-2000:]
    assert "more than once" not in result.text  # the script's own defaults give way
    assert "of 5 documents, removed 1 with under 160 tokens" in result.text
    example, tokenizer = json.loads((tmp_path / "sweep/sweep.json").read_text())["examples"][1], tokenizer_of(gpt2)
    ids = tokenizer(DOCUMENTS[1]).input_ids
    assert (example["source"], example["reference"]) == (tokenizer.decode(ids[:32]), tokenizer.decode(ids[32:40]))

    sections = (tmp_path / "sweep/report/report.md").read_text().split("\n## ")
    tables = {section.split("\n")[0]: markdown_table(section) for section in sections if "\n| " in section}
    methods, greedy = tables["Methods"], summary(tmp_path / "sweep", "beam beam=1")["scores"]
    assert len(methods) == 10
    assert (methods["greedy"]["MAUVE"], methods["greedy"]["paper's MAUVE"]) == (f"{greedy['MAUVE']:.1f}", "27.0")
    assert float(methods["greedy"]["greedy ratio"]) > float(methods["penalty decoding"]["greedy ratio"])
    assert tables["Self-reinforcement"]["penalty decoding"]["paper's SR-4"] == "0.8"
    assert list(tables["Ablation: the window"]) == ["0", "10", "50", "100", "all"]
    assert (tables["Ablation: alpha"]["1.5"]["prompts"], methods["penalty decoding"]["prompts"]) == ("3", "4")
    top_50 = tables["The samplers after a top-k of 50, as in the authors' code"]["top-p 0.95, top-k 50"]
    assert (top_50["paper's coherence"], top_50["prompts"], "MAUVE sd" in top_50) == ("-2.13", "4", True)
    judged = tables["penalty decoding, judged by served"]["top-k 5"]
    assert (judged["ties"], judged["paper's model"], "paper's people" in result.text) == ("2", "44.3", True)
    assert {"quality.svg", "mass.svg", "ablations.svg"} < {path.name for path in (tmp_path / "sweep/report").iterdir()}


def test_scores_are_kept_and_a_new_seed_redoes_only_the_samples(gpt2, tmp_path, monkeypatch):
    reads, read = [], Rescorer.read
    monkeypatch.setattr(Rescorer, "read", lambda writer, pairs: reads.append(len(pairs)) or read(writer, pairs))
    (tmp_path / "in").write_text("".join(prompt + "\n" for prompt in [*PROMPTS, ""]))
    command = "sweep", gpt2.folder, "--source", tmp_path / "in", "--out", tmp_path / "out", "--max-new-tokens 12"
    grid = "--grid beam=1 sampling=false,true"
    assert nucleus(*command, grid).table()["beam beam=1"]["greedy ratio"] == "100.00"
    assert outputs(tmp_path / "out")["beam beam=1"] == [*continued(gpt2, beam=1), ""]
    assert nucleus(*command, grid).status == 0
    assert reads == [6, 6]
    assert nucleus(*command, grid, "--seed 2").status == 0
    assert reads == [6, 6, 6]
    assert "is for another kind of model" in nucleus("report", tmp_path / "out", "--published wmt14").refusal()
    for flags, message in (
        ("--metrics mauve", "--source needs --reference"),
        ("--metrics coherence --scorer ./absent", "cannot load ./absent"),
        ("--prompt-tokens 2", "line 2 has 1 tokens: none follows"),
        ("--grid plain", "any of methods, top50, alpha, window, eos"),
        ("--grid methods --ablation-limit 2", "--ablation-limit 2 needs --grid alpha"),
    ):
        assert message in nucleus(*command, flags).refusal()


@pytest.mark.slow
def test_the_benchmark_continues_as_transformers_does(gpt2, documents, tmp_path):
    flags = "--field text --repeats 1 --batch-sizes ours=4 transformers=1 --only transformers-penalty penalty-logits"
    files = "--source", documents, "--work", tmp_path
    row = run(ROOT / "scripts/benchmark.sh", gpt2.folder, *files, flags, env={"PYTHON": sys.executable}).table()
    assert row["penalty-logits"]["same text"] == "4 as transformers-penalty"
    assert row["penalty-logits"]["in the penalty"].endswith("%")


def test_tuning_chooses_for_each_sampler_apart(gpt2, documents, tmp_path):
    """At its narrowest setting a sampler is greedy search, which the greedy ratio prefers."""
    narrow = "--grid sampling=true sampling-topk=40,1 --grid sampling=true sampling-topp=0.99,0.0001"
    others = "--grid sampling=true sampling-topk=1 sampling-topp=0.5 --grid sampling=true --grid beam=1"
    (tmp_path / "test.jsonl").write_text(json.dumps({"text": DOCUMENTS[0][::-1]}))
    files = "--source", tmp_path / "test.jsonl", "--tune-on", documents, "--out", tmp_path / "out"
    flags = "--field text --prompt-tokens 8 --max-new-tokens 24 --min-len 24 --metrics greedy-ratio --quiet"
    table = nucleus("sweep", gpt2.folder, *files, flags, narrow, others).table()
    tuned = json.loads((tmp_path / "out/sweep.json").read_text())["tuned"]
    assert {method: (choice["among"], choice["cell"]) for method, choice in tuned.items()} == {
        "beam sampling-topk": (2, "beam beam=1 sampling-topk=1 sampling"),
        "beam sampling-topp": (3, "beam beam=1 sampling-topp=0.0001 sampling"),
        "beam sampling": (1, "beam beam=1 sampling"),
        "beam": (1, "beam beam=1"),
    }
    assert list(table) == [choice["cell"] for choice in tuned.values()]
    assert {row["lines"] for row in table.values()} == {"1"}
    assert nucleus("report", tmp_path / "out").status == 0
    assert "Of 3 cells of beam sampling-topp, the best on 4 lines" in (tmp_path / "out/report/report.md").read_text()


@pytest.mark.slow
def test_the_script_tunes_by_mauve_and_compares_the_penaltys_spaces(gpt2, documents, tmp_path):
    (tmp_path / "dev.jsonl").write_text(json.dumps({"text": "short"}) + "\n" + documents.read_text())
    models = "--model", gpt2.folder, "--scorer", gpt2.origin, "--mauve-model", gpt2.origin
    files = "--data", documents, "--tune-on", tmp_path / "dev.jsonl", "--work", tmp_path
    flags = "--grid space --max-new-tokens 8 --min-len 2 --mauve-seeds 2"
    result = run(ROOT / "scripts/webtext.sh", *models, *files, flags, env={"PYTHON": sys.executable})
    assert result.status == 0, result.text[-2000:]
    markdown = (tmp_path / "sweep/report/report.md").read_text()
    assert " MAUVE there." in markdown
    spaces = markdown.split("## On the development set: Ablation: the penalty's space")[1].split("\n## ")[0]
    assert list(markdown_table(spaces)) == ["centered", "logits"]
    stored = json.loads((tmp_path / "sweep/dev/sweep.json").read_text())
    assert [cell["settings"]["penalty_space"] for cell in stored["cells"]] == ["centered", "logits"]
