import json
import shutil

import pytest
import sacrebleu
import torch
from fairseq import checkpoint_utils

import fairseq_nucleus
from fairseq_nucleus.experiments.sweep.cell_folder import CellFolder
from fairseq_nucleus.experiments.sweep.grid import even_sample
from fairseq_nucleus.text.pipeline import Pipeline
from tests.experiments.report.test_report import section
from tests.release.record import stopping_after_one_batch
from tests.support import tiny
from tests.support.commands import generate, markdown_table, nucleus
from tests.support.sweeps import cell_folders, outputs, summary, traces

GRID = "--grid search=p-exact,dynamic-beam search-p=0.5,0.9"
DYNAMIC = "dynamic-beam p=0.9 beam=5"
LINES = tiny.TEST_LINES


@pytest.fixture
def decoded(monkeypatch):
    """The search of each sentence that is decoded in this process."""
    searches, batches = [], Pipeline.batches

    def counting(pipeline, batch):
        searches.extend([pipeline.params.search.name] * len(batch))
        return batches(pipeline, batch)

    monkeypatch.setattr(Pipeline, "batches", counting)
    return searches


def test_each_cell_is_what_decode_gives_and_the_model_loads_once(sweep, download, toy, tmp_path, monkeypatch):
    loads, load = [], checkpoint_utils.load_model_ensemble
    monkeypatch.setattr(checkpoint_utils, "load_model_ensemble", lambda *a: loads.append(a) or load(*a))
    table = sweep(GRID, "--max-len-b 5 --shard-size 5").table()
    assert len(loads) == 1
    assert list(table) == [
        "beam beam=5",
        *(f"{s} p={p} beam=5" for s in ("p-exact", "dynamic-beam") for p in (0.5, 0.9)),
    ]

    settings = {"search": "dynamic-beam", "search_p": 0.9, "max_len_b": 5, "output_format": "jsonl"}
    records = fairseq_nucleus.decode(download, toy.text / "test.en", **settings)
    out, references = tmp_path / "out", (toy.text / "test.fr").read_text().splitlines()
    assert outputs(out)[DYNAMIC] == [record["text"] for record in records]
    assert [trace["widths"] for trace in traces(out, DYNAMIC)] == [record["trace"]["widths"] for record in records]
    kept = summary(out, DYNAMIC)
    assert kept["scores"]["BLEU"] == sacrebleu.corpus_bleu(outputs(out)[DYNAMIC], [references]).score > 0
    assert table[DYNAMIC]["BLEU"] == f"{kept['scores']['BLEU']:.2f}"
    assert kept["rows"] == sum(record["trace"]["rows"] for record in records)
    assert kept["seconds"] > 0
    assert kept["signature"].startswith(
        "search:dynamic-beam|p:0.9|beam:5|nbest:1|rerank:lenpen=1|min-len:1|max-len:0x+5"
    )


def test_the_default_grid_is_small(sweep):
    nucleus_cells = [f"{search} p={p} beam=5" for search in ("p-exact", "dynamic-beam") for p in (0.4, 0.6, 0.8)]
    assert list(sweep("--dry-run").table()) == [*(f"beam beam={beam}" for beam in (5, 1, 2, 3)), *nucleus_cells]


@pytest.mark.parametrize("is_tuned", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_sweep_of_the_earlier_default_grid_resumes_whole(sweep, toy, is_tuned):
    flags = ["--tune-on", toy.text / "valid.en", toy.text / "valid.fr"] if is_tuned else ["--wide-limit 2"]
    with stopping_after_one_batch():
        assert sweep("--grid plain cap5 reranked", *flags).status == 130
    assert len(sweep("--dry-run", *flags).table()) == 76
    assert len(sweep("--dry-run --grid small").table()) == 10


def test_the_presets_are_the_papers_tables(sweep, tmp_path, decoded):
    table = sweep("--grid plain cap5 reranked --dry-run --limit 8 --wide-limit 2 --lenpen 2").table()
    assert len(table) == (11 + 18) + 18 + (11 + 18)  # the capped table's beams are the plain one's
    lines = {name: int(row["lines"]) for name, row in table.items()}
    assert lines["beam beam=10"] == lines["p-exact p=0.9 beam=5 unnormalized"] == 8
    assert lines["dynamic-beam p=0.6 beam=320 unnormalized"] == 8
    assert lines["beam beam=20"] == lines["p-exact p=0.4 beam=320"] == lines["dynamic-beam p=0.7 beam=320"] == 2
    narrower = sweep("--dry-run --grid reranked --paper-cap 160").table()
    assert len(narrower) == 10 + 18
    assert "p-exact p=0.1 beam=160" in narrower
    assert not decoded
    assert not (tmp_path / "out").exists()


def test_a_cell_is_reused_only_while_all_that_decides_it_is_unchanged(sweep, download, toy, tmp_path, decoded):
    model, source, reference = shutil.copytree(download, tmp_path / "model"), tmp_path / "in", tmp_path / "gold"
    shutil.copy(toy.text / "test.en", source)
    shutil.copy(toy.text / "test.fr", reference)

    def count(*flags):
        decoded.clear()
        table = sweep("--grid beam=5", *flags, model=model, source=source, reference=reference).table()
        return len(decoded), table["beam beam=5"]["BLEU"]

    assert count("--limit 3")[0] == 3
    assert count("--limit 6")[0] == 3
    more, bleu = count()
    assert more == LINES - 6
    assert count("--batch-size 2 --search-max-rows 9 --shard-size 4") == (0, bleu)
    assert count("--max-len-b 3")[0] == LINES
    assert count("--tokenizer space")[0] == LINES
    assert count() == (0, bleu)  # going back loses nothing
    reference.write_text("x\n" * LINES)
    assert count() == (0, "0.00")
    source.write_text("ten " + source.read_text())
    assert count()[0] == LINES
    state = torch.load(model / "model.pt")
    state["model"]["decoder.layer_norm.bias"] += 0.01
    torch.save(state, model / "model.pt")
    assert count()[0] == LINES
    (shard,) = (cell_folders(tmp_path / "out")["beam beam=5"] / "shards").iterdir()
    shard.write_bytes(shard.read_bytes()[:50])
    assert count()[0] == LINES
    assert count()[0] == 0


@pytest.mark.fails_a_step
def test_a_failed_cell_loses_no_other_and_is_tried_again(sweep, tmp_path, decoded, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(fairseq_nucleus.PExactSearch, "keep_per_prefix", lambda *_: 1 / 0)
        result = sweep(GRID, "--shard-size 5")
    assert result.status == 3
    assert "2 of 5 cells failed" in result.text
    assert result.last_line.strip() == "p-exact p=0.9 beam=5: ZeroDivisionError: division by zero"
    assert decoded.count("p-exact") == 2 * 5  # a failed cell's other shards are skipped
    assert DYNAMIC in markdown_table(result.text)
    assert nucleus("report", tmp_path / "out").status == 0
    assert "| p-exact p=0.5 beam=5 | ZeroDivisionError" in (tmp_path / "out/report/report.md").read_text()
    decoded.clear()
    assert len(sweep(GRID).table()) == 5
    assert decoded == ["p-exact"] * 2 * LINES


def test_a_checkpoint_that_changes_during_the_sweep_stops_it(sweep, download, tmp_path, monkeypatch):
    model, load = shutil.copytree(download, tmp_path / "model"), checkpoint_utils.load_model_ensemble
    monkeypatch.setattr(checkpoint_utils, "load_model_ensemble", lambda *a: (model / "model.pt").touch() or load(*a))
    assert "model.pt changed during the sweep" in sweep(GRID, model=model).refusal()
    assert not list(tmp_path.glob("out/cells/*/*"))


def test_even_samples():
    assert even_sample(range(10), 4) == [0, 2, 5, 7]
    assert even_sample(range(3), 7) == even_sample(range(3), None) == [0, 1, 2]
    assert set(even_sample(range(3003), 25)) < set(even_sample(range(3003), 200))


def test_tuning_chooses_on_the_development_set(sweep, download, toy, tmp_path):
    """Its references are cut short, so that it prefers what is worse on the test set."""
    short = fairseq_nucleus.decode(download, toy.text / "valid.en", max_len_b=4)
    (tmp_path / "short").write_text("".join(line + "\n" for line in short))
    grid = "--grid search=beam,dynamic-beam max-len-b=9,4"
    table = sweep(grid, "--tune-on", toy.text / "valid.en", tmp_path / "short").table()
    assert list(table) == ["beam beam=5", "beam beam=5 max-len-b=4", "dynamic-beam p=0.6 beam=5 max-len-b=4"]
    assert float(table["beam beam=5"]["BLEU"]) > float(table["beam beam=5 max-len-b=4"]["BLEU"])
    assert [len(lines) for lines in outputs(tmp_path / "out/dev").values()] == [16] * 5
    assert nucleus("report", tmp_path / "out").status == 0
    markdown = (tmp_path / "out/report/report.md").read_text()
    assert "Of 2 cells of beam, the best on 16 lines of valid.en was beam beam=5 max-len-b=4, with 100.0" in markdown
    lost = {row["cell"]: row for row in section(markdown, "On the development set")}["beam beam=5 max-len-b=9"]
    assert lost["BLEU"] == f"{summary(tmp_path / 'out/dev', lost['cell'])['scores']['BLEU']:.1f}" != "100.0"
    assert "(tuning.svg)" in markdown
    shutil.rmtree(tmp_path / "out/dev")
    assert "lacks the cells that lost" in nucleus("report", tmp_path / "out").text


def test_an_ensemble_on_a_data_bin_equals_fairseq_generate(trained, toy, tmp_path):
    """The checkpoints' folder has no dictionary, as after fairseq-train."""
    first = shutil.copy(trained[2], tmp_path)
    paths = f"{first}:{tiny.checkpoint(tmp_path / 'random.pt', toy.data, tiny.TRANSFORMER)}"
    flags = f"--path {paths} --gen-subset valid --max-len-b 8 --search dynamic-beam --search-p 0.9 --post-process"
    result = nucleus("sweep", tmp_path, "--data-bin", toy.data, "--out", tmp_path / "out", flags, "--grid beam=5")
    assert result.table()[DYNAMIC]["lines"] == "16"
    assert "binarized references" in result.text
    assert outputs(tmp_path / "out")[DYNAMIC] == [texts[0] for texts in generate(toy.data, flags).texts("D").values()]
    examples = json.loads((tmp_path / "out/sweep.json").read_text())["examples"]
    assert [example["reference"] for example in examples] == (toy.text / "valid.fr").read_text().splitlines()


def test_a_data_bin_of_another_model_is_refused(download, toy, tmp_path):
    data = shutil.copytree(toy.data, tmp_path / "bin", ignore=shutil.ignore_patterns("*.pt"))
    command = "sweep", download, "--data-bin", data, "--out", tmp_path / "out"
    assert "has no split dev for en-fr" in nucleus(*command, "--tune-on dev").refusal()
    assert "has 13 lines, but there are 16" in nucleus(*command, "--reference", toy.text / "valid.fr").refusal()
    (data / "dict.fr.txt").write_text("".join(reversed((data / "dict.fr.txt").read_text().splitlines(True))))
    assert "dict.fr.txt is not the model's dictionary" in nucleus(*command).refusal()


def test_fairseq_generate_as_the_engine_gives_the_same(sweep, bart, tmp_path):
    """This model forces <s> and has settings of its own. The blank line must keep its place."""
    (tmp_path / "in").write_text("the first\n\nthe third line\nfour\n")
    kept = {}
    for engine in ("loaded", "fairseq-generate"):
        flags = f"--grid beam=5 --limit 3 --temperature 0.8 --engine {engine}"
        assert sweep(flags, model=bart.folder, source=tmp_path / "in", reference=tmp_path / "in", out=engine).table()
        (shard,) = (tmp_path / engine).glob("cells/*/shards/*")
        kept[engine] = shard.relative_to(tmp_path / engine), json.loads(shard.read_text())
        for result in kept[engine][1]:
            del result["seconds"], (result["trace"] or {"model_score": 0})["model_score"]
    assert kept["loaded"] == kept["fairseq-generate"]
    assert [bool(result["text"]) for result in kept["loaded"][1]] == [True, False, True]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--grid plane", "any of plain, cap5, reranked, small, or else words such as"),
        ("--grid serch=beam", "unknown setting serch: did you mean search?"),
        ("--grid search=p-exact search-p=0.5,2", "--search-p must be in (0, 1], got 2.0"),
        ("--grid unnormalized=yes", "--unnormalized must be true or false, got 'yes'"),
        ("--grid beam=1 beam=2", "names --beam once"),
        ("--grid search=beam,p-exact search-p=0.5", "in the cell 'beam p=0.5 beam=5', --search-p 0.5 needs"),
        (
            "--dry-run --grid "
            + " ".join(f"{name}={','.join(map(str, range(1, 1001)))}" for name in ("beam", "min-len", "seed")),
            "1,000,000,000 cells, beyond the limit of 10,000",
        ),
        ("--jobs 5000", "--jobs is beyond its limit of 1,000"),
        ("--beam 7", "--beam is also set by the grid 'small'"),
        ("--paper-cap 160", "--paper-cap 160 needs --grid plain or reranked"),
        ("--grid cap5 --paper-cap 160", "--paper-cap 160 needs --grid plain or reranked"),
        ("--grid cap5 --wide-limit 2", "no cell is wide"),
        ("--wide-limit 2 --tune-on a b", "does not go with --wide-limit"),
        ("--tune-on a", "--tune-on takes a source file and its references"),
        ("--limit 0", "--limit must be a whole number of at least 1"),
        ("--partition short", "--partition short needs --slurm"),
        ("--slurm --gpus 1 --cpu", "would lie idle"),
        ("--gen-subset valid", "--gen-subset valid needs --data-bin"),
        ("--data-bin .", "has no dict.en.txt"),
        ("--grid sampling=true --engine fairseq-generate", "use --engine loaded"),
        ("--post-process --bpe gpt2", "--post-process is for input that is already split"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_settings_are_refused_before_anything_is_written(sweep, tmp_path, flags, message):
    assert message in sweep(flags).refusal()
    assert not (tmp_path / "out").exists()


def test_other_folders_are_left_alone(sweep, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/notes").touch()
    assert "--out must be a new folder or that of a sweep" in sweep(GRID).refusal()
    (tmp_path / "out/sweep.json").write_text('{"format": 3}')
    assert "has format 3, and this version reads 2" in sweep(GRID).refusal()


def test_cells_of_one_model_each_have_their_own_precision(sweep, hesitant, toy, tmp_path):
    assert sweep("--cpu --grid search=dynamic-beam int8=false,true", model=hesitant).status == 0
    names = sorted((name for name in cell_folders(tmp_path / "out") if name.startswith("dynamic-beam")), key=len)
    full, coarse = ([trace["model_score"] for trace in traces(tmp_path / "out", name)] for name in names)
    records = fairseq_nucleus.decode(hesitant, toy.text / "test.en", search="dynamic-beam", output_format="jsonl")
    assert full == pytest.approx([record["trace"]["model_score"] for record in records], abs=1e-4)
    assert coarse != pytest.approx(full, abs=1e-4)


def test_a_language_model_s_own_grids_share_a_table_that_names_no_paper(gpt2, tmp_path):
    (tmp_path / "in").write_text("the\nhere\n")
    grids = "--grid beam=1 --grid search=penalty beam=1 --max-new-tokens 4 --metrics diversity"
    assert nucleus("sweep", gpt2.folder, grids, "--source", tmp_path / "in", "--out", tmp_path / "out").status == 0
    assert "adds nothing" in nucleus("report", tmp_path / "out", "--published webtext").text
    report = (tmp_path / "out/report/report.md").read_text("utf-8")
    assert "paper" not in report
    table = report.split("## Your settings")[1].split("##")[0]
    assert ("| beam beam=1" in table, "| penalty beam=1" in table) == (True, True)
    assert "\npenalty beam=1 & 2 & " in (tmp_path / "out/report/table.tex").read_text("utf-8")
    assert (tmp_path / "out/report/table.csv").read_text("utf-8-sig").startswith("cell,lines,diversity,")


def test_a_finished_cell_is_parsed_once(sweep, monkeypatch):
    assert sweep("--grid beam=5").status == 0
    checked, is_whole = [], CellFolder._is_whole
    monkeypatch.setattr(CellFolder, "_is_whole", lambda *args: checked.append(args[1]["id"]) or is_whole(*args))
    assert sweep("--grid beam=5").status == 0
    assert checked == list(range(tiny.TEST_LINES))
