"""The cells of Zhu, Hao and Wang (EMNLP 2023), by their labels in a report."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

_PENALTY = {"search": "penalty", "beam": 1, "repetition_penalty": 1.5, "penalty_window": 100}
_IN_FULL = {**_PENALTY, "penalty_target_len": 128}
_SAMPLING = {"search": "beam", "beam": 1, "sampling": True}
_BY_MASS = {
    "top-p 0.95": {**_SAMPLING, "sampling_topp": 0.95},
    "typical 0.99": {**_SAMPLING, "sampling_typical": 0.99},
    "eta 0.0006": {**_SAMPLING, "sampling_eta": 0.0006},
}

PENALTY_DECODING = "penalty decoding"
METHODS = "methods"
TOP_50 = "top50"  # The authors' code leaves transformers' default top-k of 50 on, in front of these samplers.
AFTER_TOP_50 = ", top-k 50"  # in their labels
SPACE = "space"  # This table is not the paper's, whose formula is on logits.
TABLES: dict[str, dict[str, dict[str, Any]]] = {
    METHODS: {
        "greedy": {"search": "beam", "beam": 1},
        "beam 5": {"search": "beam", "beam": 5},
        "top-k 5": {**_SAMPLING, "sampling_topk": 5},
        **_BY_MASS,
        "Mirostat 3": {**_SAMPLING, "sampling_mirostat": 3.0},
        "contrastive 5, 0.5": {"search": "contrastive", "beam": 5, "contrastive_alpha": 0.5},
        "repetition penalty alone": {**_PENALTY, "penalty_window": -1},
        PENALTY_DECODING: _IN_FULL,
    },
    TOP_50: {label + AFTER_TOP_50: {**cell, "sampling_topk": 50} for label, cell in _BY_MASS.items()},
    "alpha": {f"{alpha:g}": {**_IN_FULL, "repetition_penalty": alpha} for alpha in (1.1, 1.5, 2.0, 2.5, 3.0)},
    "window": {str(size).replace("-1", "all"): {**_IN_FULL, "penalty_window": size} for size in (0, 10, 50, 100, -1)},
    "eos": {"on": _IN_FULL, "off": _PENALTY},
    SPACE: {space: {**_IN_FULL, "penalty_space": space} for space in ("centered", "logits")},
}
OF_THE_PAPER = [title for title in TABLES if title != SPACE]
ABLATIONS = [title for title in TABLES if title not in (METHODS, TOP_50)]
JUDGED_RIVALS = ("top-k 5", *_BY_MASS, "contrastive 5, 0.5")


def judged(labels: Container[str]) -> list[str]:
    """Penalty decoding and the rivals of the paper's judges, in the authors' form where that is among `labels`."""
    rivals = (label + AFTER_TOP_50 if label + AFTER_TOP_50 in labels else label for label in JUDGED_RIVALS)
    return [PENALTY_DECODING, *rivals]
