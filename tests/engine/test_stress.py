"""One request's fault, a crowd of other calls, a signal or a fork leaves the other requests as they were."""

import math
import shlex
import signal
import sys

import pytest
import torch

from fairseq_nucleus.engine.engine import Engine
from fairseq_nucleus.runner.interface import Source
from tests.support import tiny
from tests.support.builds import without_notice
from tests.support.commands import ROOT, python
from tests.support.engines import params_for, request_for, run

POISON = 22


@pytest.fixture(scope="module")
def model(toy):
    return tiny.build(toy.data, tiny.TRANSFORMER)[0]


def test_a_prompt_that_gives_nan_does_not_spoil_later_ones_that_begin_alike(toy, either_device):
    model = tiny.build(toy.lm_data, tiny.LANGUAGE_MODEL)[0]
    model.decoder.embed_tokens.weight.data[POISON] = math.nan
    params = params_for(model)

    def continuing(*prompt):
        return params.request(0, "the prompt", Source([], {}), len(prompt), prompt=list(prompt))

    expected, engine, spoiled = run([continuing(5, 6, 7, 8)]), Engine(params.new_runner()), continuing(5, 6, POISON, 8)
    run([spoiled], engine)
    assert "NaN for the prompt" in str(spoiled.error)
    assert run([continuing(5, 6, 7, 8)], engine) == expected
    assert expected[0][0]


def test_a_call_of_three_lines_finishes_among_a_stream_of_one_line_calls(model):
    params = params_for(model, beam_size=1, max_rows=2, max_len_a=0, max_len_b=2)
    engine, lines = Engine(params.new_runner()), [request_for(params, n) for n in range(3)]
    for priority, request in enumerate(lines):
        request.priority = priority
        engine.add(request)
    for _ in range(30):
        while len(engine.scheduler.waiting) < 6:
            engine.add(request_for(params, 4))
        engine.step()
    assert all(request.trace for request in lines)


@pytest.mark.fails_a_step
def test_a_rule_that_exits_ends_only_its_own_request(model):
    params = params_for(model)
    requests = [request_for(params, 0), request_for(params, 1, own_rules=[lambda prefix: sys.exit(3)])]
    assert run(requests)[0] == run([request_for(params, 0)])[0]
    assert requests[1].error.code == 3


@pytest.mark.parametrize("error", [SystemExit, TimeoutError])
def test_what_a_signals_handler_raises_is_not_taken_for_a_fault_of_the_step(model, error):
    def handler(*_):
        raise error

    params, before = params_for(model), signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(error):
            run([request_for(params, 0, own_rules=[lambda prefix: signal.raise_signal(signal.SIGUSR1)])])
    finally:
        signal.signal(signal.SIGUSR1, before)


FORKING = """
import multiprocessing, sys, torch, fairseq_nucleus
torch.set_num_threads(2)
decoder = fairseq_nucleus.TextDecoder(sys.argv[1], quiet=True, beam=1)
torch.ones(1 << 20).sum()  # This starts OpenMP's helper thread.
stream = decoder.stream("one two three four five")
print(next(stream))
def go_on(_):
    try: list(stream)
    except fairseq_nucleus.NucleusError as error: return error
def compute(_): return int(torch.ones(1 << 20).sum())
with multiprocessing.get_context("fork").Pool(1) as pool:
    for function, argument in ((compute, 0), (decoder, ["ten"]), (go_on, 0)):
        print(*pool.map_async(function, [argument]).get(60))
print("".join(stream))
"""


def test_a_forked_child_loads_a_pickled_decoder_and_refuses_its_parents_stream(download, monkeypatch):
    monkeypatch.delenv("KMP_INIT_AT_FORK", raising=False)  # With it, the child would start no helper threads.
    result = python("-W ignore -c", shlex.quote(FORKING), download, cwd=ROOT, env={"OMP_NUM_THREADS": "2"}, timeout=200)
    refusal = "this call began before the process forked, and only the parent can finish it"
    assert without_notice(result.text).splitlines() == ["un", "1048576", "['dix']", refusal, " deux trois quatre cinq"]


@pytest.mark.usefixtures("as_accelerator")
def test_a_large_activation_does_not_zero_its_row_in_half_precision_before_torch_2_6(monkeypatch):
    from fairseq_nucleus.models.architectures.parts import RMSNorm

    def as_in_2_5(x, shape, weight, eps):
        return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight

    monkeypatch.setattr("torch.nn.functional.rms_norm", as_in_2_5, raising=False)
    monkeypatch.setattr("fairseq_nucleus.devices.has_torch", lambda version: version < "2.6")
    assert RMSNorm(4, 1e-6).half()(torch.tensor([[300, 0, 0, 0]]).half()).tolist() == [[2, 0, 0, 0]]
