import gc
import logging
import os
import pwd
import shutil
from types import SimpleNamespace

import huggingface_hub.constants
import pytest
import submitit  # noqa: F401  (its import closes all log handlers, and later absl's would close pytest's stream)
import torch
from fairseq.data import Dictionary

from fairseq_nucleus import TextDecoder, devices
from fairseq_nucleus.backports import cache
from fairseq_nucleus.runner.fast import FastRunner
from fairseq_nucleus.version import USER_DIR
from tests.support import quick_hydra, tiny
from tests.support.commands import call, nucleus, python


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    if item.get_closest_marker("slurm") and "NUCLEUS_TEST_PARTITION" not in os.environ:
        pytest.skip("scripts/test_slurm.sh runs this")


@pytest.fixture(scope="session", autouse=True)
def quick_commands():
    """Tiny models gain nothing from threads, nor from collecting among the libraries' objects."""
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    gc.freeze()
    gc.set_threshold(50_000)
    quick_hydra.install()


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """Imported models stay out of the user's cache. Downloads are still shared."""
    monkeypatch.setenv("HF_HOME", huggingface_hub.constants.HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path.with_name(f"{tmp_path.name}-cache")))


@pytest.fixture
def without_home(monkeypatch):
    """As in a container that runs under a user id which it does not know."""
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)


@pytest.fixture
def as_accelerator(monkeypatch):
    """Take the code paths of a GPU, on the CPU."""
    monkeypatch.setattr(devices, "is_host", lambda device: False)


@pytest.fixture
def drafting(monkeypatch):
    """Tiny models get drafts, as larger ones do."""
    monkeypatch.setattr("fairseq_nucleus.runner.fast._LEAST_WEIGHTS_TO_DRAFT", 0)


@pytest.fixture(params=["host", "accelerator"])
def either_device(request):
    if request.param == "accelerator":
        request.getfixturevalue("as_accelerator")


@pytest.fixture(autouse=True)
def no_step_fails(request):
    """The engine retries a failed step with fewer sentences, or without graphs, which would hide a fault."""
    failures, logger = [], logging.getLogger("fairseq_nucleus")

    def note(record):
        if "a step failed" in record.getMessage() or "without graphs" in record.getMessage():
            failures.append(record.getMessage())
        return True

    logger.addFilter(note)
    yield
    logger.removeFilter(note)
    assert bool(failures) == bool(request.node.get_closest_marker("fails_a_step")), failures


@pytest.fixture
def steps(monkeypatch):
    """The positions of each step's rows, on the fast path."""
    seen, forward = [], FastRunner.forward

    def watched(runner, feed, *rest, **options):
        seen.append(feed.state.lengths.tolist())
        return forward(runner, feed, *rest, **options)

    monkeypatch.setattr(FastRunner, "forward", watched)
    return seen


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """The toy corpus as text, binarized as a pair, and binarized for a language model."""
    folder = tmp_path_factory.mktemp("toy")
    tiny.write_corpus(folder)
    splits = [part for split in ("train", "valid", "test") for part in (f"--{split}pref", folder / split)]
    arguments = ("-s en -t fr --joined-dictionary --destdir", folder / "bin", *splits)
    assert call("fairseq_cli.preprocess", "cli_main", *arguments).status == 0
    data = folder / "bin"
    lm_data = folder / "lm-bin"
    lm_data.mkdir()
    for place in (data, lm_data):  # --lm-path looks beside the pair
        shutil.copy(data / "dict.fr.txt", place / "dict.txt")
    for suffix in ("bin", "idx"):
        shutil.copy(data / f"test.en-fr.fr.{suffix}", lm_data / f"test.{suffix}")
    return SimpleNamespace(text=folder, data=data, lm_data=lm_data)


@pytest.fixture(scope="session")
def trained(toy):
    """A Transformer from a real fairseq-train with our user dir, and the arguments that decode with it."""
    training = python(
        "-m fairseq_cli.train",
        toy.data,
        tiny.TRANSFORMER,
        "--encoder-normalize-before --decoder-normalize-before --no-scale-embedding --dropout 0 --clip-norm 1",
        "--optimizer adam --lr 0.006 --lr-scheduler polynomial_decay --warmup-updates 30 --total-num-update 480",
        "--adam-betas '(0.9,0.98)' --weight-decay 0.1",  # or it learns some numbers only on some CPUs and builds
        "-s en -t fr --batch-size 50 --max-update 480 --num-workers 0 --cpu",
        "--validate-interval 40 --save-interval 40 --no-epoch-checkpoints --log-format none --user-dir",
        USER_DIR,
        "--save-dir",
        toy.data,
    )
    assert training.status == 0, training.text[-3000:]
    return toy.data, "--path", toy.data / "checkpoint_best.pt"


@pytest.fixture(scope="session")
def download(trained, tmp_path_factory):
    """The trained model, laid out like fairseq's WMT downloads. Its BPE codes make each number one symbol."""
    folder = tmp_path_factory.mktemp("download")
    for language in ("en", "fr"):
        shutil.copy(trained[0] / f"dict.{language}.txt", folder)
    state, french = torch.load(trained[2]), Dictionary.load(str(folder / "dict.fr.txt"))
    for word in tiny.NUMBERS.values():  # without the second translations, a test knows what to expect
        state["model"]["decoder.output_projection.weight"][french.index(word.upper())] = 0
    torch.save(state, folder / "model.pt")
    merges = [(word[:i], word[i] + "</w>" * (i == len(word) - 1)) for word in tiny.NUMBERS for i in range(1, len(word))]
    merges.sort(key=lambda merge: -len(merge[0]))
    (folder / "bpecodes").write_text("#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in merges))
    return folder


@pytest.fixture(scope="session")
def hesitant(download, tmp_path_factory):
    """The same, with each number in capitals as its close second choice."""
    folder = shutil.copytree(download, tmp_path_factory.mktemp("hesitant") / "model")
    state, french = torch.load(folder / "model.pt"), Dictionary.load(str(folder / "dict.fr.txt"))
    rows = state["model"]["decoder.output_projection.weight"]
    for word in tiny.NUMBERS.values():
        rows[french.index(word.upper())] = 0.9 * rows[french.index(word)]
    torch.save(state, folder / "model.pt")
    return folder


def _imported(folder, save, **options):
    original = save(folder / "original", **options)
    result = nucleus("import", folder / "original", folder / "model")
    assert result.status == 0, result.text
    return SimpleNamespace(original=original, origin=folder / "original", folder=folder / "model", printed=result)


@pytest.fixture(scope="session")
def t5(tmp_path_factory):
    from tests.support.hugging_face import save_t5

    return _imported(tmp_path_factory.mktemp("t5"), save_t5)


@pytest.fixture(scope="session")
def bart(tmp_path_factory):
    from tests.support.hugging_face import save_bart

    lengths = {"min_length": 8, "max_length": 16, "length_penalty": 2.0, "early_stopping": True}
    decoding = {"forced_bos_token_id": 0, "num_beams": 3, "no_repeat_ngram_size": 2, **lengths}
    return _imported(tmp_path_factory.mktemp("bart"), save_bart, **decoding)


@pytest.fixture(scope="session")
def gpt2(tmp_path_factory):
    from tests.support.hugging_face import save_gpt2

    return _imported(tmp_path_factory.mktemp("gpt2"), save_gpt2)


@pytest.fixture(scope="session")
def llamas(tmp_path_factory):
    """From the name of a kind in tests/support/llamas.py to its model."""
    transformers = pytest.importorskip("transformers", "5")
    from tests.support.llamas import save_llama

    @cache
    def of_kind(kind):
        model = _imported(tmp_path_factory.mktemp("llama"), save_llama, kind=kind)
        model.tokenizer = transformers.AutoTokenizer.from_pretrained(model.origin)
        return model

    return of_kind


@pytest.fixture(scope="session")
def llama(llamas):
    return llamas("llama 3")


@pytest.fixture(scope="session")
def t5_small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t5-small") / "model"
    assert nucleus("import google-t5/t5-small", folder).status == 0
    return folder


@pytest.fixture(scope="session")
def to_french(t5_small):
    """A TextDecoder that gives records."""
    prefix = "translate English to French: "
    return TextDecoder(t5_small, source_prefix=prefix, search="dynamic-beam", output_format="jsonl", quiet=True)


@pytest.fixture(scope="session")
def smollm(tmp_path_factory):
    transformers = pytest.importorskip("transformers", "5")
    name, folder = "HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path_factory.mktemp("smollm") / "model"
    assert nucleus("import", name, folder).status == 0
    original = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return SimpleNamespace(original=original, tokenizer=tokenizer, folder=folder)
