"""The rows that the benchmark can run."""

from __future__ import annotations

from typing import NamedTuple


class Contender(NamedTuple):
    engine: str
    flags: str = ""  # after the model's own decoding settings
    against: tuple[str, ...] = ()
    timed: bool = True
    batch_size: int | None = None  # in place of its engine's


PEERS = ("transformers", "ctranslate2", "llama.cpp")
# Sentences a batch, for each engine. Each is tried once, and the fastest is repeated.
BATCH_SIZES = {
    "ours": [0],
    "stock": [16, 32, 64],
    "stock-wide": [1, 2],
    "transformers": [16, 32, 64],
    "ctranslate2": [16, 32, 64],
    "llama.cpp": [1],
}

_FLOAT32 = ("stock", "transformers", "ctranslate2")
_DYNAMIC = "--search dynamic-beam"
_WIDE = "--beam 320 --unnormalized"
_P_EXACT = "--search p-exact --search-p 0.6"
_GREEDY_PENALTY = "--search penalty --beam 1"

CONTENDERS = {
    "stock": Contender("stock"),
    "transformers": Contender("transformers"),
    "ctranslate2": Contender("ctranslate2"),
    "ctranslate2-int8": Contender("ctranslate2", "--int8"),
    "beam": Contender("ours", "--search beam", _FLOAT32),
    "beam-no-graphs": Contender("ours", "--search beam --no-cuda-graphs", ("stock", "beam")),
    "dynamic": Contender("ours", _DYNAMIC, _FLOAT32),
    "dynamic-0.6": Contender("ours", f"{_DYNAMIC} --search-p 0.6", _FLOAT32),
    "dynamic-0.7": Contender("ours", f"{_DYNAMIC} --search-p 0.7", _FLOAT32),
    "dynamic-batch-8": Contender("ours", _DYNAMIC, ("dynamic",), batch_size=8),
    "ctranslate2-alone": Contender("ctranslate2", "--one-call-each", batch_size=1),
    "dynamic-alone": Contender("ours", f"{_DYNAMIC} --one-call-each", ("ctranslate2-alone",), batch_size=1),
    "ctranslate2-int8-alone": Contender("ctranslate2", "--int8 --one-call-each", batch_size=1),
    "dynamic-int8-alone": Contender(
        "ours", f"{_DYNAMIC} --int8 --one-call-each", ("ctranslate2-alone", "ctranslate2-int8-alone"), batch_size=1
    ),
    "dynamic-int8": Contender("ours", f"{_DYNAMIC} --int8", ("stock", "ctranslate2-int8")),
    "p-exact": Contender("ours", _P_EXACT, _FLOAT32),
    "penalty": Contender("ours", "--search penalty --repetition-penalty 1.05", _FLOAT32),
    "stock-320": Contender("stock-wide", _WIDE),
    "dynamic-320": Contender("ours", f"--search dynamic-beam --search-p 0.6 {_WIDE}", ("stock-320",)),
    "p-exact-320": Contender("ours", f"{_P_EXACT} {_WIDE}", ("stock-320",)),
    "p-exact-320-floor": Contender("ours", f"{_P_EXACT} {_WIDE} --optimal-bound", timed=False),
    "p-exact-0.9-320": Contender("ours", f"--search p-exact --search-p 0.9 {_WIDE}", ("stock-320",)),
}
# For a language model.
CONTINUING = {
    "transformers-penalty": Contender("transformers", "--repetition-penalty 1.5"),
    "greedy": Contender("ours", "--search beam --beam 1"),
    "penalty-logits": Contender(
        "ours", f"{_GREEDY_PENALTY} --penalty-space logits --penalty-window -1", ("transformers-penalty", "greedy")
    ),
    "penalty-centered": Contender("ours", _GREEDY_PENALTY, ("greedy",)),
}
# For a language model under --chat or --prompt-template. It is told its beam, since it stores none.
ANSWERING = {
    "lm-transformers": Contender("transformers", "--beam 5"),
    "lm-ctranslate2": Contender("ctranslate2", "--beam 5"),
    "lm-beam": Contender("ours", "--search beam --beam 5", ("lm-transformers", "lm-ctranslate2")),
    "lm-dynamic": Contender("ours", f"{_DYNAMIC} --beam 5", ("lm-transformers", "lm-ctranslate2")),
    "lm-greedy": Contender("ours", "--search beam --beam 1"),
    "lm-transformers-penalty": Contender("transformers", "--beam 1 --repetition-penalty 1.5"),
    "lm-penalty": Contender("ours", _GREEDY_PENALTY, ("lm-transformers-penalty",)),
    "lm-penalty-skips-prompt": Contender("ours", f"{_GREEDY_PENALTY} --penalty-skips-prompt"),
    "lm-llama.cpp-alone": Contender("llama.cpp"),
    "lm-greedy-alone": Contender("ours", "--search beam --beam 1 --one-call-each", ("lm-llama.cpp-alone",)),
}
CONTENDERS.update({**CONTINUING, **ANSWERING})
PROMPT_TOKENS, NEW_TOKENS, ANSWER_TOKENS = 32, 128, 64
DEFAULT = [*_FLOAT32, "ctranslate2-int8", "beam", "dynamic", "dynamic-int8"]


def contender_of(name: str) -> Contender:
    """NAME@COMMIT is that row as an earlier commit runs it."""
    return CONTENDERS[name.partition("@")[0]]
