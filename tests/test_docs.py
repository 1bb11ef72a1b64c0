"""The manual's links lead somewhere, its flags exist, and its examples run."""

import argparse
import doctest
import re
import shlex
import sys
from importlib import import_module
from unittest import mock

import pytest
import torch
from fairseq import options
from fairseq.dataclass.utils import gen_parser_from_dataclass
from fairseq.sequence_generator import SequenceGenerator
from fairseq.tasks.translation import TranslationConfig

from fairseq_nucleus import NucleusGenerator, decode, rerank
from fairseq_nucleus.backports import cache
from fairseq_nucleus.cli.main import COMMANDS
from fairseq_nucleus.importers.pretrained import Pretrained
from fairseq_nucleus.metrics.utilities import utility_named
from fairseq_nucleus.plugin.registries import RougeConfig
from fairseq_nucleus.plugin.user_dirs import import_user_dir
from fairseq_nucleus.settings.registry import REGISTRY, RULES
from tests.support.commands import ROOT, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FLAG = r"(?<![\w-])--[a-z][\w-]*"
# These belong to pip, and to the search and the rule that the manual's examples register.
NOT_OURS = {"--no-deps", "--search-margin", "--rule-window"}


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def read(page):
    return (ROOT / "docs" / page).read_text("utf-8")


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", read(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_of([*PAGES, ROOT / "CHANGELOG.md"])
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / name if name else page
        assert target.is_file()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in read(PAGES[0])] == []


def test_the_code_names_only_pages_that_exist():
    files = [*ROOT.glob("fairseq_nucleus/**/*.py"), *ROOT.glob("scripts/**/*.py"), *ROOT.glob("scripts/*.sh")]
    named = {name for file in files for name in re.findall(r"\bdocs/([\w-]+\.\w+)", file.read_text("utf-8"))}
    assert [name for name in named if not (ROOT / "docs" / name).is_file()] == []


def test_the_manual_stays_short():
    assert sum(len(read(page).split()) for page in PAGES) <= 20_000


@cache
def flags_of(command):
    if command == "fairseq-generate":
        parser = options.get_generation_parser()
        gen_parser_from_dataclass(parser, RougeConfig())
    elif command == "fairseq-train":
        parser = options.get_training_parser()
        gen_parser_from_dataclass(parser, TranslationConfig())
    else:
        import_user_dir(None)  # The searches bring flags of their own.
        parser = argparse.ArgumentParser()
        import_module(f"fairseq_nucleus.cli.{'import_' if command == 'import' else command}").add_arguments(parser)
    return {flag for flag in parser._option_string_actions if flag.startswith("--")}


@cache
def flags_of_the_scripts():
    files = [*ROOT.glob("scripts/*.sh"), *ROOT.glob("scripts/nucleus_scripts/benchmark/*.py")]
    return {flag for file in files for flag in re.findall(FLAG, file.read_text("utf-8"))}


@each_of(PAGES)
def test_every_flag_in_the_text_exists(page):
    known = NOT_OURS.union(flags_of_the_scripts(), *map(flags_of, (*COMMANDS, "fairseq-generate", "fairseq-train")))
    assert set(re.findall(FLAG, read(page))) - known == set()


@each_of(PAGES)
def test_each_command_is_shown_with_its_own_flags(page):
    commands = r"(?m)^    .*?(?:fairseq-nucleus (\w+)|(fairseq-generate|fairseq-train)) ([^|\n]*)"
    for ours, fairseqs, arguments in re.findall(commands, read(page).replace("\\\n", " ")):
        assert set(re.findall(FLAG, arguments)) - flags_of(ours or fairseqs) - NOT_OURS == set(), arguments


def test_the_reference_has_every_flag():
    listed = set(re.findall(FLAG, read("flags.md")))
    assert {command: missing for command in COMMANDS if (missing := flags_of(command) - listed)} == {}


def test_the_reference_lists_each_flag_under_a_command_that_takes_it():
    for section in read("flags.md").split("\n## ")[1:]:
        title, commands, entries = section.split("\n\n", 2)
        taken = set().union(*map(flags_of, re.findall(r"`([a-z][a-z-]*)`", commands)))
        assert set(re.findall(FLAG, entries)) - taken == set(), title


def python_examples(page):
    return re.findall(r"(?s)```python\n(.*?)```", read(page))


def run_examples(page, downloading=False):
    """The names that the page's examples define. Those that download a model run apart from the others."""
    names = {"__name__": __name__}
    for example in python_examples(page):
        if ("from transformers import" in example) == downloading:
            exec(example, names)
    return names


def test_every_page_with_python_has_a_test_below():
    tested = ["design.md", "language-models.md", "own-search.md", "python.md", "rerank.md"]
    assert [page.name for page in PAGES if python_examples(page)] == tested


def test_the_examples_for_python_and_for_your_own_search(t5, bart, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t5").symlink_to(t5.folder)
    (tmp_path / "bart").symlink_to(bart.folder)
    names = run_examples("python.md")
    assert len(names["translations"]) == len(names["sentences"])
    assert len(names["french"]) == 2
    assert len(names["summaries"]) == 1
    assert len(names["batches"]) == 2
    assert names["best"]["trace"]["exact"] is not None
    assert (len(names["german"]), names["future"].done()) == (2, True)
    with mock.patch.dict(REGISTRY), mock.patch.dict(RULES):
        margin, rule = map(run_examples("own-search.md").get, ("MarginSearch", "NoStutter"))
        assert decode("t5", ["the cat"], search="margin", search_margin=3, max_len_b=4) != [""]
    hub, sample = names["model"], names["sample"]
    settings = {"search_strategy": margin(hub.tgt_dict), "beam_size": 5, "max_len_b": 30}
    ours, theirs = (
        kind(hub.models, hub.tgt_dict, **settings).generate(hub.models, sample)[0][0]["tokens"].tolist()
        for kind in (NucleusGenerator, SequenceGenerator)
    )
    assert ours == theirs
    varied = NucleusGenerator(hub.models, hub.tgt_dict, rules=[rule(hub.tgt_dict)], **settings).generate(None, sample)
    assert varied[0][0]["tokens"].diff().all()
    assert not torch.tensor(ours).diff().all()


def test_the_examples_of_the_design_page(tmp_path):
    from tests.support.families import save_family

    names = run_examples("design.md")
    assert names["patient"].explicit() == {"beam": 4, "patience": 2}
    pytest.importorskip("transformers", "5")  # Earlier ones save no tokenizer.json for this model.
    save_family("mbart-25", tmp_path / "norms first")
    assert names["convert"](Pretrained(str(tmp_path / "norms first"))).settings["decoder_normalize_before"]


def test_the_call_of_rerank():
    assert run_examples("rerank.md")["best"] == ["Morgen!"]


@pytest.mark.hub
def test_the_example_for_transformers():
    pytest.importorskip("transformers", "5")
    names = run_examples("language-models.md", downloading=True)
    assert names["searched"].shape[1] > names["prompt"].input_ids.shape[1] < names["penalized"].shape[1]


@pytest.mark.hub
@pytest.mark.slow
def test_the_scorer_with_an_embedding_model():
    lists = [["Il pleut.", "Le chat dort."], ["猫在睡觉。", "下雨了。"]]
    scorer = run_examples("rerank.md", downloading=True)["similarity"]
    assert rerank(lists, ["The cat sleeps.", "It is raining."], scorer=scorer) == ["Le chat dort.", "下雨了。"]


@pytest.mark.hub
@pytest.mark.slow
def test_the_utility_with_an_embedding_model(hesitant, tmp_path, monkeypatch):
    (tmp_path / "embedded.py").write_text(python_examples("own-search.md")[-1], "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    matrix = utility_named("embedded:cosine")(["Le chat dort.", "Le chat sommeille.", "Il pleut."], "The cat sleeps.")
    assert matrix[0][1] > matrix[0][2]
    settings = {"search": "consensus", "search_p": 0.99, "search_samples": 9, "temperature": 3, "max_len_b": 8}
    assert decode(hesitant, ["one two"], **settings, search_utility="embedded:cosine") != [""]


def shell_examples(page):
    """Each command after a `$`, with the output that is shown below it."""
    return re.findall(r"(?m)^    \$ ((?:.*\\\n)*.*)\n((?:    (?!\$ ).*\n)*)", read(page))


@pytest.fixture
def readers_folder(tmp_path):
    """It has the files that the manual says a reader has."""
    pairs = [line.split("\t") for line in read(ROOT / "scripts/nucleus_scripts/demo_pairs.tsv").splitlines()]
    for side, name in enumerate(("input.en", "reference.fr")):
        (tmp_path / name).write_text("".join(f"{pair[side]}\n" for pair in pairs), "utf-8")
    (tmp_path / "my_searches").mkdir()
    (tmp_path / "my_searches/__init__.py").write_text(python_examples("own-search.md")[0], "utf-8")
    return tmp_path


@pytest.mark.hub
@pytest.mark.slow
@each_of([page for page in PAGES if shell_examples(page)])
def test_the_commands_print_what_is_shown(page, readers_folder):
    """As in a doctest, `...` in the shown output stands for any text."""
    python = shlex.quote(sys.executable)
    commands = f"""set -o pipefail
    fairseq-nucleus() {{ {python} -m fairseq_nucleus "$@"; }}
    fairseq-generate() {{ {python} -m fairseq_cli.generate "$@"; }}
    """
    for command, shown in shell_examples(page):
        script = f"{commands}{{ {command}\n}} 2> log || {{ cat log; exit 1; }}"
        printed = run("bash -c", shlex.quote(script), cwd=readers_folder, env={"PYTHONPATH": str(ROOT)})
        assert printed.status == 0, printed.text
        leeway = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(shown, printed.text, leeway), f"{command}\n{printed.text}"
