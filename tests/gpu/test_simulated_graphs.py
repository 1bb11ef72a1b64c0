"""The simulated graphs fail where real ones would."""

import pytest
import torch


def capture(function):
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(torch.cuda.graph_pool_handle(), "thread_local")
    try:
        return graph, function()
    finally:
        graph.capture_end()


def test_a_replay_reads_the_captured_addresses_with_the_captured_host_values(gpu):
    state = {"x": torch.ones(2, device=gpu.DEVICE), "factor": 2}
    total, first = torch.zeros(2, device=gpu.DEVICE), state["x"]
    graph, y = capture(lambda: total.add_(state["x"]) * state["factor"])
    assert (total.tolist(), y.isnan().tolist()) == ([0, 0], [True, True])
    first.fill_(3)
    state.update(x=first * 100, factor=100)
    graph.replay()
    assert (total.tolist(), y.tolist()) == ([3, 3], [6, 6])
    del first
    with pytest.raises(AssertionError, match="has been freed"):
        graph.replay()


@pytest.mark.parametrize("transfer", [lambda x: x.sum().item(), lambda x: torch.ones(1).to(x, non_blocking=True)])
def test_a_capture_refuses_transfers(gpu, transfer):
    x = torch.ones(2, device=gpu.DEVICE)
    with pytest.raises(RuntimeError, match="while the stream is capturing"):
        capture(lambda: transfer(x))
