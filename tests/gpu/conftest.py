"""These tests run on a real GPU if there is one, and on a simulated one in the process of test_simulated.py."""

import os

import pytest
import torch

from tests.support.real_gpu import RealGpu

IS_SIMULATED = "NUCLEUS_SIMULATED_GPU" in os.environ

collect_ignore = [] if IS_SIMULATED else ["test_counts.py", "test_simulated_graphs.py"]
if not (IS_SIMULATED or torch.cuda.is_available()):
    collect_ignore += ["test_graphs.py", "test_results.py"]


@pytest.fixture(scope="session")
def _simulation():
    from tests.support import simulated_gpu

    return simulated_gpu, simulated_gpu.install()


@pytest.fixture
def gpu(request, monkeypatch):
    if not IS_SIMULATED:
        yield RealGpu(monkeypatch)
        return
    device, mode = request.getfixturevalue("_simulation")
    with mode:
        yield device
