"""Every search, family and command gives the CPU's text."""

import math
import shlex

import pytest
import torch
from fairseq.models import BaseFairseqModel

from fairseq_nucleus import BeamSearch, NucleusGenerator, decode
from fairseq_nucleus.alignment import aligner, links
from fairseq_nucleus.backports import zip
from fairseq_nucleus.runner.kv_cache import KVCache
from fairseq_nucleus.settings.registry import searches
from fairseq_nucleus.version import USER_DIR
from tests.support import tiny
from tests.support.commands import call, nucleus
from tests.support.families import BUILDERS, ENGLISH, save_family
from tests.support.llamas import NETWORKS
from tests.support.sweeps import outputs
from tests.support.tables import assert_same, random_sources, sample_of

LINES = ENGLISH[:4]
SEARCHES = [
    *({"search": name} for name in searches()),
    {"search": "consensus", "search_samples": 6, "search_p": 0.2, "search_utility": "chrf"},
    {"search": "p-exact", "beam": 8, "unnormalized": True, "repetition_penalty": 1.2, "penalty_target_len": 3},
    *(
        {"sampling": True, "beam": 2, f"sampling_{name}": value}
        for name, value in {"topk": 5, "topp": 0.9, "typical": 0.8, "eta": 0.01, "epsilon": 0.02, "mirostat": 3}.items()
    ),
]


def assert_as_on_the_cpu(gpu, folder, **settings):
    settings = {"max_new_tokens": 5, "search_max_rows": 10, "output_format": "jsonl", "quiet": True, **settings}
    before = gpu.work_done()
    here = decode(folder, LINES, cpu=True, **settings)
    assert gpu.work_done() == before
    there = decode(folder, LINES, **settings)
    assert gpu.work_done() > before
    for ours, expected in zip(there, here, strict=True):
        assert (ours["text"], ours["score"]) == (expected["text"], pytest.approx(expected["score"], abs=1e-3))
        assert ours["nbest"][0].get("alignment") == expected["nbest"][0].get("alignment")


@pytest.mark.parametrize("settings", SEARCHES, ids=str)
def test_every_search(gpt2, bart, gpu, settings):
    assert_as_on_the_cpu(gpu, gpt2.folder, **settings)
    if "sampling" not in settings:
        assert_as_on_the_cpu(gpu, bart.folder, **settings)


@pytest.mark.parametrize("name", [name for name in BUILDERS if " with " not in name])
def test_every_family(gpu, name, tmp_path):
    languages = save_family(name, tmp_path / "origin").languages
    assert_as_on_the_cpu(gpu, tmp_path / "origin", search="dynamic-beam", print_alignment=True, **languages)


@pytest.mark.parametrize("family", ["bart", "gpt2"])
def test_words_and_their_links(gpu, family, request, monkeypatch):
    monkeypatch.setattr(aligner, "_LEAST_FOUND", 0)  # Random heads then count as aligning.
    monkeypatch.setattr(links, "_LINKED", 0.1)
    settings = {"words": True, "max_new_tokens": 5, "raw": True}
    if family == "gpt2":
        settings["prompt_template"] = "Say {source}:"
    folder = request.getfixturevalue(family).folder
    here, there = (
        [word for one in decode(folder, LINES, cpu=cpu, **settings) for word in one["words"]] for cpu in (True, False)
    )
    assert any(word["source"] for word in there)
    assert there == [{**word, "confidence": pytest.approx(word["confidence"], abs=1e-3)} for word in here]


@pytest.mark.parametrize("kind", NETWORKS)
def test_every_kind_of_llama(llamas, gpu, kind):
    assert_as_on_the_cpu(gpu, llamas(kind).folder, search="dynamic-beam", chat=True, min_len=8, max_new_tokens=8)


@pytest.mark.parametrize("search", ["beam", "dynamic-beam", "contrastive"])
def test_rows_that_share_one_copy_of_their_past(t5, gpt2, gpu, search, monkeypatch):
    shared, plan = [], KVCache._line_for_each_request
    monkeypatch.setattr(KVCache, "_line_for_each_request", lambda *args: shared.append(plan(*args)) or shared[-1])
    for model in (t5, gpt2):
        for least in (math.inf, 0):
            monkeypatch.setattr("fairseq_nucleus.runner.kv_cache._SMALL_COPY_BYTES", least)
            shared.clear()
            assert_as_on_the_cpu(gpu, model.folder, search=search, min_len=10, max_new_tokens=10)
            assert any(shared) == (least == 0)


def test_control_over_the_output(bart, gpu, tmp_path):
    (glossary := tmp_path / "glossary").write_text("the,潮汐\n", "utf-8")
    (bans := tmp_path / "bans").write_text("\n".join(decode(bart.folder, LINES, max_new_tokens=12)), "utf-8")
    for settings in (
        {"glossary": glossary, "ban": bans, "stop": "q", "search": "dynamic-beam", "max_new_tokens": 12},
        {"diverse_beam_groups": 3, "search": "dynamic-beam"},
        {"diversity_rate": 0.5, "search": "dynamic-beam"},
    ):
        assert_as_on_the_cpu(gpu, bart.folder, **settings)


def test_a_users_search_an_ensemble_and_the_general_path(toy, gpu):
    class Margin(BeamSearch):
        def keep_per_sentence(self, frontier, ranked):
            return (ranked >= ranked[:, :1] - 1 - frontier.lprobs.amax().exp() * 0).sum(1)

    for kinds in ([tiny.TRANSFORMER] * 2, [tiny.TRANSFORMER, tiny.OTHER_ARCHITECTURES["lightconv"]]):
        found = []
        for device in ("cpu", gpu.DEVICE):
            models = [tiny.build(toy.data, kind, seed)[0].to(device) for seed, kind in enumerate(kinds)]
            words = models[0].decoder.dictionary
            generator = NucleusGenerator(models, words, Margin(words), max_len_a=1, max_len_b=1, max_rows=8)
            found.append(generator.generate(models, sample_of(random_sources(0, 6, size=24))))
        assert_same(*found, 1e-3)


def test_every_command(t5, gpu, tmp_path):
    (source := tmp_path / "source").write_text("\n".join(LINES))
    expected = decode(t5.folder, LINES, max_len_b=5, cpu=True)
    prepared = nucleus("prepare", t5.folder, "--source", source, "--dest", tmp_path / "bin")
    before, flags = gpu.work_done(), "--search beam --max-len-b 5 --batch-size 2"
    command = shlex.join(shlex.split(prepared.last_line)[1:])
    printed = call("fairseq_cli.generate", "cli_main", command, flags, "--num-workers 0")
    assert [texts[0] for texts in printed.texts("D").values()] == expected
    assert gpu.work_done() > before
    model = t5.folder, "--path", t5.folder / "model.pt", "--bpe nucleus --buffer-size 4 --user-dir", USER_DIR
    printed = call("fairseq_cli.interactive", "cli_main", *model, flags, "--input", source)
    assert [texts[0] for texts in printed.texts("D").values()] == expected
    hub = BaseFairseqModel.from_pretrained(str(t5.folder)).to(gpu.DEVICE)
    assert hub.translate(LINES, search="beam", max_len_b=5) == expected
    assert hub.generate([hub.encode(LINES[0])], search="beam", max_len_b=1)[0][0]["tokens"].device == gpu.DEVICE
    files = "--source", source, "--reference", source, "--out", tmp_path / "sweep"
    assert nucleus("sweep", t5.folder, *files, "--grid search=beam --max-len-b 5").status == 0
    assert outputs(tmp_path / "sweep")["beam beam=5"] == expected
    checked = nucleus("check", t5.folder, "--sentences 2")
    assert (checked.status, f" {gpu.DEVICE.type} (" in checked.text) == (0, True), checked.text


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_half_precision(t5, bart, llamas, gpu, precision):
    for model in (t5, bart, llamas("gemma2")):
        settings = {"beam": 1, "max_new_tokens": 1, "output_format": "jsonl"}
        full, half = (
            [r["score"] for r in decode(model.folder, LINES, **settings, **more)] for more in ({}, {precision: True})
        )
        assert 0 < (torch.tensor(full) - torch.tensor(half)).abs().median() < 0.2
