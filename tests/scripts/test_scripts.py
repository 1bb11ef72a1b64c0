import sys
from importlib.util import find_spec

import pytest
import torch

from tests.support.commands import ROOT, run
from tests.support.hugging_face import PAIRS

OWN_PYTHON = {"PYTHON": sys.executable}


@pytest.fixture
def benchmark_script(tmp_path):
    for side, name in enumerate(("source", "reference")):
        (tmp_path / name).write_text("".join(pair[side] + "\n" for pair in PAIRS), "utf-8")
    files = "--source source --reference reference --every 12 --work work --cpu"
    return lambda *flags: run(ROOT / "scripts/benchmark.sh", *flags, files, env=OWN_PYTHON, cwd=tmp_path)


@pytest.mark.slow
def test_the_benchmark_compares_with_peers_and_resumes(bart, benchmark_script):
    peers = ["stock", "transformers", *(["ctranslate2"] if find_spec("ctranslate2") else [])]
    sizes = "--batch-sizes ours=1,3 stock=3 transformers=3 ctranslate2=3"
    arguments = (bart.folder, "--metric rouge --repeats 1", sizes, "--only beam p-exact-320-floor", *peers)
    table = benchmark_script(*arguments).table()
    assert [ratio.split()[1] for ratio in table["beam"]["speed"].split(", ")] == peers
    assert 0 < int(table["beam"]["rows"]) < int(table["stock"]["rows"])
    assert 0 < int(table["beam"]["passes"]) < int(table["beam"]["rows"])
    assert table["p-exact-320-floor"]["seconds"] == ""
    assert benchmark_script(*arguments).table() == table  # the same seconds, so nothing ran again


@pytest.mark.slow
def test_the_benchmark_on_a_random_transformer(t5, benchmark_script):
    flags = "--random-transformer 4 --repeats 2 --batch-sizes ours=default --only"
    assert benchmark_script(t5.folder, flags, "beam").table()["beam"]["rows"] == str(3 * (1 + 4 * 5))
    assert "a model that came from Hugging Face" in benchmark_script(t5.folder, flags, "transformers").refusal()


@pytest.mark.slow
def test_the_benchmark_runs_an_earlier_commit_as_a_peer(t5, benchmark_script):
    flags = "--random-transformer 4 --repeats 1 --only beam --against"
    table = benchmark_script(t5.folder, flags, "e942939").table()
    assert table["beam"]["speed"].endswith("x beam@e942939")
    assert table["beam"]["rows"] == table["beam@e942939"]["rows"]
    assert "--against needs a commit of this clone" in benchmark_script(t5.folder, flags, "nowhere").refusal()


@pytest.mark.skipif(torch.cuda.is_available(), reason="the script itself would start")
def test_the_gpu_script_needs_a_gpu():
    assert "sees no CUDA device" in run(ROOT / "scripts/test_gpu.sh", env=OWN_PYTHON).refusal()


@pytest.mark.slow
def test_the_gpu_script_runs_every_part_without_a_download(tmp_path):
    """A stand-in for Python claims to see a GPU, and then all of it runs on the CPU."""
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\ncase "$2" in *cuda*) exit;; esac\nexec {sys.executable} "$@"')
    python.chmod(0o755)
    smaller = "--made-up-lines 4 --random-shape 16,2,1,50,6 --batch-sizes stock=4"
    result = run(ROOT / "scripts/test_gpu.sh", smaller, env={"PYTHON": str(python)})
    assert result.status == 0, result.text[-3000:]
    assert result.text.count("outputs equal fairseq's") == 2
    assert result.table()["beam"]["rows"] == result.table()["beam-no-graphs"]["rows"] == str(4 * (1 + 30 * 5))


@pytest.mark.hub
@pytest.mark.slow
def test_the_demo_translates(tmp_path):
    result = run(ROOT / "scripts/demo.sh", tmp_path, env=OWN_PYTHON)
    assert result.status == 0, result.text[-2000:]
    rows = [line.rsplit(maxsplit=3) for line in result.text.splitlines()[-6:-2]]
    assert [row[0] for row in rows] == ["stock beam 5", "p-exact", "dynamic-beam", "penalty"]
    assert all(float(row[1]) > 40 for row in rows)
    assert float(rows[2][3]) < 3


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"CXX": "no-such-compiler"}, "needs a C++ compiler"),
        ({"BASE_PYTHON": "false", "CXX": "sh"}, "Python 3.10 to 3.12"),
    ],
)
def test_setup_says_what_is_missing(tmp_path, environment, message):
    assert message in run(ROOT / "scripts/setup.sh", env={"VENV": str(tmp_path / "venv"), **environment}).refusal()
