"""A stored sequence acts as in transformers, also where its beginning is all of the text so far."""

import random

import numpy as np
import pytest
import transformers

from fairseq_nucleus import decode
from fairseq_nucleus.conventions import StoredRules
from fairseq_nucleus.rules.builtin import NO_TOKEN, RulesOfModel
from tests.importers.test_stored_rules import storing


@pytest.mark.parametrize("rule", ["bad_words_ids", "sequence_bias"])
def test_a_sequence_may_span_the_whole_prompt(gpt2, tmp_path, rule):
    pytest.importorskip("transformers", "5.27")  # Some earlier ones overlook this case.
    tokenizer = transformers.AutoTokenizer.from_pretrained(gpt2.origin)
    prompt, lengths = tokenizer("tide", return_tensors="pt").input_ids, {"max_new_tokens": 1, "min_new_tokens": 1}
    free = gpt2.original.generate(prompt, **lengths)[0].tolist()
    stored = {rule: [free] if rule == "bad_words_ids" else [[free, -50.0]]}
    expected = gpt2.original.generate(prompt, **lengths, **stored)[0].tolist()
    assert expected != free
    folder = storing(gpt2, tmp_path / "model", **stored)
    assert decode(folder, ["tide"], beam=1, max_new_tokens=1, raw=True) == [tokenizer.decode(expected[-1:])]


@pytest.mark.parametrize("start", [None, 4])
@pytest.mark.parametrize("seed", range(5))
def test_each_row_gets_the_sequences_that_its_text_begins(seed, start):
    draw = random.Random(seed)
    texts, sequences = ([tuple(draw.choices((4, 5), k=draw.randint(*k))) for _ in range(20)] for k in ((0, 3), (1, 6)))
    biases = {sequence: -draw.random() for sequence in sequences}
    rules = RulesOfModel(StoredRules(biases=tuple(biases.items()), start=start), 2.0, True)
    tokens = np.array([(NO_TOKEN,) * (3 - len(text)) + (2, *text) for text in texts])
    (answer,) = (one for one in rules.for_rows(tokens, np.array(list(map(len, texts)))) if len(one.rows))
    seen = [text if start is None else (start, *text) for text in texts]
    assert sorted(map(tuple, np.transpose([answer.rows, answer.tokens, answer.amounts]))) == sorted(
        (row, token, bias / 2)
        for row, text in enumerate(seen)
        for (*before, token), bias in biases.items()
        if not before or list(text[-len(before) :]) == before
    )
