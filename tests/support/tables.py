"""A fairseq model whose logits come from a table, indexed by a hash of the source and the whole prefix."""

import torch
from fairseq.data import Dictionary
from fairseq.data.data_utils import collate_tokens
from fairseq.models import FairseqDecoder, FairseqEncoder, FairseqEncoderDecoderModel

from fairseq_nucleus import NucleusGenerator
from fairseq_nucleus.backports import zip

BOS, PAD, EOS, UNK = range(4)
STATES = 1009


def dictionary(size):
    words = Dictionary()
    for i in range(size - len(words)):
        words.add_symbol(f"w{i}")
    return words


def _fold(state, token):
    return (state * 31 + token + 1) % STATES


class _Encoder(FairseqEncoder):
    def forward(self, src_tokens, src_lengths=None):
        state = torch.zeros_like(src_tokens[:, 0])
        for column in src_tokens.T:
            state = torch.where(column == PAD, state, _fold(state, column))
        return state

    def reorder_encoder_out(self, encoder_out, new_order):
        return encoder_out[new_order]


class _Decoder(FairseqDecoder):
    def __init__(self, words, table):
        super().__init__(words)
        self.table = torch.nn.Parameter(table, requires_grad=False)
        self.rows_seen = []

    def forward(self, prev_output_tokens, encoder_out):
        self.rows_seen.append(len(prev_output_tokens))
        state = encoder_out
        for column in prev_output_tokens.T:
            state = _fold(state, column)
        return self.table[state][:, None], None


class TableModel(FairseqEncoderDecoderModel):
    def __init__(self, table):
        self.words = dictionary(table.shape[1])
        super().__init__(_Encoder(self.words), _Decoder(self.words, table))

    @classmethod
    def random(cls, seed, size=12, spread=2.0, eos_bias=0.0):
        table = torch.randn(STATES, size, generator=torch.Generator().manual_seed(seed)) * spread
        table[:, EOS] += eos_bias
        return cls(table)

    @classmethod
    def constant(cls, probabilities):
        return cls(torch.tensor(probabilities).log().expand(STATES, -1).clone())

    def logits(self, source, prefix):
        state = 0
        for token in (*source, EOS, *prefix):
            state = _fold(state, token)
        return self.decoder.table[state].tolist()


def random_sources(seed, count=4, size=8, longest=6):
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(1, longest, (count,), generator=generator).tolist()
    return [[*torch.randint(4, size, (n,), generator=generator).tolist(), EOS] for n in lengths]


def sample_of(sources, left_pad=True, ids=None):
    tokens = collate_tokens([torch.tensor(source) for source in sources], PAD, left_pad=left_pad)
    return {
        "id": torch.tensor(ids or range(len(sources))),
        "net_input": {"src_tokens": tokens, "src_lengths": torch.tensor([len(s) for s in sources])},
    }


def decode(model, sources, search=None, prefixes=None, **settings):
    generator = NucleusGenerator([model], model.decoder.dictionary, search, **settings)
    return generator.generate([model], sample_of(sources), prefix_tokens=prefixes)


def tokens_of(results):
    return [[hypothesis["tokens"].tolist() for hypothesis in hypotheses] for hypotheses in results]


def assert_same(found, expected, tolerance=1e-4):
    """The same hypotheses in the same order, with the same scores."""
    assert tokens_of(found) == tokens_of(expected)
    for ours, theirs in zip(found, expected, strict=True):
        for one, other in zip(ours, theirs, strict=True):
            for key in ("score", "positional_scores"):
                torch.testing.assert_close(one[key].cpu(), other[key].cpu(), atol=tolerance, rtol=tolerance)
