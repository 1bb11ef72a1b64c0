"""Programs that use only what a release offered. Each runs in a release's folder, and returns plain data."""

from unittest import mock

import numpy as np
import torch
from fairseq.data.data_utils import collate_tokens
from fairseq.models import BaseFairseqModel

import fairseq_nucleus
from fairseq_nucleus import BeamSearch, NucleusGenerator, Penalty
from fairseq_nucleus.baselines import ContrastiveGenerator, ContrastiveSearch
from fairseq_nucleus.decoders import decoder_for
from fairseq_nucleus.generator import Call
from fairseq_nucleus.rows import Rows
from fairseq_nucleus.settings.registry import REGISTRY

from . import cases

PAD = 1


def _bart():
    hub = BaseFairseqModel.from_pretrained("bart")
    rows = [hub.encode(line) for line in cases.SENTENCES]
    source = {"src_tokens": collate_tokens(rows, PAD, left_pad=True), "src_lengths": torch.tensor(list(map(len, rows)))}
    return hub.eval(), {"id": torch.arange(len(rows)), "net_input": source}


def _plain(results):
    return [[[one["tokens"].tolist(), float(one["score"])] for one in hypotheses] for hypotheses in results]


def a_search_that_mixes_steps():
    class ByLastToken(BeamSearch):
        mixes_steps = True

        def keep_per_sentence(self, frontier, ranked):
            lengths = (frontier.tokens[:, 1:] != PAD).sum(1)
            assert lengths.tolist() == frontier.row_steps.tolist()
            assert (frontier.step - frontier.prompt_lengths).tolist() == frontier.row_steps.tolist()
            return 1 + (frontier.tokens[:, -1] + lengths)[frontier.rows.starts] % 3

    hub, sample = _bart()
    search = ByLastToken(hub.tgt_dict, penalty=Penalty(1.2, target_len=4))
    generator = NucleusGenerator(hub.models, hub.tgt_dict, search, max_len_a=0.3, max_len_b=2, max_rows=6)
    return [_plain(results) for results in generator.stream([Call(sample)] * 3)]


def subclasses_of_the_generator():
    seen = []

    class Counting(NucleusGenerator):
        def decode(self, batch, decoder, loop, device):
            seen.append(len(batch))
            return super().decode(batch, decoder, loop, device)

    hub, sample = _bart()
    counting = Counting(hub.models, hub.tgt_dict, max_len_b=5)
    contrastive = ContrastiveGenerator(hub.models, hub.tgt_dict, ContrastiveSearch(hub.tgt_dict), max_len_b=5)
    results = [_plain(generator.generate(None, sample)) for generator in (counting, contrastive)]
    return [*results, sum(seen)]


def a_search_with_its_own_generator():
    class SecondBest(NucleusGenerator):
        def generate(self, *arguments, **options):
            results = super().generate(*arguments, **options)
            return [[{**second, "trace": best["trace"]}, best] for best, second in results]

    with mock.patch.dict(REGISTRY):
        fairseq_nucleus.register_search("second")(type("Second", (BeamSearch,), {"generator_class": SecondBest}))
        settings = {"search": "second", "nbest": 2, "max_new_tokens": 5, "output_format": "jsonl", "cpu": True}
        return [fairseq_nucleus.decode(model, cases.SENTENCES, **settings) for model in ("t5", "gpt2")]


@torch.no_grad()
def a_loop_on_a_decoder():
    hub, sample = _bart()
    decoder, rows = decoder_for(hub.models[0]), Rows.one_each(np.arange(3), torch.device("cpu"))
    state, tokens, found = decoder.start(sample["net_input"], rows), torch.full((3, 1), 2), []
    for sentences, widths, parents in (([0, 1, 2], [2, 1, 2], [0, 0, 1, 2, 2]), ([0, 2], [1, 2], [1, 4, 3])):
        lprobs = state.advance(tokens, rows)(slice(0, rows.count), 1.5, False).lprobs
        found.append(lprobs[:, 4:9].tolist())
        rows = Rows(np.array(sentences), np.array(widths), rows.device)
        state = state.select(torch.tensor(parents), rows, keep_original=False)
        tokens = torch.cat([tokens[parents], 10 + torch.arange(len(parents))[:, None]], 1)
    found.append(state.advance(tokens, rows)(slice(1, 3), 1.0, True).logit_offset.tolist())
    return [found, decoder.description, list(decoder.footprint(3, 5)), decoder.mixes_steps]


PROGRAMS = {
    program.__name__: program
    for program in (
        a_search_that_mixes_steps,
        subclasses_of_the_generator,
        a_search_with_its_own_generator,
        a_loop_on_a_decoder,
    )
}
