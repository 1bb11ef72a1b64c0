"""A reranker's weights file. It is data: reading it loads nothing that it names. docs/formats.md has the format."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from ..errors import InputError
from ..settings.limits import MAX_BEAM
from .input_file import InputFile
from .lines import NOT_TEXT

FORMAT = 1
_MAX_LINES = 1000
_EXAMPLE = '{"score": 1, "reverse_per_token": 0.5}'


@dataclass
class Weights:
    weights: dict[str, float]  # by the scores' names
    models: dict[str, str] = field(default_factory=dict)  # by the names of their scores, each with its own flags
    nbest: int | None = None  # how many candidates a line had in tuning
    tuning: dict[str, Any] = field(default_factory=dict)  # what was measured then

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **vars(self)}

    @classmethod
    def read(cls, path: str) -> Weights:
        text = "".join(islice(InputFile(path).lines(), _MAX_LINES))
        try:
            stored = json.loads(NOT_TEXT.sub("\0", text))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is no weights file, which is JSON such as {_EXAMPLE}: {error}") from None
        return cls.from_json(stored, path)

    @classmethod
    def from_json(cls, stored: Any, name: str) -> Weights:
        """The weights may also stand alone."""
        if not (isinstance(stored, dict) and "weights" in stored):
            stored = {"weights": stored}
        if stored.get("format", FORMAT) != FORMAT:
            raise InputError(f"{name} has format {stored['format']}, and this version reads {FORMAT}: upgrade")
        if stray := sorted(stored.keys() - {"format", "weights", "models", "nbest", "tuning"}):
            raise InputError(f"{name} has the key {stray[0]!r}, which a weights file does not")
        found = cls(**{key: value for key, value in stored.items() if key != "format"})
        if not (isinstance(found.weights, dict) and found.weights):
            raise InputError(f"{name} is no weights file, which is JSON such as {_EXAMPLE}")
        for score, weight in found.weights.items():
            if not is_number(weight):
                raise InputError(f"{name}: the weight of {score!r} must be a number, got {str(weight)[:40]!r}")
        if not (isinstance(found.models, dict) and all(isinstance(one, str) for one in found.models.values())):
            raise InputError(f'{name}: "models" must be such as {{"reverse": "MODEL -s fr -t en"}}')
        if found.nbest is not None and not (isinstance(found.nbest, int) and 1 <= found.nbest <= MAX_BEAM):
            raise InputError(f'{name}: "nbest" must be a whole number from 1 to {MAX_BEAM:,}')
        return found


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and -1e300 < value < 1e300
