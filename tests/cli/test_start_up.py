"""What a new process imports, and that fairseq is hooked in whatever the order."""

import re
import shlex

import pytest

from fairseq_nucleus.cli.main import _parse
from fairseq_nucleus.settings.builtin import for_help
from fairseq_nucleus.settings.decode import DecodeSettings
from fairseq_nucleus.settings.generator import PenaltySettings
from fairseq_nucleus.settings.registry import REGISTRY
from tests.support.builds import without_notice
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
    assert not {"torch", "fairseq", "unittest.mock"} & imported
    assert [line for line in lines if not line.startswith("import time")] == nucleus(command).text.splitlines()


@pytest.mark.parametrize(
    "imports",
    [
        "import fairseq, fairseq_nucleus",
        "import sys, fairseq_nucleus; assert not {'torch', 'fairseq'} & set(sys.modules)",
        "from fairseq_nucleus.baselines import EtaSampling",
        "import fairseq_nucleus.generator",
    ],
)
def test_either_order_of_import_hooks_fairseq_in(imports):
    result = python("-c", shlex.quote(imports + HOOKED), cwd=ROOT)
    assert result.status == 0, result.text


def test_a_quiet_decoder_is_silent_and_leaves_the_programs_logging_alone(download):
    script = (
        "import logging, sys, fairseq_nucleus; root = logging.getLogger(); before = root.level, root.handlers[:];"
        "decoder = fairseq_nucleus.TextDecoder(sys.argv[1], quiet=True);"
        "print(decoder(['one']), (root.level, root.handlers) == before);"
        "logging.basicConfig(level=logging.INFO); print(decoder(['two'], beam=2), decoder.submit('ten').result())"
    )
    result = python("-c", shlex.quote(script), download, cwd=ROOT)
    assert without_notice(result.text) == "['un'] True\n['deux'] dix\n"


def test_the_declarations_for_help_are_those_of_the_searches():
    def flags(search):
        return search.sampling, {n: s for n, s in search.settings.items() if n not in PenaltySettings.declared()}

    assert {search.name: flags(search) for search in for_help()} == {n: flags(s) for n, s in REGISTRY.items()}


def test_decodes_help_opens_with_examples_and_a_dozen_flags_and_groups_the_rest():
    opening, *sections = re.split(r"(?m)^(?=\S.*:$)", nucleus("decode --help").text)
    assert opening.startswith("usage:")
    assert sections[0].startswith("examples:")
    examples = re.findall(r"(?m)^  fairseq-nucleus (.*)", sections[0].replace("\\\n", ""))
    assert len(examples) == 4
    for example in examples:
        DecodeSettings.pick(vars(_parse(shlex.split(example))))
    flags = [re.findall(r"(?m)^  (--[\w-]+)", section) for section in sections[3:]]  # after MODEL, -i and -o
    assert len(flags[0]) == 12
    assert {"--search", "--beam", "--source-lang", "--jobs"} <= set(flags[0])
    assert max(map(len, flags)) <= 25


def test_a_command_spares_the_garbage_collector_its_imports_and_leaves_it_on():
    script = (
        "import gc; from fairseq_nucleus.cli import main, path; main.main(['path']);"
        "print(gc.isenabled(), gc.get_freeze_count() > 1000)"
    )
    assert python("-c", shlex.quote(script), cwd=ROOT).text.endswith("True True\n")
