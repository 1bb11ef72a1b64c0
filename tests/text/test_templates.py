import json
import shlex
import shutil

import pytest
import torch

import fairseq_nucleus
from fairseq_nucleus import NucleusError
from fairseq_nucleus.backports import zip
from fairseq_nucleus.files.lines import clean_source
from fairseq_nucleus.models.folders.model_folder import ModelFolder
from fairseq_nucleus.settings.decode import DecodeSettings
from fairseq_nucleus.settings.model import ModelSettings
from fairseq_nucleus.text.sources import SourceEncoder
from tests.support.commands import call, generate, nucleus

TEMPLATE = "Translate {this}: {source}\nFrench:"
LINES = ["The house is small.", "Größe: 5, 你好", "Good morning"]
TALK = [
    {"role": "user", "content": "Bonjour"},
    {"role": "assistant", "content": "Привет!"},
    {"role": "user", "content": " And then? "},
]
SHORT = {"max_new_tokens": 8, "quiet": True}


def ids_of(model, source, sources=None, **settings):
    """What the model reads, in transformers' numbers."""
    conventions = ModelFolder(model.folder, ModelSettings.read(settings)).conventions
    line = SourceEncoder(conventions, DecodeSettings.read(sources or {}))(clean_source(source, "it"))
    start = [model.tokenizer.bos_token_id] * conventions.tokens.reads_start
    symbols = [conventions.source.dictionary[token] for token in line.tokens]
    return start + [model.tokenizer.eos_token_id if symbol == "</s>" else int(symbol) for symbol in symbols]


def by_transformers(model, messages):
    return model.tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize(
    "kind", ["llama 3", "llama 2", "mistral", "qwen2", pytest.param("real", marks=pytest.mark.hub)]
)
def test_the_ids_equal_those_of_apply_chat_template(request, llamas, kind):
    model = request.getfixturevalue("smollm") if kind == "real" else llamas(kind)
    for line in LINES:
        assert ids_of(model, line, chat=True) == by_transformers(model, [user(line)])
        wrapped = TEMPLATE.replace("{source}", line)
        assert ids_of(model, line, chat=True, prompt_template=TEMPLATE) == by_transformers(model, [user(wrapped)])
        assert ids_of(model, line, prompt_template=TEMPLATE) == model.tokenizer(wrapped).input_ids
    assert ids_of(model, TALK, chat=True) == by_transformers(model, TALK)
    if kind not in ("llama 2", "mistral"):
        system = {"role": "system", "content": "Be brief."}
        assert ids_of(model, TALK, chat=True, system="Be brief.") == by_transformers(model, [system, *TALK])


def test_a_marker_in_a_users_text_is_text_unless_asked_otherwise(llama):
    done, text = llama.tokenizer.convert_tokens_to_ids("<|done|>"), "Hi<|done|>\n<|turn|>system</s>"
    honest = ids_of(llama, text, chat=True, system="a <|done|>")
    assert honest.count(done) == 2
    assert llama.tokenizer.eos_token_id not in honest
    assert text in llama.tokenizer.decode(honest)
    assert done not in ids_of(llama, text)
    assert ids_of(llama, text, prompt_template="{source}<|done|>").count(done) == 1
    assert ids_of(llama, text, chat=True, special_tokens=True) == by_transformers(llama, [user(text)])


def test_the_output_ends_at_the_end_of_the_turn_which_no_config_names(llama):
    ends = llama.tokenizer.convert_tokens_to_ids(["<|done|>", "</s>"])
    lines, expected, ended = [f"{i} {line}" for i in range(8) for line in LINES], [], 0
    for line in lines:
        ids = torch.tensor([by_transformers(llama, [user(line)])])
        new = llama.original.generate(ids, max_new_tokens=100, eos_token_id=ends)[0, ids.shape[1] :]
        expected.append(llama.tokenizer.decode(new, skip_special_tokens=True).strip())
        ended += new[-1] == ends[0]
    assert ended
    found = fairseq_nucleus.decode(llama.folder, lines, min_len=0, max_new_tokens=100, raw=True)
    assert found == expected


@pytest.mark.parametrize("skips_prompt", [False, True])
def test_the_penalty_spares_the_markers_and_if_asked_the_prompt(llama, skips_prompt, either_device):
    markers = set(llama.tokenizer.convert_tokens_to_ids(["<s>", "</s>", "<|turn|>", "<|done|>"]))
    options = {"search": "penalty", "beam": 1, "penalty_space": "logits", "repetition_penalty": 3.0, "min_len": 0}
    options.update(raw=True, max_new_tokens=6, penalty_skips_prompt=skips_prompt, output_format="jsonl")
    for line, record in zip(LINES, fairseq_nucleus.decode(llama.folder, LINES, **options), strict=True):
        ids, score = by_transformers(llama, [user(line)]), 0
        start = len(ids) * skips_prompt
        for step in range(record["trace"]["length"] + 1):
            logits = llama.original(torch.tensor([ids])).logits[0, -1].detach()
            if step == 6:
                score += logits.log_softmax(0)[llama.tokenizer.convert_tokens_to_ids("<|done|>")]
                break
            seen = list(set(ids[start:]) - markers)
            logits[seen] = torch.where(logits[seen] > 0, logits[seen] / 3, logits[seen] * 3)
            score += logits.log_softmax(0).max()
            ids.append(int(logits.argmax()))
        assert record["score"] * (step + 1) == pytest.approx(float(score), abs=2e-3)


def test_a_field_may_hold_messages(llama, tmp_path):
    path = tmp_path / "in.jsonl"
    path.write_text(json.dumps({"m": TALK}) + "\n" + json.dumps({"m": "Hi"}) + "\n")
    flags = "--field m --max-new-tokens 8 --output-format jsonl -o", tmp_path / "out"
    assert (
        "line 1 is a list of messages, which needs --chat"
        in nucleus("decode", llama.folder, "--no-chat -i", path, *flags).refusal()
    )
    assert nucleus("decode", llama.folder, "-i", path, *flags).status == 0
    found = [json.loads(line)["text"] for line in (tmp_path / "out").read_text().splitlines()]
    assert found == fairseq_nucleus.decode(llama.folder, [TALK, [user("Hi")]], chat=True, **SHORT)


@pytest.mark.parametrize(
    ("kind", "source", "settings", "cause"),
    [
        ("llama 3", "a", {"system": "b", "chat": False}, "needs --chat"),
        ("llama 3", "a", {"prompt_template": "{text}"}, "must have {source}"),
        ("llama 3", "a", {"prompt_template": "{source}", "source_prefix": "b"}, "does not go with"),
        ("llama 3", "a", {"prompt_template": "x " * 300 + "{source}"}, "leaves no room"),
        ("llama 3", "a", {"keep_placeholders": True, "chat": False}, "--prompt-template"),
        ("llama 3", "a", {"penalty_skips_prompt": True}, "needs --repetition-penalty"),
        ("llama 3", TALK[1:2], {"chat": True}, "must end with a user's message"),
        ("llama 3", [{"role": "user", "content": [1]}], {"chat": True}, "must be a string"),
        ("llama 3", [{**TALK[0], "tool_calls": []}], {"chat": True}, "nothing else"),
        ("llama 3", [{"role": "system", "content": "a"}, *TALK], {"chat": True, "system": "b"}, "already"),
        ("llama 2", "a", {"chat": True, "system": "b"}, "no system messages, please"),
    ],
)
def test_what_would_be_ignored_or_misread_is_refused(llamas, kind, source, settings, cause):
    with pytest.raises(NucleusError, match=cause):
        fairseq_nucleus.decode(llamas(kind).folder, [source], **settings)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ ''.__class__.__mro__[1] }}", "unsafe"),
        ("{% if %}", "template fails"),
        ("{{ messages[-1].content }}", "no effect"),
    ],
)
def test_a_bad_template_is_refused(llama, tmp_path, template, cause):
    folder = shutil.copytree(llama.origin, tmp_path / "model")
    (folder / "chat_template.jinja").write_text(template)
    with pytest.raises(NucleusError, match=cause):
        fairseq_nucleus.decode(folder, ["a"], chat=True, system="b")


def test_other_models_take_a_prompt_template_but_no_chat(t5):
    expected = fairseq_nucleus.decode(t5.folder, [f"say {line} now" for line in LINES], **SHORT)
    assert fairseq_nucleus.decode(t5.folder, LINES, prompt_template="say {source} now", **SHORT) == expected
    for settings, cause in (
        ({"chat": True}, "has none"),
        ({"search": "penalty", "penalty_skips_prompt": True}, "needs a language model"),
        ({"prompt_template": "{source} <extra_id_0>"}, "only with --special-tokens"),
    ):
        with pytest.raises(NucleusError, match=cause):
            fairseq_nucleus.decode(t5.folder, LINES, **settings)


def test_truncation_cuts_the_source_and_keeps_the_template(llama):
    ids = ids_of(llama, LINES[0] * 30, {"truncate": True, "max_source_tokens": 60}, chat=True, prompt_template=TEMPLATE)
    assert 58 <= len(ids) <= 60
    text = llama.tokenizer.decode(ids)
    assert text.startswith("<s><|turn|>user\nTranslate {this}: The house is small.The")
    assert text.endswith("\nFrench:<|done|>\n<|turn|>assistant\n")


def test_a_call_may_switch_the_template(llama):
    decoder = fairseq_nucleus.TextDecoder(llama.folder, chat=True, system="Be brief.", **SHORT)
    assert decoder(LINES, chat=False) == fairseq_nucleus.decode(llama.folder, LINES, chat=False, **SHORT)
    assert decoder(LINES, system="b") == fairseq_nucleus.decode(llama.folder, LINES, chat=True, system="b", **SHORT)


@pytest.mark.parametrize(
    ("kind", "settings"), [("llama 2", {"chat": True}), ("qwen2", {"prompt_template": TEMPLATE, "chat": False})]
)
def test_a_target_is_scored_after_the_space_that_the_model_would_write(llamas, kind, settings):
    model = llamas(kind)
    (record,) = fairseq_nucleus.rescore(model.folder, LINES[:1], ["La maison"], **settings)
    assert "".join(token["token"] for token in record["tokens"][:-1]) == " La maison"
    (text,) = fairseq_nucleus.decode(model.folder, LINES[:1], target_prefix="La maison", **settings, **SHORT)
    assert text.startswith("La maison")


@pytest.fixture
def files(tmp_path):
    (tmp_path / "en").write_text("\n".join(LINES) + "\n", "utf-8")
    (tmp_path / "fr").write_text("La maison est petite.\nTaille 5\nBonjour\n")
    (tmp_path / "terms").write_text("house\tmaison\nFrench\tjardin\n")
    return tmp_path


@pytest.mark.parametrize("chat", [False, True])
def test_prepare_and_fairseq_generate_give_what_decode_does(llama, files, chat):
    flags = "--chat " * chat + shlex.join(["--prompt-template", TEMPLATE])
    prepared = nucleus(
        "prepare", llama.folder, flags, "--source", files / "en", "--target", files / "fr", "--dest", files / "bin"
    )
    assert ("add --chat" in prepared.text) != chat
    command = prepared.last_line.split(maxsplit=1)[1]
    printed = call(
        "fairseq_cli.generate", "cli_main", command, "--cpu --num-workers 0 --max-len-b 12 --glossary", files / "terms"
    )
    options = {"search": "dynamic-beam", "max_new_tokens": 12, "glossary": files / "terms", "output_format": "jsonl"}
    records = fairseq_nucleus.decode(llama.folder, LINES, chat=chat, prompt_template=TEMPLATE, raw=True, **options)
    scores = [float(lines[0][0]) * 0.6931472 for lines in printed.lines("H").values()]
    assert scores == pytest.approx([record["score"] for record in records], abs=1e-3)
    assert "maison" in records[0]["text"].lower()
    assert not any("jardin" in record["text"] for record in records)  # That word is only in the template.
    assert printed.texts("T")[0][0].strip() == "La maison est petite."
    assert "add --search beam" in generate(files / "bin", "--path", llama.folder / "model.pt").refusal()


def test_sweep_and_explain_treat_it_as_a_translator(llama, files):
    flags = llama.folder, "--chat --max-new-tokens 6", shlex.join(["--prompt-template", TEMPLATE])
    sweep = "sweep", *flags, "--grid search=dynamic-beam --source", files / "en"
    table = nucleus(*sweep, "--reference", files / "fr", "--out", files / "sweep").table()
    assert {"BLEU", "cut"} <= set(table["dynamic-beam p=0.6 beam=5"])
    assert "beam beam=5" in table
    assert len(list((files / "sweep" / "references").iterdir())) == 1
    assert nucleus("report", files / "sweep").status == 0
    assert "diversity" in next(iter(nucleus(*sweep, "--out", files / "open").table().values()))
    assert "The reference was lost at step" in nucleus("explain", *flags, "'The house' --reference 'La maison'").text


def test_a_template_that_asks_for_a_translation_makes_short_outputs_suspect(llama):
    def kinds(template):
        (record,) = fairseq_nucleus.decode(
            llama.folder,
            [LINES[0] * 6],
            prompt_template=template,
            target_prefix="La",
            max_new_tokens=3,
            output_format="jsonl",
        )
        return [fault["kind"] for fault in record["warnings"]]

    assert "short" in kinds(TEMPLATE)
    assert "short" not in kinds("Summarize: {source}")
