import hashlib
import json
import re
import shutil
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from tempfile import TemporaryDirectory

import pytest
import safetensors.torch
import torch
import transformers
from huggingface_hub.utils import HFValidationError

import fairseq_nucleus
from fairseq_nucleus import NucleusError
from fairseq_nucleus.importers import families, locate_model
from fairseq_nucleus.importers.cache import cache_folder
from fairseq_nucleus.models.folders.model_folder import ModelFolder
from tests.support import families as builders
from tests.support.commands import ROOT, nucleus, python
from tests.support.hugging_face import save_t5

LINES = ["The house is small.", "Good morning"]


def copy_with(origin, tmp_path, change=None, **config):
    """`change` gets the tensors. A config value of ... is left out."""
    folder = shutil.copytree(origin, tmp_path / "changed")
    if change is not None:
        weights = safetensors.torch.load_file(folder / "model.safetensors")
        weights = {name: tensor.clone() for name, tensor in weights.items()}
        change(weights)
        safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    for file in folder.glob("*config.json") if config else ():
        if file.name != "tokenizer_config.json":
            stored = {**json.loads(file.read_text()), **config}
            file.write_text(json.dumps({name: value for name, value in stored.items() if value is not ...}))
    return folder


def scores(model, **settings):
    return [record["model_score"] for record in fairseq_nucleus.rescore(model, LINES, LINES[::-1], **settings)]


def test_a_t5_decoder_s_own_embeddings_are_used(t5, tmp_path):
    tuned = t5.original.shared.weight.detach().flip(1).contiguous()
    folder = copy_with(t5.origin, tmp_path, lambda weights: weights.update({"decoder.embed_tokens.weight": tuned}))
    model, tokenizer = (
        transformers.AutoModelForSeq2SeqLM.from_pretrained(t5.origin),
        transformers.T5Tokenizer.from_pretrained(t5.origin),
    )
    model.decoder.embed_tokens = torch.nn.Embedding.from_pretrained(tuned)
    expected = []
    for source, target in (LINES, LINES[::-1]):
        labels = tokenizer(target, return_tensors="pt").input_ids
        loss = model(**tokenizer(source, return_tensors="pt"), labels=labels, use_cache=False).loss
        expected.append(-loss.item() * labels.shape[1])
    assert scores(folder) == pytest.approx(expected, abs=1e-3)
    assert scores(t5.folder) != pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("name", ["encoder.embed_tokens", "decoder.embed_tokens", "lm_head"])
def test_a_tied_table_may_be_stored_under_any_of_its_names(t5, tmp_path, name):
    def rename(weights):
        weights[f"{name}.weight"] = weights.pop("shared.weight")

    assert scores(copy_with(t5.origin, tmp_path, rename)) == scores(t5.folder)


def test_weights_that_were_saved_inside_a_wrapper_are_imported(bart, tmp_path):
    def wrap(weights):
        weights.update({f"module.{name}": weights.pop(name) for name in list(weights)})

    assert scores(copy_with(bart.origin, tmp_path, wrap)) == scores(bart.folder)


def test_a_shared_table_that_no_module_reads_is_named(t5, tmp_path):
    def untie(weights):
        for name in ("encoder.embed_tokens", "decoder.embed_tokens", "lm_head"):
            weights[f"{name}.weight"] = weights["shared.weight"].clone()
        weights["shared.weight"] *= 2

    printed = nucleus("import", copy_with(t5.origin, tmp_path, untie), tmp_path / "model")
    assert ("shared.weight" in printed.text, "shared.weight" in t5.printed.text) == (True, False)
    assert scores(tmp_path / "model") == scores(t5.folder)


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("t5", "encoder.block.2.layer.0.SelfAttention.q.weight"),
        ("bart", "model.encoder.layers.0.adapter.weight"),
        ("bart", "model.encoder.layer_norm.weight"),
        ("gpt2", "v_head.weight"),
    ],
)
def test_a_tensor_without_a_place_is_named(request, tmp_path, family, name):
    folder = copy_with(
        request.getfixturevalue(family).origin, tmp_path, lambda weights: weights.update({name: torch.ones(3, 3)})
    )
    assert f"it stores {name.replace('model.', '')}," in nucleus("import", folder, tmp_path / "model").refusal()


@pytest.mark.parametrize("family", [module.name for module in iter_modules(families.__path__)])
def test_the_defaults_are_those_of_transformers(family):
    pytest.importorskip("transformers", "5")
    module, config = import_module(f"{families.__name__}.{family}"), transformers.AutoConfig.for_model(family)
    theirs = {**(getattr(config, "rope_parameters", None) or {}), "sliding_window": 4096}  # Qwen hides an unused one.
    if family == "gemma3_text":  # transformers 5 reads these three, and keeps them under other names.
        bases = (theirs[kind]["rope_theta"] for kind in ("full_attention", "sliding_attention"))
        theirs["rope_theta"], theirs["rope_local_base_freq"] = bases
        theirs["sliding_window_pattern"] = config.layer_types.index("full_attention") + 1
    ours = dict(module.DEFAULTS)
    if shape := getattr(module, "SHAPE", None):
        ours.update(activation_function=shape.activation, scale_embedding=shape.scales_embeddings)
        ours.setdefault("decoder_start_token_id", None)
    assert ours == {name: theirs.get(name, getattr(config, name, None)) for name in ours}


def test_pegasus_starts_from_transformers_default(tmp_path):
    pytest.importorskip("transformers", "5")
    builders.save_family("pegasus", tmp_path / "whole")
    assert scores(copy_with(tmp_path / "whole", tmp_path, decoder_start_token_id=...)) == scores(tmp_path / "whole")


def test_marian_with_an_odd_width(tmp_path, monkeypatch):
    odd = {"d_model": 33, "encoder_attention_heads": 3, "decoder_attention_heads": 3}
    monkeypatch.setattr(builders, "SIZES", {**builders.SIZES, **odd})
    family = builders.save_family("marian", tmp_path / "odd")
    batch = family.tokenizer(LINES[0], text_target=LINES[1], return_tensors="pt")
    logits = family.model(**batch).logits[0, :, :-1]  # Its last row is <pad>, which it never writes.
    expected = logits.log_softmax(1).gather(1, batch["labels"].T).sum().item()
    assert scores(tmp_path / "odd")[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", ["m2m-100", "mbart-25", "mbart-50"])
@pytest.mark.parametrize("saved", ["new", "older"])
def test_a_tokenizer_that_lists_no_tags_has_its_familys(tmp_path, name, saved):
    languages = builders.save_family(name, tmp_path / "new").languages
    folder = copy_with(tmp_path / saved, tmp_path)
    for file in (folder / "added_tokens.json", folder / "special_tokens_map.json"):
        file.unlink(missing_ok=True)
    config = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": config["tokenizer_class"]}))
    if (file := folder / "tokenizer.json").exists():
        content = json.loads(file.read_bytes())
        pieces = {piece for piece, _ in content["model"]["vocab"]}
        listed = [one for one in content["added_tokens"] if "_" not in one["content"] or one["content"] not in pieces]
        file.write_text(json.dumps({**content, "added_tokens": listed}))
    assert scores(folder, **languages) == scores(tmp_path / saved, **languages)


@pytest.mark.parametrize("kind", ["mt5", "gpt2"])
def test_a_tokenizer_json_without_a_decoder_still_gives_words(gpt2, tmp_path, kind):
    if kind == "mt5":
        pytest.importorskip("transformers", "5")
        builders.save_family("mt5", tmp_path / "whole")
    else:
        shutil.copy(gpt2.folder / "tokenizer.json", shutil.copytree(gpt2.origin, tmp_path / "whole"))
    file = tmp_path / "whole/tokenizer.json"
    file.write_text(json.dumps({**json.loads(file.read_bytes()), "decoder": None}))
    tokenizer = ModelFolder(locate_model(tmp_path / "whole")).tokenizers[1]
    assert tokenizer.decode(" ".join(tokenizer.encode("Good morning, the Größe"))) == "Good morning, the Größe"


def test_a_gated_t5_needs_no_task_though_its_config_lists_some(tmp_path):
    save_t5(tmp_path / "flan", feed_forward_proj="gated-gelu", task_specific_params={"s": {"prefix": "summarize: "}})
    assert ModelFolder(locate_model(tmp_path / "flan")).conventions.prefixes == ()


def test_a_users_files_in_the_folder_cause_no_new_import_and_the_models_are_safe(t5, tmp_path):
    folder = shutil.copytree(t5.origin, tmp_path / "model")
    for count in (1, 2):
        fairseq_nucleus.decode(folder, LINES * count, folder / "out.txt", max_len_b=3)
    (imported,) = (path for path in cache_folder().iterdir() if path.is_dir())
    for part in (folder / "model.safetensors", imported / "model.pt", imported / "nucleus.json"):
        before, text = part.read_bytes(), folder / "out.txt"
        for command in (("decode", "-i", text), ("rescore", "--source", text, "--target", text), ("explain", "a")):
            assert "a part of the model" in nucleus(command[0], folder, *command[1:], "-o", part).refusal()
        assert part.read_bytes() == before


@pytest.mark.parametrize("was_wrong", [False, True])
def test_an_earlier_import_in_the_cache_is_replaced_only_if_its_weights_were_wrong(t5, was_wrong):
    folder = locate_model(t5.origin)
    manifest, state = json.loads((folder / "nucleus.json").read_text()), torch.load(folder / "model.pt")
    del manifest["tasks"]
    (folder / "nucleus.json").write_text(json.dumps(manifest))
    state["model"]["decoder.norm.weight"] += was_wrong
    torch.save({**state, "mark": 1}, folder / "model.pt")
    (folder / "packed").mkdir()
    assert scores(t5.origin) == scores(t5.folder)
    assert ("mark" in torch.load(folder / "model.pt")) != was_wrong
    assert "tasks" in json.loads((folder / "nucleus.json").read_text())


@pytest.mark.parametrize(
    ("private", "mode"),
    [("models", 0o700), ("models/t5", 0o700), ("models/t5", 0o711), ("models/t5/config.json", 0o600)],
)
def test_the_import_of_a_model_that_others_cannot_read_is_closed_to_them_too(t5, private, mode):
    with TemporaryDirectory(dir="/tmp") as name:  # Others cannot reach pytest's own folders.
        top = Path(name)
        origin = shutil.copytree(t5.origin, top / "models" / "t5")
        for path in (top, *top.rglob("*")):
            path.chmod(0o755)
        locate_model(origin).chmod(0o755)
        assert locate_model(origin).stat().st_mode & 0o777 == 0o755
        (top / private).chmod(mode)
        assert locate_model(origin).stat().st_mode & 0o777 == 0o700


def test_an_offline_import_needs_its_configs_and_later_gets_the_other_files_that_it_missed(bart, tmp_path, monkeypatch):
    origin, unreachable = shutil.copytree(bart.origin, tmp_path / "origin"), {"generation_config.json"}

    def download(name, file_name):
        if file_name in unreachable:
            raise ConnectionError
        if not (origin / file_name).exists():
            raise HFValidationError
        return origin / file_name

    def unasked():
        return json.loads((locate_model("some/bart") / "nucleus.json").read_text()).get("unasked")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(fairseq_nucleus.NucleusError, match=rf"has a generation_config\.json: .*: {origin}$"):
        locate_model("some/bart")
    unreachable = {"special_tokens_map.json"}
    (origin / "special_tokens_map.json").write_text("{}")
    assert unasked() == ["special_tokens_map.json"]
    unreachable = set()
    assert unasked() is None


def test_the_command_that_import_prints_has_a_task(t5, tmp_path):
    tasks = {"s": {"prefix": "summarize: "}, "t": {"prefix": "translate English to German: "}}
    (tmp_path / "input.txt").write_text("the\n")
    printed = nucleus("import", copy_with(t5.origin, tmp_path, task_specific_params=tasks), tmp_path / "model").text
    assert "Its other tasks are 'summarize: '." in printed
    for command in re.findall("^  fairseq-nucleus (.*)", printed, re.MULTILINE):
        assert "--source-prefix 'translate English to German: '" in command
        command = re.sub(r"\w+put\.txt|data-bin", lambda name: str(tmp_path / name[0]), command)
        assert nucleus(command, "--max-len-b 3" if command.startswith("decode") else "").status == 0
    assert (tmp_path / "output.txt").is_file()


class Hub(BaseHTTPRequestHandler):
    def __init__(self, folder, statuses, *arguments):
        self.folder, self.statuses = folder, statuses
        super().__init__(*arguments)

    def do_HEAD(self):
        name = self.path.split("/")[-1]
        content = (self.folder / name).read_bytes() if (self.folder / name).is_file() else b""
        status = self.statuses.get(name, 200 if content else 404)
        self.send_response(status)
        for header in {
            "ETag": hashlib.sha1(content).hexdigest(),
            "X-Repo-Commit": "0" * 40,
            "Content-Length": len(content),
            "Retry-After": 0,
        }.items():
            self.send_header(*header)
        if status == 404:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("statuses", "cause"),
    [
        ({"generation_config.json": 429}, "answers 429 for generation_config.json"),
        ({"model.safetensors": 403}, "refuses model.safetensors"),
    ],
)
def test_a_failed_download_is_no_absent_file(t5, tmp_path, statuses, cause):
    code = "'import time; time.sleep = abs; from fairseq_nucleus.cli.main import main; main()'"  # It retries at once.
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Hub, t5.origin, statuses)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hub"),
            "NO_PROXY": "127.0.0.1",
        }
        printed = python("-c", code, "decode some/t5 -i /dev/null", env=env, cwd=ROOT)
        server.shutdown()
    assert cause in printed.refusal()
    assert not list(cache_folder().glob("*/nucleus.json"))


def test_a_compiled_model_s_checkpoint_loads_and_another_mismatch_gets_one_line(download, tmp_path):
    folder, state = shutil.copytree(download, tmp_path / "model"), torch.load(download / "model.pt")
    torch.save(
        {**state, "model": {f"_orig_mod.{key}": value for key, value in state["model"].items()}}, folder / "model.pt"
    )
    assert fairseq_nucleus.decode(folder, ["one two"]) == ["un deux"]
    del state["model"]["decoder.layers.0.fc1.bias"]
    torch.save(state, folder / "model.pt")
    with pytest.raises(NucleusError, match=r"do not fit its own settings: Missing .*fc1\.bias"):
        fairseq_nucleus.decode(folder, ["one two"])
