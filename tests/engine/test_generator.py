import math

import pytest
import torch
from fairseq import search as fairseq_search
from fairseq.sequence_generator import SequenceGenerator

from fairseq_nucleus import NucleusError, NucleusGenerator, PenaltySearch
from fairseq_nucleus.generator import Call
from tests.support.tables import (
    BOS,
    EOS,
    PAD,
    UNK,
    TableModel,
    assert_same,
    decode,
    random_sources,
    sample_of,
    tokens_of,
)

FOND_OF_4 = [0.01, 0, 0.001, 0, 0.9, 0.05, 0.039]


@pytest.mark.usefixtures("either_device")
@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_nan_names_its_sentence_and_hints_at_fp16(poison):
    model, sources = TableModel.random(0), [[4, EOS], [5, EOS]]
    row = model.decoder.table.tolist().index(model.logits(sources[1], ()))
    model.decoder.table[row, 6] = poison
    with pytest.raises(NucleusError, match=r"NaN for sentence 71 at step 0.*--fp16"):
        NucleusGenerator([model], model.words).generate([model], sample_of(sources, ids=[70, 71]))


def test_ngram_blocking_blocks_on_the_cpu():
    model = TableModel.constant(FOND_OF_4)
    found = decode(model, [[4, EOS]], beam_size=1, no_repeat_ngram_size=2, max_len_b=6)
    assert tokens_of(found) == [[[4, 4, 5, 4, 6, 4, EOS]]]


def test_the_length_limit_is_each_sentences_own(caplog):
    model = TableModel.constant(FOND_OF_4)
    generator = NucleusGenerator([model], model.words, beam_size=1, max_len_a=1, max_len_b=1, min_len=4)
    found = generator.generate([model], sample_of([[4, EOS], [4, 4, 4, 4, 4, EOS]]))
    assert [len(best[0]) for best in tokens_of(found)] == [2 + 1 + 1, 6 + 1 + 1]
    generator.log_totals()
    assert "1 of 2 sentences have a length limit below --min-len 4" in caplog.text


def test_force_bos_goes_before_a_prefix_unless_it_is_there():
    model = TableModel.constant(FOND_OF_4)
    prefixes = torch.tensor([[5, 6], [BOS, 6], [PAD, PAD]])
    found = decode(model, [[4, EOS]] * 3, prefixes=prefixes, force_bos=True, beam_size=1, max_len_b=3)
    assert tokens_of(found) == [[[BOS, 5, 6, EOS]], [[BOS, 6, 4, EOS]], [[BOS, 4, 4, EOS]]]


def test_forcing_an_impossible_token_is_an_error():
    with pytest.raises(NucleusError, match=r"no hypothesis for sentence 0 .* --force-bos or --prefix-size"):
        decode(TableModel.constant(FOND_OF_4), [[4, EOS]], prefixes=torch.tensor([[UNK]]))


def test_the_model_score_leaves_out_every_penalty():
    model = TableModel.constant([0, 0, 0.1, 0.8, 0.1])
    ((best,),) = decode(model, [[4, EOS]], PenaltySearch(model.words, 1.1), beam_size=1, unk_penalty=0.5, max_len_b=2)
    assert best["tokens"].tolist() == [UNK, UNK, EOS]
    assert best["trace"]["model_score"] == pytest.approx(math.log(0.8 * 0.8 * 0.1), abs=1e-5)


def test_an_ensemble_equals_fairseqs():
    models, sample = [TableModel.random(seed) for seed in range(3)], sample_of(random_sources(0))
    settings = {"beam_size": 3, "max_len_b": 7, "temperature": 1.4}
    expected = SequenceGenerator(models, models[0].words, **settings).generate(models, sample)
    assert_same(NucleusGenerator(models, models[0].words, nbest=3, **settings).generate(models, sample), expected)


def test_a_search_that_would_be_ignored_is_refused():
    class OwnStep(PenaltySearch):
        def step(self, *arguments):
            return super().step(*arguments)

    model = TableModel.random(0)
    for search, message in ((fairseq_search.Sampling, "must subclass"), (OwnStep, "overrides step")):
        with pytest.raises(NucleusError, match=message):
            NucleusGenerator([model], model.words, search(model.words))


def test_an_empty_batch_has_no_results():
    model, empty = TableModel.random(0), torch.zeros(0, 0, dtype=torch.long)
    generator = NucleusGenerator([model], model.words, max_len_b=3)
    nothing = {"id": empty.flatten(), "net_input": {"src_tokens": empty, "src_lengths": empty.flatten()}}
    assert generator.generate(None, nothing) == generator.generate(None, {}) == []
    calls = map(Call, [nothing, sample_of([[4, EOS]]), nothing])
    assert [len(results) for results in generator.stream(calls)] == [0, 1, 0]


def test_prefixes_of_the_wrong_count_are_refused():
    with pytest.raises(NucleusError, match="one row for each sentence: it has 1, for 2"):
        decode(TableModel.random(0), [[4, EOS]] * 2, prefixes=torch.tensor([[5]]))
