"""A step's kernel calls are recorded and replayed, but only if nothing else has computed."""

import pytest
import torch

from fairseq_nucleus import decode
from fairseq_nucleus.runner import transformer
from fairseq_nucleus.runner.native import kernels
from fairseq_nucleus.runner.native.recording import Recording, Recordings
from tests.support import hugging_face

WIDE_HEADS = {"t5": {"d_kv": 16}, "bart": {"heads": 2}, "gpt2": {"n_head": 2}}  # They fill a vector of AVX-512 too.
WIDTH = 32
WEIGHT = torch.linspace(1, 2, WIDTH)


@pytest.fixture
def replays(monkeypatch):
    recordings, replay = [], Recording.replay
    monkeypatch.setattr(Recording, "replay", lambda self, inputs: recordings.append(self) or replay(self, inputs))
    return recordings


@pytest.mark.parametrize(("name", "int8"), [("t5", False), ("t5", True), ("bart", False), ("gpt2", False)])
def test_replayed_steps_give_the_same_bits_on_any_threads(name, int8, replays, monkeypatch, tmp_path):
    if int8 and not kernels.serve_int8():
        pytest.skip("this processor has no int8 kernel")
    getattr(hugging_face, f"save_{name}")(model := tmp_path / name, **WIDE_HEADS[name])

    def run():
        settings = {"min_len": 12, "max_new_tokens": 12, "search": "beam", "output_format": "jsonl", "raw": True}
        return decode(model, ["the tide", "a boat is here"], int8=int8, **settings)

    with monkeypatch.context() as shared:
        shared.setattr(kernels, "SHARED_VALUES", 0)
        shared.setattr(torch, "get_num_threads", lambda: 2)
        found, count = run(), len(replays)
    monkeypatch.setattr(transformer, "_MOST_RECORDED_ROWS", 0)
    assert run() == found
    assert len(replays) == count > 5


def normed(x):
    return kernels.norm(x, WEIGHT, 1e-6)


FUNCTIONS = {
    "kernels alone": lambda x: normed(kernels.activate(normed(x), kernels.GELU, False)),
    "an operator between": lambda x: normed(normed(x) + 1),
    "an operator in place": lambda x: normed(normed(x).add_(1)),
    "a value on the host": lambda x: kernels.norm(x, WEIGHT, abs(float(x[0, 0]))),
    "a part of an input": lambda x: normed(x.split_with_sizes([1, 2])[1]),
    "an input as the result": lambda x: (normed(x), x)[1],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_only_what_the_kernels_compute_alone_is_replayed(name, replays):
    recordings, function, inputs = Recordings(), FUNCTIONS[name], [torch.randn(3, WIDTH) for _ in range(6)]
    found = [recordings.run(lambda x=x: function(x), [x], key=3) for x in inputs]
    assert torch.equal(torch.stack(found), torch.stack(list(map(function, inputs))))
    assert len(replays) == (2 if name == "kernels alone" else 0)


def test_a_recording_reuses_the_memory_of_results_that_are_gone():
    def chain(x):
        for _ in range(50):
            x = normed(x)
        return x

    x = torch.randn(1, WIDTH)
    recording, addresses = Recording([x]), set()
    empty = recording.empty
    recording.empty = lambda *shape: addresses.add((y := empty(*shape)).data_ptr()) or y
    assert torch.equal(recording.record(lambda: chain(x)), chain(x))
    assert len(addresses) == 2
