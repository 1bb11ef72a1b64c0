"""The settings of `check`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Optional

from ..backports import Annotated
from .decode import DeviceSettings
from .group import Settings
from .model import ModelSettings
from .option import Option


@dataclass(frozen=True)
class CheckSettings(Settings):
    title = "running"

    sentences: Annotated[
        Optional[int],
        Option("by default as many as fairseq's search decodes in about 20 s", at_least=1, at_most=100_000),
    ] = None
    device: DeviceSettings = field(default_factory=DeviceSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
