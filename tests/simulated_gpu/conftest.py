"""These tests run only in the process that test_in_its_own_process.py starts."""

import os

import pytest

collect_ignore = (
    [] if "NUCLEUS_SIMULATED_GPU" in os.environ else ["test_counts.py", "test_graphs.py", "test_results.py"]
)


@pytest.fixture(scope="session")
def _installed():
    from tests.support import simulated_gpu

    return simulated_gpu, simulated_gpu.install()


@pytest.fixture
def gpu(_installed):
    with _installed[1]:
        yield _installed[0]
