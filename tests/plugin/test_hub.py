import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from fairseq.models.bart import BARTModel
from fairseq.models.transformer import TransformerModel

from fairseq_nucleus import NucleusError
from tests.support import tiny
from tests.support.commands import generate
from tests.support.tables import BOS


@pytest.fixture(scope="module")
def hub(trained):
    return TransformerModel.from_pretrained(str(trained[0]), "checkpoint_best.pt")


def test_translate_takes_the_flags_as_keywords(toy, trained, hub, tmp_path):
    sentences = (toy.text / "test.en").read_text().splitlines()
    found = hub.translate(sentences, search="penalty", repetition_penalty=4, search_trace=str(tmp_path / "trace"))
    assert found == [
        texts[0] for texts in generate(*trained, "--search penalty --repetition-penalty 4").texts().values()
    ]
    assert found != hub.translate(sentences)
    records = [json.loads(line) for line in (tmp_path / "trace").read_text().splitlines()]
    assert [record["id"] for record in records] == list(range(len(sentences)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"search": "p-exact", "search_p": 2}, "--search-p must be in"),
        ({"search_p": 0.5}, "--search-p 0.5 needs --search"),
        ({"search": "p-exact", "searchp": 0.5}, "unknown setting searchp"),
        ({"search": "beam", "constraints": "ordered"}, "constraints needs inference_step_args"),
        ({"search": "beam", "lm_path": "lm.pt"}, "--lm-path lm.pt is loaded by fairseq-generate only"),
    ],
)
def test_no_keyword_is_ignored(hub, options, message):
    with pytest.raises(NucleusError, match=message):
        hub.translate(["one"], **options)


@pytest.mark.parametrize("search", [None, "beam"])
def test_an_unknown_keyword_is_refused_unless_a_users_own_task_may_read_it(hub, caplog, monkeypatch, search):
    others = {"num_beams": 4, "force_tags": True, "sampling_method": "concat", "serach": "p-exact"}
    for name, value in others.items():
        with pytest.raises(NucleusError, match=f"unknown setting {name}"):
            hub.translate(["one"], search=search, **{name: value})
    monkeypatch.setattr(hub.task, "__class__", type("OwnTask", (type(hub.task),), {"__module__": "mine"}))
    assert hub.translate(["one"], search=search, lenpen=2, **others) == hub.translate(["one"], lenpen=2)
    assert [line.split()[0] for line in caplog.messages if "no setting" in line] == list(others)


def test_packed_weights_follow_any_change_of_the_model(trained):
    hub = TransformerModel.from_pretrained(str(trained[0]), "checkpoint_best.pt")
    sentences = ["one two three four five six"] * 40
    first = hub.translate(sentences, search="beam")
    hub.models[0].decoder.output_projection.weight.data[hub.tgt_dict.index(first[0].split()[2])] = 0
    assert hub.translate(sentences, search="beam") == hub.translate(sentences) != first


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"search": "dynamic-beam", "search-p": 0.3}, "unknown setting search-p: did you mean search_p?"),
        ({"search": "dynamic-beam", "lenpenalty": 2}, "unknown setting lenpenalty: did you mean lenpen?"),
        ({"num_beams": 4}, "unknown setting num_beams"),
        ({"Search": "dynamic-beam"}, "unknown setting Search"),
    ],
)
def test_validation_drops_no_setting(toy, keywords, message):
    flags = f"{tiny.TRANSFORMER} --eval-bleu --eval-bleu-args '{json.dumps(keywords)}'"
    with pytest.raises(NucleusError, match=re.escape(f"in --eval-bleu-args, {message}")):
        tiny.build(toy.data, flags)


def test_settings_are_refused_where_fairseq_would_drop_them(trained):
    with pytest.raises(NucleusError, match="pass search to translate"):
        TransformerModel.from_pretrained(str(trained[0]), "checkpoint_best.pt", search="p-exact")


def test_barts_sample_still_forces_bos(bart):
    hub = BARTModel.from_pretrained(str(bart.folder))
    documents, settings = ["the first document", "another"], {"beam": 3, "max_len_b": 9}
    assert hub.sample(documents, search="beam", **settings) == hub.sample(documents, **settings)
    found = hub.generate([hub.encode(text) for text in documents], search="p-exact", **settings)
    assert [(int(best[0]["tokens"][0]), best[0]["trace"]["id"]) for best in found] == [(BOS, 0), (BOS, 1)]


@pytest.mark.parametrize("batch_size", [1, 2, 3])
def test_each_sentence_gets_its_own_prefix(trained, batch_size):
    hub = TransformerModel.from_pretrained(str(trained[0]), "checkpoint_best.pt", batch_size=batch_size)
    assert hub.cfg.dataset.batch_size == batch_size
    sentences, firsts = ["one two", "three four five six", "ten"], ["sept", "huit", "neuf"]
    prefixes = torch.tensor([[hub.tgt_dict.index(word)] for word in firsts])
    found = hub.translate(sentences, search="beam", inference_step_args={"prefix_tokens": prefixes})
    assert [text.split()[0] for text in found] == firsts
    (best,) = hub.generate(hub.encode("ten"), 5, False, False, {"prefix_tokens": prefixes[:1]}, search="beam")
    assert best["tokens"][0] == prefixes[0]
    with pytest.raises(NucleusError, match="one row for each sentence: it has 2, for 3"):
        hub.translate(sentences, search="beam", inference_step_args={"prefix_tokens": prefixes[:2]})


def test_threads_that_mix_precisions_each_get_their_own(hub):
    def score(int8):
        return float(hub.generate([hub.encode("one two three")], search="beam", int8=int8)[0][0]["score"])

    expected = [score(False), score(True)]
    assert expected[0] != expected[1]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(score, [False, True] * 12)) == expected * 12
