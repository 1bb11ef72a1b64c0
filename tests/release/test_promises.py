"""A program written against a release keeps working, and what was stored with it opens whole."""

import json
import re
import shutil
from pathlib import Path

import pytest
import sacrebleu

from fairseq_nucleus.backports import cache, zip
from tests.release import cases, record, surface
from tests.support.commands import ROOT, nucleus
from tests.support.sweeps import cell_folders, outputs, summary

RELEASES = ("99d8873", "e942939", "4fa68b4")
SACREBLEU = "version:2.6.0"  # in its signatures


@cache
def recorded(release, name):
    path = Path(__file__).with_name(release) / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def of_each_release(keys_of):
    return [(release, key) for release in RELEASES for key in keys_of(release)]


@pytest.fixture
def stored(release, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name(release), tmp_path / "stored"))


def assert_callable_as(now, before):
    """Every call that `before` allowed is allowed, and means the same."""
    if before is None:
        return
    positional = [parameter for parameter in before if parameter[1] in surface.BY_POSITION]
    assert now[: len(positional)] == positional
    assert all(parameter in now for parameter in before if parameter[1] == "KEYWORD_ONLY")
    assert {kind for _, kind, _ in before if kind.startswith("VAR")} <= {kind for _, kind, _ in now}
    assert all(
        default is not None or kind.startswith("VAR") or [name, kind, None] in before for name, kind, default in now
    )


def assert_kept(now, before):
    """`now` may have more keys, and its scores may differ by rounding."""
    if isinstance(before, dict):
        for key, value in before.items():
            assert_kept(now[key], value)
    elif isinstance(before, list):
        for pair in zip(now, before, strict=True):
            assert_kept(*pair)
    else:
        assert now == (pytest.approx(before, abs=1e-3) if isinstance(before, float) else before)


def assert_records_kept(now, before, flags):
    """--keep-placeholders now keeps code too, and uses no stand-in that the model cannot read. No flag undoes that."""
    if "--keep-placeholders" in flags:
        assert "it lacks '{name}'" in str(now[1]["warnings"])
        assert "it lacks '`acme init`'" in str(now[3]["warnings"])
        now, before = ([one for line, one in enumerate(each) if line not in (1, 3)] for each in (now, before))
    assert_kept(now, before)


@pytest.mark.parametrize(
    ("release", "path"), of_each_release(lambda release: recorded(release, "surface").get("names", ()))
)
def test_every_name_and_argument_stays(release, path):
    now, before = surface.describe(path), recorded(release, "surface")["names"][path]
    assert_callable_as(now["parameters"], before["parameters"])
    for name, parameters in before["members"].items():
        assert_callable_as(now["members"][name], parameters)


@pytest.mark.parametrize(("release", "command"), of_each_release(lambda release: recorded(release, "surface")["flags"]))
def test_every_flag_stays(release, command):
    assert set(recorded(release, "surface")["flags"][command]) <= set(surface.flags_of(command))


def test_every_extra_stays():
    extras = (ROOT / "setup.cfg").read_text().split("[options.extras_require]")[1].split("\n[")[0]
    assert {"bench", "dev", "experiments", "mauve"} <= set(re.findall(r"(?m)^(\w+) =", extras))


def test_every_documented_keyword_of_the_generator_stays():
    from fairseq_nucleus import NucleusGenerator
    from tests.support.tables import TableModel

    model = TableModel.random(0)
    lengths = {"max_len_a": 1, "max_len_b": 7, "min_len": 2, "normalize_scores": True, "len_penalty": 0.5}
    scores = {"unk_penalty": 3, "temperature": 2, "no_repeat_ngram_size": 4, "lm_model": model, "lm_weight": 0.25}
    ours = {"nbest": 2, "print_alignment": None, "force_bos": True, "int8": False, "max_rows": 9, "trace": None}
    tasks = {"search_strategy": None, "eos": 5, "symbols_to_strip_from_output": [6]}
    generator = NucleusGenerator([model], model.words, beam_size=3, **lengths, **scores, **ours, **tasks)
    assert generator.symbols_to_strip_from_output == {5, 6}
    assert generator.signature.startswith(
        "search:beam|beam:3|nbest:2|rerank:lenpen=0.5|min-len:2|max-len:1x+7|temperature:2|unkpen:3|no-repeat:4|"
        "lm-weight:0.25|force-bos:yes|precision:float32|"
    )


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize(("release", "run"), of_each_release(lambda release: recorded(release, "decodes")))
def test_its_model_folders_give_the_same_text_scores_and_signatures(release, run):
    upgraded = " ".join([run, *(step for start, step in cases.UPGRADES.items() if run.startswith(start))])
    now, before = record.decode(*upgraded.split(" ", 1), Path("out")), recorded(release, "decodes")[run]
    assert now["signature"] == before["signature"]
    assert_records_kept(now["records"], before["records"], run)


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize(("release", "model"), of_each_release(lambda release: recorded(release, "rescores")))
def test_given_texts_get_the_same_scores(release, model):
    assert_kept(record.rescore(model), recorded(release, "rescores")[model])


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize(("release", "name"), of_each_release(lambda release: recorded(release, "programs")))
def test_programs_written_against_it_give_the_same(release, name):
    assert_kept(record.run_program(name), recorded(release, "programs")[name])


def unfinished_outputs(release):
    return [name for name in cases.RESUMES if (Path(__file__).with_name(release) / f"{name}.nucleus-partial").exists()]


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize(("release", "output"), of_each_release(unfinished_outputs))
def test_its_unfinished_runs_resume(release, output):
    model, flags = cases.RESUMES[output]
    result = nucleus("decode", model, "-i", f"{model}.txt", "--cpu --output-format jsonl -o", output, flags)
    assert re.search(r"resuming after [13] (lines|sentences)", result.text), result.text
    records = [json.loads(line) for line in Path(output).read_text("utf-8").splitlines()]
    assert_records_kept(records, recorded(release, "decodes")[f"{model} {flags}"]["records"], flags)


@pytest.mark.slow
@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize("release", ["4fa68b4"])
def test_workers_finish_what_one_process_began_unless_it_split_sentences(release):
    def finish(output):
        model, flags = cases.RESUMES[output]
        return nucleus("decode", model, "-i", f"{model}.txt", "--cpu --jobs 1 --output-format jsonl -o", output, flags)

    assert "resuming after 3 lines" in finish("toy.jsonl").text
    records = [json.loads(line) for line in Path("toy.jsonl").read_text("utf-8").splitlines()]
    assert_kept(records, recorded(release, "decodes")[" ".join(cases.RESUMES["toy.jsonl"])]["records"])
    assert "had no workers" in finish("split.jsonl").refusal()


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize(("release", "output"), of_each_release(lambda release: recorded(release, "chunked")))
def test_its_finished_chunks_are_joined_with_the_rest(release, output, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))  # The worker needs it where the package is not installed.
    result = nucleus("decode", cases.CHUNKED[output], "--cpu -o", output)
    assert "resuming after 2 lines" in result.text, result.text
    assert record.lines_of(output) == recorded(release, "chunked")[output]


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize(("release", "name"), of_each_release(lambda release: recorded(release, "merged")))
def test_its_parts_merge_also_with_one_that_is_finished_now(release, name):
    assert_kept(record.merge(name, "1"), recorded(release, "merged")[name])
    result = record.decode_shard(name, 1, f"{name}.again")
    assert "resuming after 1 lines" in result.text, result.text
    assert_kept(record.merge(name, "again"), recorded(release, "merged")[name])


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize("release", ["4fa68b4"])
def test_a_shard_that_had_not_begun_joins_its_parts_after_the_upgrade_step(release):
    assert record.decode_shard("prose", 1, "prose.new").status == 0
    assert "are of different runs" in nucleus("merge prose.0 prose.new -o merged").refusal()
    assert record.decode_shard("prose", 1, "prose.new --raw").status == 0
    assert record.merge("prose", "new") == recorded(release, "merged")["prose"]


WITH_JUDGES = [release for release in RELEASES if recorded(release, "judged")]


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize("release", WITH_JUDGES)
def test_a_server_is_asked_only_what_it_has_not_answered(release):
    before = recorded(release, "judged")
    with record.judge_server() as server:
        assert_kept(record.judge(cases.SERVED_JUDGE, "--limit 6"), before["half"])
        assert server.requests == []
        assert_kept(record.judge(cases.SERVED_JUDGE), before["whole"])
        assert len(server.requests) == before["further questions"] > 0


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize("release", WITH_JUDGES)
def test_a_local_judge_is_not_asked_again_and_its_result_stays_in_the_report(release):
    answers = Path("chat-sweep/judge/answers.jsonl")
    before = answers.read_bytes()
    assert nucleus("report chat-sweep").status == 0
    assert "judged by chat" in Path("chat-sweep/report/report.md").read_text("utf-8")
    assert_kept(record.judge(cases.LOCAL_JUDGE), recorded(release, "judged")["local"])
    assert answers.read_bytes() == before


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize("release", WITH_JUDGES)
def test_a_sheet_that_was_handed_out_is_read_with_its_key(release):
    assert_kept(record.judge(cases.FILLED), recorded(release, "judged")["filled"])


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize("release", WITH_JUDGES)
def test_its_unfinished_sweep_of_a_chat_model_decodes_only_the_rest():
    whole, unfinished = Path("chat-sweep"), Path("unfinished-chat-sweep")
    table = nucleus(cases.CHAT_SWEEP, unfinished, "--dry-run").table()
    assert {name: row["to decode"] for name, row in table.items()} == dict.fromkeys(cell_folders(whole), "3")
    assert nucleus(cases.CHAT_SWEEP, unfinished).status == 0
    assert outputs(unfinished) == outputs(whole)


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize("release", RELEASES)
def test_a_trace_has_its_fields_and_values():
    record.decode("toy", f"{cases.TRACE} --search-trace new.jsonl", Path("out"))
    now, before = (list(map(json.loads, Path(name).read_text().splitlines())) for name in ("new.jsonl", "trace.jsonl"))
    assert_kept(now, before)


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize("release", RELEASES)
def test_its_sweep_reports_whole():
    assert nucleus("report sweep").status == 0
    before = Path("report.md").read_text().replace(SACREBLEU, f"version:{sacrebleu.__version__}")
    before = re.sub(r"(?m)^(!\[.*)\n\n.*", r"\1", before)  # A plot's caption describes today's drawing.
    assert set(before.splitlines()) <= set(Path("sweep/report/report.md").read_text().splitlines())


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize("release", RELEASES)
def test_its_unfinished_sweep_decodes_only_the_rest():
    whole, unfinished = Path("sweep"), Path("unfinished-sweep")
    table = record.sweep("unfinished-sweep --dry-run").table()
    assert {name: row["to decode"] for name, row in table.items()} == dict.fromkeys(cell_folders(whole), "4")
    assert record.sweep(unfinished).status == 0
    assert outputs(unfinished) == outputs(whole)
    for name in outputs(whole):
        now, before = summary(unfinished, name), summary(whole, name)
        metrics = before["metrics"].replace(SACREBLEU, f"version:{sacrebleu.__version__}")
        assert_kept(now, {**before, "seconds": now["seconds"], "metrics": metrics})
