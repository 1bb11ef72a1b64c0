"""Each native kernel against its PyTorch twin, and decoding without them."""

import math
import platform

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from fairseq_nucleus import decode as decode_text
from fairseq_nucleus import devices
from fairseq_nucleus.runner import int8, products
from fairseq_nucleus.runner.attention import dense_attention
from fairseq_nucleus.runner.layout import gelu_tanh
from fairseq_nucleus.runner.native import build, kernels
from fairseq_nucleus.runner.native.linear import RoughOutput
from fairseq_nucleus.runner.products import Product
from tests.support import tiny
from tests.support.commands import ROOT, python
from tests.support.tables import decode, random_sources, tokens_of

# A processor runs the builds for older ones too.
PROCESSORS = ["native"]
if platform.machine() == "x86_64" and build.CPU_INFO.exists() and " avx2 " in build.CPU_INFO.read_text():
    PROCESSORS += ["haswell", "x86-64"]


@pytest.fixture(scope="module")
def libraries():
    return {}


@pytest.fixture(params=PROCESSORS)
def each_build(request, libraries, monkeypatch):
    if request.param not in libraries:
        monkeypatch.setattr(build, "FLAGS", [flag.replace("native", request.param) for flag in build.FLAGS])
        libraries[request.param] = kernels._loaded.__wrapped__()
    assert libraries[request.param][1] == ""
    monkeypatch.setattr(kernels, "_loaded", lambda: libraries[request.param])
    torch.manual_seed(0)


@pytest.fixture
def without_kernels(monkeypatch):
    return lambda: monkeypatch.setattr(kernels, "_loaded", lambda: (None, "this test says so"))


@pytest.fixture(params=[1, 3])
def any_threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def layers():
    torch.manual_seed(0)
    return [nn.Linear(1103, 417).requires_grad_(False), nn.Linear(1103, 64, bias=False).requires_grad_(False)]


def error_of(product, layers, rows, relu=False):
    x, residual = torch.randn(rows, 1103), torch.randn(rows, 481)
    expected = torch.cat([layers[0](x) * 0.3, layers[1](x)], dim=1)
    found, expected = (product(x, residual, True), expected.relu() + residual) if relu else (product(x), expected)
    return float((found - expected).norm() / expected.norm())


@pytest.mark.usefixtures("each_build", "any_threads")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_product_stores_the_fewest_bits_that_lose_nothing(layers, dtype):
    layers[0].weight[0, :3] = torch.tensor([6e-8, -3e-6, -0.0])  # float16's subnormals
    for layer in layers:
        layer.weight.copy_(layer.weight.to(dtype))
    product = Product(layers, int8=False, scale=0.3)
    assert product._kernel.panels.dtype == dtype
    assert torch.equal(product._kernel.unpack(0, 481), torch.cat([layer.weight for layer in layers]))
    assert torch.equal(product.rows(torch.tensor([416, 0, 49])).float(), layers[0].weight[[416, 0, 49]])
    assert all(error_of(product, layers, rows, rows % 2) < 2e-6 for rows in (1, 2, 3, 4, 5, 6, 7, 8, 9, 30, 61))
    for value in (1 + 2**-20, torch.inf, torch.nan):
        layers[1].weight[-1, -1] = value
        assert Product(layers, int8=False)._kernel.panels.dtype == torch.float32


@pytest.mark.usefixtures("each_build", "any_threads")
@pytest.mark.parametrize("quantized", [False, True])
def test_a_row_does_not_depend_on_its_neighbours_and_keeps_its_nan(layers, quantized):
    if quantized and not kernels.serve_int8() and int8.backend() is int8.PUBLIC:
        pytest.skip("this torch has one int8 scale for all rows")
    product, x = Product(layers, quantized, scale=0.3), torch.randn(70, 1103)
    x[1] *= 1000
    x[2, 5] = math.nan
    together = product(x, None, True)
    assert torch.equal(together[:1], product(x[:1], None, True))
    assert all(torch.equal(together[3:stop], product(x[3:stop], None, True)) for stop in range(4, 20))
    assert together[2].isnan().all()
    assert all(error_of(product, layers, rows, rows % 2) < 0.03 for rows in (1, 2, 15, 64))


@pytest.mark.usefixtures("each_build", "any_threads")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_skipping_the_zeros_after_a_relu_changes_no_bit(layers, dtype):
    layers = [layer.to(dtype) for layer in layers]
    dense, sparse = (Product(layers, False, dtype=torch.float32, is_sparse=skips) for skips in (False, True))
    x, residual = (torch.randn(150, 1103) - 1.7).relu(), torch.randn(150, 481)
    x[1], x[2, -1], x[3, 40] = 0, 5, math.nan
    for rows in (1, 5, 150):
        found, expected = (product(x[:rows], residual[:rows]) for product in (sparse, dense))
        torch.testing.assert_close(found, expected, atol=0, rtol=0, equal_nan=True)
    sparse._kernel.panels[0, :, 0] = layers[0].weight[0] = math.inf  # This shows who reads a zero's weights.
    assert sparse(x[1:2]).isfinite().all()
    assert Product(layers, False, dtype=torch.float32, is_sparse=True)(x[1:2])[0, 0].isnan()


@pytest.mark.parametrize("is_output", [False, True])
def test_the_int8_kernel_rounds_as_its_twin_does(layers, is_output):
    if not kernels.serve_int8():
        pytest.skip("this processor has no int8 kernel")
    exact = int8.Backend(lambda whole, scales: lambda x: x.round() @ whole.T * scales, kernels.int8_adds_pairs())
    twin, x = int8.int8_kernel(layers[0].weight, layers[0].bias, is_output, exact), torch.randn(20, 1103)
    torch.testing.assert_close(Product(layers[:1], True, is_output=is_output)(x), twin(x), atol=2e-3, rtol=0)


def test_int8_sums_do_not_overflow_when_all_values_are_at_their_limits():
    layer = torch.nn.Linear(64, 64, bias=False).requires_grad_(False)
    signs = layer.weight.fill_(1)
    signs[1::2, 1::2] = signs[2::4] = -1
    assert torch.allclose(Product([layer], int8=True)(signs), signs @ signs.T, atol=1)


@torch.no_grad()
def test_int8_keeps_an_output_layers_small_differences():
    """Like T5's: every row shares one large vector, and the columns differ in size a hundredfold."""
    torch.manual_seed(0)
    layer, sizes = nn.Linear(256, 500), torch.logspace(-1, 1, 256)
    layer.weight.copy_((torch.randn(500, 256) + 30 * torch.randn(256)) * sizes)
    x = torch.randn(20, 256) / sizes
    error = Product([layer], int8=True, is_output=True)(x) - layer(x)
    assert error.std() < 0.04 * layer(x).std(1).mean()


@pytest.mark.usefixtures("each_build", "any_threads")
@pytest.mark.parametrize("through_slots", [False, True])
def test_attention(through_slots):
    table, lengths, entries = torch.randn(2, 3, 2, 90, 32), np.arange(1, 41, 3), np.arange(14) % 3
    slots = np.random.default_rng(0).integers(90, size=(14, 40)) if through_slots else None
    queries, bias = torch.randn(14, 6, 32)[:, :4] * 4, torch.randn(4, 129)
    found = kernels.Attention(table, 4, lengths, entries, slots, bias)(queries, table)
    for row, length in enumerate(lengths):
        keys, values = table[:, entries[row], :, slots[row, :length] if through_slots else slice(length)]
        keys, values = keys.repeat_interleave(2, 0), values.repeat_interleave(2, 0)
        expected = devices.attention(queries[row, :, None], keys, values, bias[:, None, 65 - length : 65])
        torch.testing.assert_close(found[row], expected.flatten(), atol=5e-5, rtol=0)


@pytest.mark.usefixtures("each_build")
def test_attention_with_a_soft_cap():
    table, lengths, queries = torch.randn(2, 1, 2, 40, 32), np.arange(1, 41, 3), torch.randn(14, 4, 32)
    found = kernels.Attention(table, 4, lengths, cap=3.0)(queries, table)
    for row, length in enumerate(lengths):
        expected = dense_attention(queries[None, row, :, None], *table[:, :, :, :length], None, cap=3.0)
        torch.testing.assert_close(found[row], expected.flatten(), atol=1e-5, rtol=0)


@pytest.mark.usefixtures("each_build")
@pytest.mark.parametrize(
    ("activation", "number"), [(F.silu, kernels.SILU), (F.gelu, kernels.GELU), (gelu_tanh, kernels.GELU_TANH)]
)
def test_the_activations_and_their_gates(activation, number):
    x = torch.randn(9, 64) * torch.logspace(-2, 6, 9)[:, None]
    torch.testing.assert_close(kernels.activate(x, number, is_gated=True), activation(x[:, :32]) * x[:, 32:])
    torch.testing.assert_close(kernels.activate(x, number, is_gated=False), activation(x))


@pytest.mark.usefixtures("each_build", "any_threads")
@pytest.mark.parametrize(("size", "window"), [(48, None), (64, None), (128, 150)])
def test_attention_to_several_blocks_of_keys_that_were_just_stored(size, window):
    table, lengths = torch.randn(900, 2, 2, size), np.array([1, 128, 129, 300])
    slots, new = np.random.default_rng(0).integers(4, 900, size=(4, 300)), torch.randn(4, 8, size)
    slots[np.arange(4), lengths - 1] = np.arange(4)
    attention = kernels.Attention(table.permute(1, 2, 0, 3)[:, None], 4, lengths, slots=slots, window=window)
    expected_table = table.index_copy(0, torch.arange(4), new[:, 4:].view(4, 2, 2, size))
    attention.store_newest(new[:, 4:].view(4, 2, 2, size), table)
    assert torch.equal(table, expected_table)
    for row, found in enumerate(attention(new[:, :4], table)):
        keys, values = table[slots[row, : lengths[row]][-(window or 300) :]].permute(1, 2, 0, 3)[:, None]
        expected = dense_attention(new[None, row, :4, None], keys, values, None)
        torch.testing.assert_close(found, expected.flatten(), atol=5e-5, rtol=0)


@pytest.mark.usefixtures("each_build", "any_threads")
@pytest.mark.parametrize("width", [5, 3001])
def test_log_softmax(width):
    x = torch.randn(9, width) * 10 - 50
    x[1, :3], x[2, 0], x[3, -1], x[4], x[5, 2] = -math.inf, math.nan, math.nan, -math.inf, math.inf
    torch.testing.assert_close(kernels.log_softmax_(x.clone()), x.log_softmax(1), equal_nan=True)


@pytest.mark.usefixtures("each_build", "any_threads")
def test_the_best_tokens_and_the_norm():
    x = torch.randn(30, 3001).round(decimals=1)
    x[1], x[2, :2900], x[3, 7:] = torch.arange(3001), -math.inf, math.nan
    expected = x.sort(descending=True, stable=True)
    for k in (1, 8, 200):
        values, indices = kernels.top_k(x, k)
        assert torch.equal(indices, expected.indices[:, :k])
        torch.testing.assert_close(values, expected.values[:, :k], equal_nan=True)
    x, weight = torch.randn(70, 517), torch.randn(517)
    torch.testing.assert_close(kernels.norm(x, weight, 1e-12), F.normalize(x) * 517**0.5 * weight)
    x, bias = x + 10, torch.randn(517)
    expected = F.layer_norm(x.double(), [517], weight.double(), bias.double(), 0.1).float()
    torch.testing.assert_close(kernels.norm(x, weight, 0.1, bias), expected)


@pytest.mark.usefixtures("each_build", "any_threads")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_rough_output_layer_is_exact_where_it_matters(dtype, monkeypatch):
    monkeypatch.setattr(products, "_LEAST_ROUGH_WIDTH", 0)
    layer, x, tokens = nn.Linear(64, 8003).requires_grad_(False), torch.randn(8, 64), 8003
    layer.weight.copy_(torch.randn(tokens, 64) * 0.5 + 3 * torch.randn(64))
    layer.weight[0], x[1], x[2], x[7, 3] = 1e4, x[1] / 20, x[2] * 5, math.nan  # an absent token, a flat row, a sure one
    output = products.OutputLayer(layer.to(dtype), False, (0,), None, torch.float32)
    if not kernels.library().has_int16():
        assert output.rough is None
        return
    logits = F.linear(x, layer.weight.float(), layer.bias.float()).index_fill(1, torch.tensor(0), -math.inf)
    torch.testing.assert_close(output(x[:7]), logits[:7], atol=2e-4, rtol=0)
    assert torch.equal(output(x[:7])[1:2], output(x[1:2]))
    expected = logits.log_softmax(1)
    banned, forced = expected[:7].argmax(1), expected[:7, 1:].argmin(1) + 1
    cells = (torch.arange(7) * tokens + torch.stack([banned, forced])).flatten()

    def settled(features, cells):
        output.rough.settle_(lprobs := output.rough(features, None, False), features, cells.numpy(), best=9)
        return lprobs

    found = settled(x, cells)
    assert found[7].isnan().all()
    assert torch.equal(found[:1], settled(x[:1], cells[cells < tokens]))
    found, expected = found[:7], expected[:7]
    assert found[:, 0].isneginf().all()
    assert (found - expected)[:, 1:].abs().max() > 0.01
    torch.testing.assert_close(found.take(cells), expected.take(cells), atol=2e-4, rtol=1e-6)
    found, expected = (lprobs.flatten().index_fill(0, cells, -math.inf).view(7, -1) for lprobs in (found, expected))
    assert torch.equal(found.topk(9).indices, expected.topk(9).indices)
    torch.testing.assert_close(found.topk(9).values, expected.topk(9).values, atol=2e-4, rtol=0)
    torch.testing.assert_close(found.logsumexp(1), expected.logsumexp(1), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("settings", "is_rough"),
    [
        ({"search": "dynamic-beam", "no_repeat_ngram_size": 1, "min_len": 6}, True),
        ({"search": "beam", "nbest": 3, "force_bos": True}, True),
        ({"search": "beam", "sampling": True, "beam": 1, "seed": 1}, False),
        ({"search": "penalty", "beam": 2}, False),
    ],
    ids=str,
)
def test_searches_get_rough_logits_only_where_the_result_is_the_same(bart, settings, is_rough, monkeypatch):
    def run():
        fixed = {"max_new_tokens": 6, "output_format": "jsonl", "raw": True}
        records = decode_text(bart.folder, ["the tide", "a boat is here"], **fixed, **settings)
        return [(one["token_ids"], one["model_score"]) for record in records for one in record["nbest"]]

    if not kernels.library().has_int16():
        pytest.skip("this processor has no int16 kernel")
    expected, calls, settle = run(), [], RoughOutput.settle_
    monkeypatch.setattr(products, "_LEAST_ROUGH_WIDTH", 0)
    monkeypatch.setattr(products, "_LEAST_ROUGH_TOKENS", 0)
    monkeypatch.setattr(RoughOutput, "settle_", lambda *args, best: calls.append(settle(*args, best)))
    assert run() == [(tokens, pytest.approx(score, abs=2e-4)) for tokens, score in expected]
    assert bool(calls) == is_rough


@pytest.mark.parametrize("name", ["t5", "bart", "gpt2"])
def test_plain_pytorch_gives_the_same_and_the_log_says_why(request, name, without_kernels, caplog):
    def run():
        settings = {"max_new_tokens": 6, "search": "dynamic-beam", "output_format": "jsonl", "raw": True}
        return decode_text(request.getfixturevalue(name).folder, ["the tide", "a boat is here"], **settings)

    caplog.set_level("INFO")
    expected = [(record["text"], pytest.approx(record["score"], abs=1e-4)) for record in run()]
    without_kernels()
    assert [(record["text"], record["score"]) for record in run()] == expected
    logged = [line for line in caplog.messages if line.startswith("CPU kernels")]
    assert logged == ["CPU kernels: native", "CPU kernels: plain PyTorch, which is slower, since this test says so"]


def test_int8_without_the_kernels_or_torchs_private_operators(layers, without_kernels, monkeypatch):
    without_kernels()
    assert 1e-4 < error_of(Product(layers, int8=True, scale=0.3), layers, 20) < 0.05
    monkeypatch.setattr(torch.ops, "onednn", object())
    monkeypatch.setattr(torch.ops.quantized, "linear_with_input_q_dq_qweight_dq_output_fp32", None, raising=False)
    monkeypatch.setattr(int8, "backend", int8.backend.__wrapped__)
    assert int8.backend() is int8.PUBLIC
    assert 1e-4 < error_of(Product(layers, int8=True, scale=0.3), layers, 20) < 0.05


def test_the_int8_logits_of_many_rows_and_tokens_come_in_tiles(monkeypatch):
    torch.manual_seed(0)
    layer, x = nn.Linear(64, 50).requires_grad_(False), torch.randn(30, 64)
    monkeypatch.setattr(devices, "_HOST_BLOCK_BYTES", 800)
    monkeypatch.setattr(devices, "_LEAST_BLOCK_ROWS", 1)
    monkeypatch.setattr(products, "_TILE_COLUMNS", 16)
    torch.testing.assert_close(products.OutputLayer(layer, True, (), None)(x), layer(x), atol=0.05, rtol=0)


def test_heads_that_fill_no_vector_decode_as_without_the_kernels(toy, without_kernels):
    def run():
        return tokens_of(decode(tiny.build(toy.data, tiny.TRANSFORMER)[0], random_sources(0), nbest=5, max_len_b=8))

    expected = run()
    without_kernels()
    assert run() == expected


def test_memory_does_not_grow_with_the_row_counts_that_onednn_has_seen():
    """In a new process, since its caches take their size on first use."""
    script = (
        "import psutil, torch; from fairseq_nucleus.runner.int8 import int8_kernel;"
        "product, memory = int8_kernel(torch.randn(512, 64), None), psutil.Process().memory_info;"
        "before = memory().rss; [len(product(torch.zeros(rows, 64))) for rows in range(1, 900)];"
        "print(memory().rss - before)"
    )
    assert int(python(f'-c "{script}"', cwd=ROOT).last_line) < 300e6
