"""The settings of `judge`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Optional, Tuple
from urllib.parse import urlsplit

from ..backports import Annotated
from ..errors import SettingsError
from .decode import DeviceSettings
from .group import Settings
from .option import FILE, Option, exclude, need

KEY_VARIABLE = "OPENAI_API_KEY"
LOCAL_ANSWER_TOKENS = 16


@dataclass(frozen=True)
class ServerSettings(Settings):
    title = "a judge on a server"

    base_url: Annotated[
        Optional[str],
        Option(f"an OpenAI-compatible address that serves --judge; the key is ${KEY_VARIABLE}", metavar="URL"),
    ] = None
    temperature: Annotated[float, Option("for a model that refuses 0", at_least=0)] = 0.0
    parallel: Annotated[int, Option("requests at a time", at_least=1, limit=256)] = 4
    retries: Annotated[int, Option("after a rate limit, a timeout or a server's error", at_least=0)] = 5
    timeout: Annotated[float, Option("seconds to wait for an answer", above=0)] = 120.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.base_url is None:
            return
        # These errors do not quote the address, since it may hold a secret.
        if any(mark in self.base_url for mark in "@?"):
            raise SettingsError(f"--base-url must hold no password or query: put the key in {KEY_VARIABLE}")
        try:
            address = urlsplit(self.base_url)
            is_valid = address.scheme in ("http", "https") and address.hostname and address.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise SettingsError("--base-url must be an address such as http://localhost:8000/v1")


@dataclass(frozen=True)
class PairSettings(Settings):
    title = "pairs"

    limit: Annotated[Optional[int], Option("judge an even sample of this many lines", at_least=1)] = None
    one_order: Annotated[bool, Option("show each pair once, in a random order, for half the work")] = False
    seed: Annotated[int, Option("for the shuffles")] = 1


@dataclass(frozen=True)
class JudgeSettings(Settings):
    title = "who judges"

    judge: Annotated[
        Optional[str], Option("a model folder or Hugging Face name, or a model of --base-url", metavar="MODEL")
    ] = None
    judge_prompt: Annotated[
        Optional[str], Option("your own question, with {a}, {b}, and any {prompt} and {reference}", metavar=FILE)
    ] = None
    max_new_tokens: Annotated[
        Optional[int],
        Option(f"the longest answer; by default {LOCAL_ANSWER_TOKENS}, or the server's own limit", at_least=1),
    ] = None
    sheet: Annotated[Optional[str], Option("write a blind CSV for people to fill in", metavar=FILE)] = None
    filled: Annotated[
        Tuple[str, ...], Option("read a filled sheet; repeat it for each rater", metavar=FILE, repeats=True)
    ] = ()
    quiet: Annotated[bool, Option("no progress bar")] = False
    pairs: PairSettings = field(default_factory=PairSettings)
    server: ServerSettings = field(default_factory=ServerSettings)
    device: DeviceSettings = field(default_factory=DeviceSettings)

    def check(self) -> None:
        ways = list(self.explicit("judge", "sheet", "filled"))
        if not ways:
            raise SettingsError("say who judges: --judge MODEL, or people with --sheet FILE and then --filled FILE")
        exclude(ways[0], {name: getattr(self, name) for name in ways[1:]})
        if self.filled:
            exclude("filled", self.pairs.explicit())
        if self.judge is None:
            of_models = self.explicit("judge_prompt", "max_new_tokens")
            need("--judge", {**of_models, **self.server.explicit(), **self.device.explicit()})
        elif self.server.base_url is None:
            need("--base-url", self.server.explicit())
        else:
            exclude("base_url", self.device.explicit())
