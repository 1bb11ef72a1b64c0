import pytest
import torch
from torch import nn

from fairseq_nucleus import devices
from fairseq_nucleus.runner.kernels import int8, products, sparse
from fairseq_nucleus.runner.kernels.products import Product
from tests.support import tiny
from tests.support.commands import ROOT, python
from tests.support.tables import assert_same, decode, random_sources

PROBES = (products._host_kernel, int8.backend, sparse._has_operators)


@pytest.fixture
def remove_private_operators(monkeypatch):
    def remove():
        for library in ("mkl", "mkldnn", "onednn"):
            monkeypatch.setattr(torch.ops, library, object())
        monkeypatch.setattr(torch.ops.quantized, "linear_with_input_q_dq_qweight_dq_output_fp32", None, raising=False)
        monkeypatch.delattr(torch.sparse, "sampled_addmm")
        for probe in PROBES:
            probe.cache_clear()

    yield remove
    for probe in PROBES:
        probe.cache_clear()


@pytest.fixture
def layers():
    torch.manual_seed(0)
    return [nn.Linear(300, 517), nn.Linear(300, 64, bias=False)]


@torch.no_grad()
def error_of(product, layers, rows):
    x = torch.randn(rows, 300)
    expected = torch.cat([layers[0](x) * 0.5, layers[1](x)], dim=1)
    return float((product(x) - expected).norm() / expected.norm())


@pytest.mark.parametrize(("quantized", "tolerance"), [(False, 1e-6), (True, 0.03)])
def test_packed_products_serve_any_number_of_rows_and_threads(layers, quantized, tolerance):
    product, threads = Product(layers, quantized, scale=0.5), torch.get_num_threads()
    try:
        for count in (threads, 1, 5):
            torch.set_num_threads(count)
            assert all(error_of(product, layers, rows) < tolerance for rows in (1, 2, 15, 64, 257, 1500))
    finally:
        torch.set_num_threads(threads)


def test_an_int8_row_does_not_depend_on_its_neighbours(layers):
    if int8.backend() is int8.PUBLIC:
        pytest.skip("this torch has one int8 scale for all rows")
    product, x = Product(layers, int8=True), torch.randn(3, 300)
    x[1] *= 1000
    torch.testing.assert_close(product(x)[:1], product(x[:1]))


@torch.no_grad()
def test_int8_keeps_an_output_layers_small_differences():
    """Like T5's: every row shares one large vector, and the columns differ in size a hundredfold."""
    torch.manual_seed(0)
    layer, sizes = nn.Linear(256, 500), torch.logspace(-1, 1, 256)
    layer.weight.copy_((torch.randn(500, 256) + 30 * torch.randn(256)) * sizes)
    x = torch.randn(20, 256) / sizes
    error = Product([layer], int8=True, is_output=True)(x) - layer(x)
    assert error.std() < 0.04 * layer(x).std(1).mean()


def test_without_private_operators_the_public_ones_serve(toy, layers, remove_private_operators):
    def run():
        return decode(tiny.build(toy.data, tiny.TRANSFORMER)[0], random_sources(0), nbest=5, max_len_b=8)

    expected = run()
    remove_private_operators()
    assert_same(run(), expected)
    assert [probe() for probe in PROBES] == [products._plain, int8.PUBLIC, False]
    assert 1e-4 < error_of(Product(layers, int8=True, scale=0.5), layers, 20) < 0.05


def test_the_logits_of_many_rows_and_tokens_come_in_tiles(toy, monkeypatch):
    model = tiny.build(toy.data, tiny.TRANSFORMER)[0]
    expected = decode(model, random_sources(0), beam_size=12, nbest=12, max_len_b=5)
    monkeypatch.setattr(devices, "_HOST_BLOCK_BYTES", 600)
    monkeypatch.setattr(devices, "_LEAST_BLOCK_ROWS", 1)
    monkeypatch.setattr(products, "_TILE_COLUMNS", 16)
    assert_same(
        decode(tiny.build(toy.data, tiny.TRANSFORMER)[0], random_sources(0), beam_size=12, nbest=12, max_len_b=5),
        expected,
    )


def test_memory_does_not_grow_with_the_row_counts_seen():
    """In a new process, since the kernels' caches take their size on first use."""
    script = (
        "import psutil, torch; from fairseq_nucleus.runner.kernels.products import Product;"
        "product, memory = Product([torch.nn.Linear(64, 512)], False), psutil.Process().memory_info;"
        "before = memory().rss; [len(product(torch.zeros(rows, 64))) for rows in range(1, 900)];"
        "print(memory().rss - before)"
    )
    assert int(python(f'-c "{script}"', cwd=ROOT).last_line) < 300e6
