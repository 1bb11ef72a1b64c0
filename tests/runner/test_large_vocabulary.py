"""Gemma's tied embeddings are up to two thirds of its weights, so no search may make a second copy of them."""

import gc

import pytest
import torch

from fairseq_nucleus import TextDecoder
from tests.support.llamas import save_llama

TOKENS, WIDTH = 8192, 384  # enough for the output layer to be treated as a real one
TABLE_BYTES = 2 * TOKENS * WIDTH


def large_blocks():
    """The bytes of each block of memory that could hold much of the table, by its address."""
    gc.collect()
    storages = [one.untyped_storage() for one in gc.get_objects() if type(one) in (torch.Tensor, torch.nn.Parameter)]
    return {storage.data_ptr(): storage.nbytes() for storage in storages if storage.nbytes() > TABLE_BYTES // 4}


def test_tied_embeddings_are_not_held_twice(tmp_path):
    pytest.importorskip("transformers", "5")
    save_llama(tmp_path / "gemma", "gemma3_text", vocab_size=TOKENS, hidden_size=WIDTH, num_hidden_layers=1)
    before = large_blocks()
    decoder = TextDecoder(tmp_path / "gemma", cpu=True, max_new_tokens=2, quiet=True)
    for search in ({"beam": 2}, {"sampling": True, "beam": 1}):
        decoder(["The house"], **search)
        held = sum(size for address, size in large_blocks().items() if address not in before)
        assert TABLE_BYTES <= held < 1.6 * TABLE_BYTES  # There is room for a copy in int8.
