"""All that says how to search and what an output must have, and the rules between those settings."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Optional, Tuple

from ..backports import Annotated
from ..errors import SettingsError
from .generator import GeneratorSettings, PenaltySettings, fairseqs
from .model import of_inputs
from .option import FILE, REQUIRED, TEXT, Changes, Option, Setting, Settings, flag, refuse_with, refuse_without, shown
from .registry import REGISTRY, RULES, Registration, RuleKeywords, SearchKeywords, searches

WORD_LISTS = ("glossary", "ban")  # These settings name a file of words, or are a `ListInMemory`.
MAX_PREFIX_CHARACTERS = 10_000
MAX_KEEP_REPEATS = 100_000  # the product of a pattern's least counts, such as {3}. Compiling writes each repeat out.
_TITLE = "control over the output"

TOP_K = "sampling_topk"  # It goes before any other truncation.


class ListInMemory(str):
    """A glossary or a list of bans from Python. Its text stands in for a file's name, and depends on its entries."""

    entries: tuple[Any, ...]  # Each ban, or each term with its forms.

    @classmethod
    def of(cls, collection: Any) -> ListInMemory:
        """The entries are copied, so that the caller may go on changing its own."""
        if isinstance(collection, Mapping):
            collection = list(collection.items())
        entries = _frozen(collection)
        named = cls(f"<list-{hashlib.sha256(repr(entries).encode()).hexdigest()[:12]}>")
        named.entries = entries
        return named


def _frozen(value: Any) -> Any:
    if isinstance(value, (set, frozenset)):  # Their order differs from run to run.
        value = sorted(value, key=repr)
    return tuple(map(_frozen, value)) if isinstance(value, (list, tuple)) else value


@dataclass(frozen=True)
class RuleSettings(Settings):
    """The controls that fairseq's commands have too."""

    title = _TITLE

    glossary: Annotated[
        Optional[str],
        Option("CSV or TSV rows of a source term and its target forms", metavar=FILE, changes=Changes.INPUTS),
    ] = None
    ban: Annotated[
        Optional[str], Option("words and phrases that no output has, one a line", metavar=FILE, changes=Changes.INPUTS)
    ] = None
    rule: Annotated[
        Tuple[str, ...],
        Option("a rule that your --user-dir registers; it may be repeated", metavar="NAME", repeats=True),
    ] = ()
    keywords: RuleKeywords = field(default_factory=RuleKeywords)

    @classmethod
    def read(cls, values: Mapping[str, Any]) -> RuleSettings:
        values = dict(values)
        for name in WORD_LISTS:
            if isinstance(collection := values.get(name), (Mapping, list, tuple, set, frozenset)):
                values[name] = ListInMemory.of(collection) if collection else None
        return super().read(values)

    def lists_in_memory(self) -> dict[str, str]:
        return {name: one for name, one in self.explicit(*WORD_LISTS).items() if isinstance(one, ListInMemory)}

    def check(self) -> None:
        keywords = self.keywords.explicit()
        for name in self.rule:
            if name not in RULES:
                known = f"one of {', '.join(sorted(RULES))}" if RULES else "a rule that a --user-dir registers"
                raise SettingsError(f"--rule must be {known}, got {name!r}")
            RULES[name].keywords(keywords)
            for missing in RULES[name].required - keywords.keys():
                raise SettingsError(f"--rule {name} needs {flag(missing)}")
        for name, value in keywords.items():
            takers = [rule for rule, registration in RULES.items() if name in registration.settings]
            if not set(takers) & set(self.rule):
                refuse_without(f"--rule {' or '.join(takers)}", {name: value})


@dataclass(frozen=True)
class ControlSettings(Settings):
    """The controls that need the input as text, so that only our own commands have them."""

    title = _TITLE

    terms_field: Annotated[
        Optional[str], of_inputs('the key of a JSON line\'s own terms, as {"source term": ["form", ...]}')
    ] = None
    target_prefix: Annotated[str, Option("every output begins with this", metavar=TEXT)] = ""
    target_prefix_field: Annotated[Optional[str], of_inputs("the key of a JSON line's own --target-prefix")] = None
    stop: Annotated[
        Tuple[str, ...],
        Option(
            "the output ends before this, where \\n is also a line break; it may be repeated",
            metavar=TEXT,
            repeats=True,
        ),
    ] = ()
    keep_placeholders: Annotated[
        bool, Option("placeholders, markup, code, URLs and what the model cannot read come through unchanged")
    ] = False
    keep: Annotated[
        Tuple[str, ...],
        Option(
            "matches of this regular expression stay unchanged; it may be repeated", metavar="PATTERN", repeats=True
        ),
    ] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if "" in self.stop:
            raise SettingsError("--stop needs some text, got ''")
        if self.target_prefix_field and self.target_prefix:
            refuse_with("target_prefix_field", self.explicit("target_prefix"))
        for pattern in self.keep:
            compiled_keep(pattern)
        check_prefix_length(self.target_prefix, "--target-prefix")


def compiled_keep(pattern: str) -> Any:
    """The `regex` module takes the patterns of `re`, and can also give up on one that takes too long."""
    import regex  # on use, since every command loads this module

    counts = re.findall(r"\{\s*(\d+)\s*[,}]", pattern)
    if math.prod(max(1.0, float(count)) for count in counts) > MAX_KEEP_REPEATS:
        raise SettingsError(f"the counts in --keep {pattern[:80]!r} multiply to over the limit of {MAX_KEEP_REPEATS:,}")
    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise SettingsError(f"--keep must be a regular expression, got {pattern[:80]!r}: {error}") from None


def check_prefix_length(text: str, place: str) -> None:
    if len(text) > MAX_PREFIX_CHARACTERS:
        raise SettingsError(f"{place} has {len(text):,} characters, above the limit of {MAX_PREFIX_CHARACTERS:,}")


@dataclass(frozen=True)
class SearchSettings(Settings):
    search: Annotated[Optional[str], Option("how to search; --beam then caps each sentence's live prefixes")] = None
    sampling: Annotated[bool, fairseqs("draw --beam samples, which is --nbest; decode defaults both to 1")] = False
    seed: Annotated[Optional[int], fairseqs("the seed of sampling")] = None
    lm_path: Annotated[
        Optional[str],
        fairseqs("a language model to fuse, with the target dictionary", metavar=FILE, changes=Changes.INPUTS),
    ] = None
    replace_unk: Annotated[
        Optional[str], fairseqs("copy the source word for <unk>, or its entry in this file", metavar=FILE, bare="")
    ] = None
    keywords: SearchKeywords = field(default_factory=SearchKeywords)
    penalty: PenaltySettings = field(default_factory=PenaltySettings)
    generator: GeneratorSettings = field(default_factory=GeneratorSettings)
    rules: RuleSettings = field(default_factory=RuleSettings)

    @classmethod
    def direct_settings(cls) -> list[Setting]:
        return [replace(s, choices=tuple(searches())) if s.name == "search" else s for s in super().direct_settings()]

    @property
    def chosen(self) -> Registration:
        assert self.search is not None
        return REGISTRY[self.search]

    @property
    def sampler(self) -> Registration | None:
        """What --sampling puts in the chosen search's place: the one whose flag is given, or that needs none.

        A search that `takes_sampler` stays, and draws with it. There a truncation's flag is enough to ask for one.
        """
        if self.chosen.takes_sampler:
            if not self.keywords.values.keys() - self.chosen.settings.keys():
                return None
        elif not self.sampling or self.chosen.kind.draws:
            return None
        samplers, flags = searches("only").values(), self.keywords.values.keys() - {TOP_K}
        asked = [sampler for sampler in samplers if sampler.settings.keys() & flags]
        return asked[0] if asked else next(sampler for sampler in samplers if not sampler.required)

    @property
    def kind(self) -> Any:
        """The class of the search that runs."""
        return (self.chosen if self.chosen.takes_sampler else self.sampler or self.chosen).kind

    @property
    def draws(self) -> bool:
        """Whether the results depend on the seed."""
        return self.sampling or self.chosen.kind.draws

    @property
    def samples(self) -> int | None:
        """The cap of a search that has a setting of its own in place of --beam."""
        name = self.chosen.kind.cap_setting
        return name and self.chosen.settings[name].check({**self.defaults(), **self.explicit()}[name])

    def defaults(self) -> dict[str, Any]:
        """What each setting is when it is not given, under the chosen search."""
        declared = {**self.declared(), **self.chosen.settings}
        return {name: None if setting.default is REQUIRED else setting.default for name, setting in declared.items()}

    def check(self) -> None:
        """Refuse any combination that would fail later or have no effect."""
        chosen = self.chosen
        self._check_keywords()
        self.generator.check(self.samples, chosen.kind.cap_setting)
        if not chosen.settings.keys() & PenaltySettings.declared().keys():
            self.penalty.refuse_strays()
            if not chosen.takes_penalty:
                refuse_without(
                    f"a search whose constructor takes **common, unlike {chosen.name}", self.penalty.explicit()
                )
        if chosen.takes_sampler and self.sampler:
            refuse_with("search_p", self.explicit(*self.sampler.settings, TOP_K) if self.explicit("search_p") else {})
        elif self.sampling and chosen.sampling == "refused" and (self.samples or not chosen.kind.draws):
            raise SettingsError(
                f"--sampling needs --search {' or '.join(searches('allowed'))}, got --search {chosen.name}"
            )
        self.kind.check_settings(self.generator)
        if not (self.kind.fills_nbest and self.generator.nbest > 1):
            refuse_without("--search dynamic-beam, with --nbest above 1", self.explicit("no_fill_nbest"))
        self.rules.check()
        if self.rules.ban:  # A word that replaces <unk> comes too late for the check.
            refuse_with("ban", self.explicit("replace_unk"))
        self.check_terms(self.rules.explicit("glossary"))
        if not self.kind.takes_diversity:
            refuse_without("--search beam, dynamic-beam or penalty, without --sampling", self.generator.diversity)
        if self.replace_unk is not None and self.generator.print_alignment == "soft":
            raise SettingsError("--replace-unk needs hard alignments, got --print-alignment soft")

    def check_terms(self, asking: dict[str, Any]) -> None:
        """Refuse the settings that are `asking` for terms, if the search cannot be steered towards them."""
        if not self.kind.can_branch():
            name = "--sampling" if self.sampling else f"--search {self.search}"
            refuse_without(f"a search that ranks its prefixes as one beam, unlike {name}", asking)
        if self.generator.diverse_beam_groups:
            refuse_with("diverse_beam_groups", asking)

    def _check_keywords(self) -> None:
        chosen, truncations = self.chosen, {}
        for name, value in self.keywords.explicit().items():
            takers = [search for search, other in searches().items() if name in other.settings]
            if name in chosen.settings:
                chosen.settings[name].check(value)
            elif takers and not (self.sampler and name in self.sampler.settings):
                refuse_without(f"--search {' or '.join(takers)}, got --search {chosen.name}", {name: value})
            else:
                truncations[name] = value
        for name in chosen.required - self.explicit().keys():
            raise SettingsError(f"--search {chosen.name} needs {flag(name)}")
        if self.sampler is None:
            ways = f"--sampling, with --search {' or '.join(searches('allowed'))}, or else --search consensus"
            refuse_without(ways, truncations)
        if len(others := [shown(*setting) for setting in truncations.items() if setting[0] != TOP_K]) > 1:
            raise SettingsError(
                f"--sampling takes at most one truncation flag beside {flag(TOP_K)}, got {' and '.join(others)}"
            )
        if self.sampler and TOP_K in truncations and not self.sampler.takes_top_k:
            refuse_without(
                f"a sampler whose constructor takes **common, unlike {self.sampler.name}", self.explicit(TOP_K)
            )

    def check_run(self, models: int, on_cpu: bool, fp16: bool) -> None:
        """The rules on the device and the other models."""
        if self.generator.lm_weight and not self.lm_path:
            raise SettingsError(f"--lm-weight {self.generator.lm_weight} needs --lm-path")
        if self.lm_path and not self.generator.lm_weight:
            raise SettingsError("--lm-path needs an --lm-weight other than 0, which is fairseq's default")
        self.generator.check_precision(on_cpu, not fp16)
        self.penalty.check_models(models, bool(self.lm_path))
