"""The rows that the benchmark can run."""

from __future__ import annotations

from typing import NamedTuple


class Contender(NamedTuple):
    engine: str
    flags: str = ""  # after the model's own decoding settings
    against: tuple[str, ...] = ()
    timed: bool = True
    batch_size: tuple[int, ...] = ()  # in place of its engine's
    one_call_each: bool = False
    own_draft: bool = False  # Each line's draft is its output from an earlier call, which is not timed.


def _alone(engine: str, flags: str = "", against: tuple[str, ...] = ()) -> Contender:
    """One line for each call, as a service decodes."""
    return Contender(engine, flags, against, batch_size=(1,), one_call_each=True)


OURS = "ours"
NO_DRAFTS = "no-drafts"
NEXT_RUN = "--next-run"  # It separates the runs of one `fairseq_worker`, in its arguments and in what it prints.
PEERS = ("transformers", "ctranslate2", "llama.cpp")
# Sentences a batch, for each engine. Each is tried once, and the fastest is repeated.
BATCH_SIZES = {
    OURS: [0],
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
    "beam": Contender(OURS, "--search beam", _FLOAT32),
    "beam-no-graphs": Contender(OURS, "--search beam --no-cuda-graphs", ("stock", "beam")),
    "dynamic": Contender(OURS, _DYNAMIC, _FLOAT32),
    "dynamic-0.6": Contender(OURS, f"{_DYNAMIC} --search-p 0.6", _FLOAT32),
    "dynamic-0.7": Contender(OURS, f"{_DYNAMIC} --search-p 0.7", _FLOAT32),
    "dynamic-batch-8": Contender(OURS, _DYNAMIC, ("dynamic",), batch_size=(8,)),
    "ctranslate2-alone": _alone("ctranslate2"),
    "dynamic-alone": _alone(OURS, _DYNAMIC, ("ctranslate2-alone",)),
    "dynamic-own-draft": _alone(OURS, _DYNAMIC, ("dynamic-alone",))._replace(own_draft=True),
    "ctranslate2-int8-alone": _alone("ctranslate2", "--int8"),
    "dynamic-int8-alone": _alone(OURS, f"{_DYNAMIC} --int8", ("ctranslate2-alone", "ctranslate2-int8-alone")),
    "dynamic-int8": Contender(OURS, f"{_DYNAMIC} --int8", ("stock", "ctranslate2-int8")),
    "p-exact": Contender(OURS, _P_EXACT, _FLOAT32),
    "penalty": Contender(OURS, "--search penalty --repetition-penalty 1.05", _FLOAT32),
    "stock-320": Contender("stock-wide", _WIDE),
    "dynamic-320": Contender(OURS, f"--search dynamic-beam --search-p 0.6 {_WIDE}", ("stock-320",)),
    "p-exact-320": Contender(OURS, f"{_P_EXACT} {_WIDE}", ("stock-320",)),
    "p-exact-320-floor": Contender(OURS, f"{_P_EXACT} {_WIDE} --optimal-bound", timed=False),
    "p-exact-0.9-320": Contender(OURS, f"--search p-exact --search-p 0.9 {_WIDE}", ("stock-320",)),
}
# For a language model.
CONTINUING = {
    "transformers-penalty": Contender("transformers", "--beam 1 --repetition-penalty 1.5"),
    "greedy": Contender(OURS, "--search beam --beam 1"),
    "greedy-alone": _alone(OURS, "--search beam --beam 1"),
    "penalty-logits": Contender(
        OURS, f"{_GREEDY_PENALTY} --penalty-space logits --penalty-window -1", ("transformers-penalty", "greedy")
    ),
    "penalty-centered": Contender(OURS, _GREEDY_PENALTY, ("greedy",)),
    "penalty-alone": _alone(OURS, _GREEDY_PENALTY),
}
# For a language model under --chat or --prompt-template. It is told its beam, since it stores none.
ANSWERING = {
    "lm-transformers": Contender("transformers", "--beam 5"),
    "lm-ctranslate2": Contender("ctranslate2", "--beam 5"),
    "lm-beam": Contender(OURS, "--search beam --beam 5", ("lm-transformers", "lm-ctranslate2")),
    "lm-dynamic": Contender(OURS, f"{_DYNAMIC} --beam 5", ("lm-transformers", "lm-ctranslate2")),
    "lm-greedy": Contender(OURS, "--search beam --beam 1"),
    "lm-transformers-penalty": Contender("transformers", "--beam 1 --repetition-penalty 1.5"),
    "lm-penalty": Contender(OURS, f"{_GREEDY_PENALTY} --no-penalty-skips-prompt", ("lm-transformers-penalty",)),
    "lm-penalty-skips-prompt": Contender(OURS, f"{_GREEDY_PENALTY} --penalty-skips-prompt"),
    "lm-llama.cpp-alone": _alone("llama.cpp"),
    "lm-greedy-alone": _alone(OURS, "--search beam --beam 1", ("lm-llama.cpp-alone",)),
}
CONTENDERS.update({**CONTINUING, **ANSWERING})

# For --curve: the decoders, each setting's cell in a sweep, and each row's decoder and setting.
DECODERS = {OURS: "fairseq-nucleus", "stock": "stock fairseq", "ctranslate2": "CTranslate2"}
BASELINE, DYNAMIC = "beam 5", "dynamic beam"
_BEAMS = {"greedy": 1, "beam 2": 2, "beam 3": 3, BASELINE: 5}
CELLS = {**{setting: f"beam beam={beam}" for setting, beam in _BEAMS.items()}, DYNAMIC: "dynamic-beam p=0.6 beam=5"}
CURVE = {f"{engine}-beam-{beam}": (engine, setting) for engine in DECODERS for setting, beam in _BEAMS.items()}
for _name, (_engine, _setting) in CURVE.items():
    _search = "--search beam" if _engine == OURS else ""
    CONTENDERS[_name] = Contender(_engine, f"{_search} --beam {_BEAMS[_setting]}")
CURVE["ours-dynamic-5"] = OURS, DYNAMIC
CONTENDERS["ours-dynamic-5"] = Contender(OURS, f"{_DYNAMIC} --search-p 0.6 --beam 5")

PROMPT_TOKENS, NEW_TOKENS, ANSWER_TOKENS = 32, 128, 64
DEFAULT = [*_FLOAT32, "ctranslate2-int8", "beam", "dynamic", "dynamic-int8"]


def contender_of(name: str) -> Contender:
    """NAME@COMMIT is that row as an earlier commit runs it, and NAME@no-drafts without drafts. Neither is given one."""
    row, _, variant = name.partition("@")
    contender = CONTENDERS[row]._replace(own_draft=False) if variant else CONTENDERS[row]
    return contender._replace(flags=f"{contender.flags} --no-drafts") if variant == NO_DRAFTS else contender
