"""A CUDA device, with the part of simulated_gpu.py's interface that the tests of results need."""

import collections

import torch


class RealGpu:
    DEVICE = torch.device("cuda", 0)

    def __init__(self, monkeypatch):
        self.counts, replay = collections.Counter(), torch.cuda.CUDAGraph.replay

        def counted(graph):
            self.counts["replays"] += 1
            replay(graph)

        monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", counted)

    def work_done(self):
        """A number that grows whenever the device computes."""
        return torch.cuda.memory_stats().get("allocation.all.allocated", 0)
