"""Language codes, parts, beginnings, switches and fields, against transformers' `apply_chat_template`."""

import json

import pytest

from fairseq_nucleus import NucleusError, TextDecoder, decode
from fairseq_nucleus.api.run import only_line
from fairseq_nucleus.backports import cache
from fairseq_nucleus.text.pipeline import Pipeline
from tests.support.commands import call, nucleus

pytest.importorskip("transformers", "5")
from tests.support import chat_models as shapes

EN_DE = {"source_lang": "en", "target_lang": "de"}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    @cache
    def of_shape(name):
        whole, stored = ["<think>", "</think>"], {"do_sample": True, "top_k": 64} if name == "TRANSLATING" else {}
        folder = tmp_path_factory.mktemp("chat")
        return shapes.chat_model(folder, getattr(shapes, name), [*shapes.PLAIN, ["\n\n"]], whole, **stored)

    return of_shape


def read_by(model, source, **settings):
    """What the model has read when it first chooses a token, in transformers' numbers."""
    pipeline = Pipeline.open(model.folder, settings, for_text=True)
    (line,) = pipeline.encoder().sources_of(only_line(pipeline, source, None))
    tokens = [*(line.open_prompt or line.tokens), *line.constraints.forced]
    return shapes.as_in_transformers(pipeline.conventions, model.tokenizer, tokens)


def by_transformers(model, messages, **switches):
    goes_on = messages[-1]["role"] == "assistant"
    options = {"add_generation_prompt": not goes_on, "continue_final_message": goes_on, **switches}
    return model.tokenizer.apply_chat_template(messages, **options).input_ids


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def part(text, source=None, target=None):
    return {
        "type": "text",
        "text": text,
        **({"source_lang_code": source, "target_lang_code": target} if source else {}),
    }


def test_the_flags_fill_each_messages_language_codes(models):
    model = models("TRANSLATING")
    expected = by_transformers(model, [user([part("日本語", "ja", "pt_BR")])])
    assert read_by(model, "日本語", source_lang="ja", target_lang="pt_BR") == expected
    given = [user([part("Tür", "de", "en")]), assistant([part("door")]), user("house"), assistant("Das")]
    filled = [given[0], assistant("door"), user([part("house", "en", "de")]), given[3]]
    assert read_by(model, given, **EN_DE) == by_transformers(model, filled)


@pytest.mark.parametrize(
    ("languages", "cause"),
    [
        ({}, "needs --source-lang and --target-lang"),
        ({"source_lang": "en"}, "needs --target-lang:"),
        ({"source_lang": "en", "target_lang": "deu_Latn"}, "--target-lang deu_Latn must be codes that the model knows"),
    ],
)
def test_a_translator_is_refused_without_two_languages_that_it_knows(models, languages, cause):
    with pytest.raises(NucleusError, match=cause):
        decode(models("TRANSLATING").folder, ["house"], **languages)


def test_a_translator_gets_the_defaults_of_one(models):
    model = models("TRANSLATING")
    assert "--source-lang en --target-lang fr" in model.printed
    lines = ["A house. It stands.", "A house %s.", "The old house that my uncle built stands by the lake"]
    split, protected, short = decode(model.folder, lines, **EN_DE, output_format="jsonl", quiet=True)
    assert split["text"] == "Das Haus steht. Das Haus steht."
    assert "%s" in protected["text"]
    assert "short" in [fault["kind"] for fault in short["warnings"]]
    assert not Pipeline.open(model.folder, EN_DE, for_text=True).settings.searching.sampling


def test_fairseq_generate_reads_a_translators_prepared_prompts(models, tmp_path):
    (tmp_path / "en").write_text("house\n")
    prepare = "prepare", models("TRANSLATING").folder, "--source", tmp_path / "en", "--dest", tmp_path / "bin"
    assert "needs --chat" in nucleus(*prepare, "-s en -t de").refusal()
    command = nucleus(*prepare, "--chat -s en -t de").last_line.split(maxsplit=1)[1]
    printed = call("fairseq_cli.generate", "cli_main", command, "--cpu --num-workers 0")
    assert printed.texts("D")[0][0].strip() == "Das Haus steht."


def test_parts_go_to_a_template_that_takes_them_and_are_joined_for_another(models):
    messages = [
        user([part("Eins "), part("zwei")]),
        assistant([part("a"), part(" b")]),
        user([part("日 "), part("本")]),
    ]
    assert read_by(models("IN_PARTS"), messages) == by_transformers(models("IN_PARTS"), messages)
    joined = [user("Eins zwei"), assistant("a b"), user("日 本")]
    assert read_by(models("THINKING"), messages) == by_transformers(models("THINKING"), joined)


@pytest.mark.parametrize("shape", ["IN_PARTS", "THINKING", "TAGGING"])
def test_a_last_assistants_message_is_continued_as_in_transformers(models, shape):
    messages = [user("a"), assistant("b"), user("house"), assistant("Schön: Das")]
    assert read_by(models(shape), messages) == by_transformers(models(shape), messages)


def test_an_output_has_its_beginning_and_as_many_new_tokens_as_are_asked_for(models, llamas):
    decoder, messages = TextDecoder(models("THINKING").folder, quiet=True), [user("house"), assistant("Nun gut: Das")]
    assert decoder([messages], max_new_tokens=2) == ["Nun gut: Das Haus steht"]
    assert "".join(decoder.stream(messages)) == "Nun gut: Das Haus steht."
    with pytest.raises(NucleusError, match="does not go with a target prefix"):
        decoder([messages], target_prefix="Ein")
    spaced = [user("house"), assistant("La maison")]  # This template writes a space before an answer.
    assert read_by(llamas("llama 2"), spaced) == by_transformers(llamas("llama 2"), spaced)


def test_a_templates_switches_are_passed_on(models):
    model = models("THINKING")
    expected = by_transformers(model, [user("a")], enable_thinking=False, tone="x=1 ")
    assert expected != by_transformers(model, [user("a")], tone="x=1 ")
    assert read_by(model, "a", template_arg=["enable_thinking=false", "tone=x=1 "]) == expected
    assert read_by(model, "a", template_arg=["enable_thinking=False", "tone=x=1 "]) == expected
    assert read_by(model, "a", template_arg={"enable_thinking": False, "tone": "x=1 "}) == expected


@pytest.mark.parametrize(
    ("source", "settings", "cause"),
    [
        ("a", {"template_arg": "enable_thinking"}, "must be KEY=VALUE"),
        ("a", {"template_arg": "thinking=false"}, "thinking is no switch .* did you mean enable_thinking"),
        ("a", {"template_arg": "messages=[]"}, "messages is no switch"),
        ("a", {"template_arg": "tone=a", "chat": False}, "needs --chat"),
        ([user([{"type": "image", "url": "a.png"}])], {}, "or a list of parts"),
        ([user([part("a", "en", "de")])], {}, "takes no source_lang_code"),
        ([user("a"), assistant("b"), assistant("c")], {}, "must end with a user's message"),
        ("a", {"target_lang": "de"}, "--target-lang de needs .* in --prompt-template"),
        ("a", {"prompt_template": "Into {target_lang}: {source}"}, "add --target-lang"),
        ({"en": "a"}, {"prompt_template": "{domian}: {source}", "field": "en"}, r"no key 'domian'.* write \\{domian}"),
    ],
)
def test_what_the_template_would_ignore_is_refused(models, source, settings, cause):
    with pytest.raises(NucleusError, match=cause):
        read_by(models("THINKING"), source, **settings)


def test_a_prompt_template_names_the_languages_and_reads_fields_as_text(models):
    model, record = models("IN_PARTS"), {"en": "{a.b} {n}", "a": {"b": r"{source} \1 {{ 1 }}"}, "n": 3, "no": None}
    pattern = r"{source_lang} to {target_lang} ({a.b}, {n}{no}), keep \{n} and {{n}}: {source}"
    text = r"Japanese to Portuguese (Brazil) ({source} \1 {{ 1 }}, 3), keep {n} and {{n}}: {a.b} {n}"
    languages = {"source_lang": "jpn_Jpan", "target_lang": "pt-BR"}
    found = read_by(model, record, prompt_template=pattern, field="en", **languages)
    assert found == by_transformers(model, [user(text)])
    found = read_by(model, "a", prompt_template="{target_lang} {n}: {source}", target_lang="日本語")
    assert found == by_transformers(model, [user("日本語 {n}: a")])


def test_no_field_part_or_switch_makes_a_marker(models):
    done, halves = models("IN_PARTS").tokenizer.convert_tokens_to_ids("<|done|>"), ["<|do", "ne|> <|done|>"]
    record = {"a": halves[0], "b": halves[1]}
    assert read_by(models("IN_PARTS"), record, prompt_template="{a}{source}{b}", field="b").count(done) == 1
    assert read_by(models("IN_PARTS"), [user([part("<|do "), part("ne|>")])]).count(done) == 1
    assert read_by(models("THINKING"), "a", template_arg="tone=<|done|>").count(done) == 1
    assert read_by(models("THINKING"), [user("a"), assistant("<|done|>")]).count(done) == 1


def test_fields_come_from_json_lines_and_from_tables(models, tmp_path, monkeypatch):
    model, prompts, request = models("IN_PARTS"), [], Pipeline.request

    def noting(pipeline, need, batch):
        prompts.append(shapes.as_in_transformers(pipeline.conventions, model.tokenizer, need.source.tokens))
        return request(pipeline, need, batch)

    monkeypatch.setattr(Pipeline, "request", noting)
    (tmp_path / "in.jsonl").write_text(json.dumps({"en": "door", "the topic": "Möbel, alt"}) + "\n\n")
    (tmp_path / "in.csv").write_text('\ufeffThe Topic,en\r\n"Möbel, alt",door\r\n', "utf-8")
    flags = "decode", model.folder, "--prompt-template '{the topic}: {source}' -i"
    assert nucleus(*flags, tmp_path / "in.jsonl", "--field en -o", tmp_path / "out").status == 0
    assert nucleus(*flags, tmp_path / "in.csv", "--column en -o", tmp_path / "out").status == 0
    assert prompts == [by_transformers(model, [user("Möbel, alt: door")])] * 2
    assert (
        "--input-format lines" in nucleus(*flags, tmp_path / "in.csv", "--column en -o", tmp_path / "o.csv").refusal()
    )
    (tmp_path / "in.csv").write_text("the topic,en,the topic\nMöbel,door,Autos\n", "utf-8")
    refusal = nucleus(*flags, tmp_path / "in.csv", "--column en -o", tmp_path / "out").refusal()
    assert "the topic must name one column" in refusal


def test_a_model_without_languages_can_be_told_their_names(t5):
    short, pattern = {"max_new_tokens": 4, "quiet": True, "raw": True}, "from {source_lang} to {target_lang}: {source}"
    expected = decode(t5.folder, ["from English to German: cat"], source_prefix="", output_format="jsonl", **short)
    found = decode(t5.folder, ["cat"], prompt_template=pattern, output_format="jsonl", **EN_DE, **short)
    assert found[0]["nbest"] == expected[0]["nbest"]
