import re

import pytest

from tests.support.commands import ROOT, python

registration = pytest.importorskip("torch.utils.backend_registration")


@pytest.mark.skipif(
    not hasattr(registration, "_setup_privateuseone_for_python_backend"),
    reason="this torch cannot have a device written in Python",
)
def test_the_gpu_path_on_a_simulated_device():
    files = " ".join(f"tests/gpu/test_{name}.py" for name in ("counts", "simulated_graphs", "graphs", "results"))
    result = python("-m pytest -q --tb=short -p no:cacheprovider", files, env={"NUCLEUS_SIMULATED_GPU": "1"}, cwd=ROOT)
    assert result.status == 0, result.text[-6000:]
    assert re.match(r"\d+ passed", result.last_line)
