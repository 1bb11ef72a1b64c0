"""What a new process imports, and that fairseq is hooked in whatever the order."""

import shlex

import pytest

from tests.support.commands import ROOT, nucleus, python

HOOKED = """
from fairseq import options, models
assert "--search-p" in options.get_generation_parser().format_help() and "nucleus_t5" in models.MODEL_REGISTRY
"""


@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "--version",
        "decode --help",
        "sweep -h",
        "score -i README.md --reference README.md --metrics bleu rouge",
    ],
)
def test_these_import_neither_torch_nor_fairseq_and_print_the_same(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.chdir(ROOT)
    result = python("-X importtime -m fairseq_nucleus", command)
    lines = result.text.splitlines()
    imported = {line.split("|")[-1].strip() for line in lines if line.startswith("import time")}
    assert "fairseq_nucleus.cli.main" in imported
    assert not {"torch._C", "fairseq.tasks"} & imported
    assert [line for line in lines if not line.startswith("import time")] == nucleus(command).text.splitlines()


@pytest.mark.parametrize(
    "imports",
    [
        "import fairseq, fairseq_nucleus",
        "import sys, fairseq_nucleus; assert not {'torch', 'fairseq'} & set(sys.modules)",
        "from fairseq_nucleus.baselines import EtaSampling",
        "import fairseq_nucleus.decoders",
    ],
)
def test_either_order_of_import_hooks_fairseq_in(imports):
    result = python("-c", shlex.quote(imports + HOOKED), cwd=ROOT)
    assert result.status == 0, result.text
