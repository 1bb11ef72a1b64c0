"""The metrics that a user asked for. numpy and torch load only on use."""

from __future__ import annotations

from argparse import ArgumentTypeError
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping, Optional, Sequence

from ..backports import Annotated, zip
from ..errors import SettingsError
from ..files.digests import digest_files
from ..settings.flags import add_flags
from ..settings.option import Option, Settings, refuse_without
from . import overlap
from .overlap import SACREBLEU_TITLES, RougeVariant, lacks_spaces, tokenizer_for, tokenizer_for_script
from .scorers import Scorer, function_named, is_function_name
from .scores import References, Scores, Texts, each_of, ratios
from .terms import Terms, share_in_place

if TYPE_CHECKING:
    from .reading import Continuations


OVERLAP = (*SACREBLEU_TITLES, "rouge")
OF_WORDS = ("diversity", "length")
OF_THE_MODEL = ("greedy-ratio", "sr")
OF_PROMPTS = (*OF_THE_MODEL, "coherence")
NAMES = (*OVERLAP, *OF_WORDS, *OF_PROMPTS, "terms", "mauve")
MAUVE_MODEL = "openai-community/gpt2-large"  # the library's own default
# Each option, with the metrics that it serves.
_OPTIONS = {
    "rouge_variant": ("rouge",),
    "scorer": ("coherence",),
    "mauve_model": ("mauve",),
    "mauve_seeds": ("mauve",),
    "tokenize": ("bleu",),
    "lowercase": ("bleu",),
    "chrf_lowercase": ("chrf", "chrf++"),
    "confidence": NAMES[:-1],
}
_ALWAYS_STORED = ("names", "rouge_variant", "scorer", "mauve_model")

Scored = Mapping[str, Sequence[float]]  # by the name of a user's scorer, its value for each line


def _metric_name(name: str) -> str:
    if not (name in NAMES or is_function_name(name)):
        raise ArgumentTypeError(f"invalid choice: {name!r} (choose from {', '.join(NAMES)}, or MODULE:FUNCTION)")
    return name


@dataclass(frozen=True)
class Metrics(Settings):
    title = "metrics"

    names: Sequence[str]
    rouge_variant: Annotated[RougeVariant, Option("how ROUGE matches words")] = "stemmed"
    scorer: Annotated[
        str, Option("for coherence: a causal model of transformers', or the one that wrote", metavar="MODEL")
    ] = ""
    mauve_model: Annotated[str, Option("gives MAUVE its features", metavar="MODEL")] = MAUVE_MODEL
    tokenize: Annotated[
        Optional[str],
        Option("sacreBLEU's tokenizer for BLEU; by default the target language's or script's", metavar="NAME"),
    ] = None
    lowercase: Annotated[bool, Option("BLEU ignores case")] = False
    chrf_lowercase: Annotated[bool, Option("chrF ignores case")] = False
    confidence: Annotated[bool, Option("give each figure's 95% interval, by bootstrap")] = False
    mauve_seeds: Annotated[
        Optional[int], Option("give MAUVE's mean and standard deviation over so many clusterings", at_least=2)
    ] = None

    scorers_code: str = ""  # a digest of the modules of the user's scorers, so that a sweep notices an edit

    @staticmethod
    def add_flags(parser: Any, default: str, taken: Sequence[str] = ()) -> None:
        """The command has the flags in `taken` already."""
        text = f"of {', '.join(NAMES)}, or your own MODULE:FUNCTION (default: {default})"
        parser.add_argument("--metrics", nargs="+", type=_metric_name, metavar="NAME", help=text)
        add_flags(parser, (section for section in Metrics.sections() if section[1].name not in taken))

    @classmethod
    def from_flags(cls, args: Any, continues: bool = False, language: str | None = None) -> Metrics:
        metrics = cls([*OF_WORDS, *OF_THE_MODEL] if continues else list(OVERLAP[:2])).overruled(args)
        if modules := [Path(scorer.file) for scorer in metrics.scorers().values() if scorer.file]:
            metrics = replace(metrics, scorers_code=digest_files(modules)[:12])
        if language and "bleu" in metrics.names and metrics.tokenize is None:
            return replace(metrics, tokenize=tokenizer_for(language))
        return metrics

    def overruled(self, args: Any) -> Metrics:
        names = list(dict.fromkeys(args.metrics or self.names))
        asked = {option: value for option in _OPTIONS if (value := getattr(args, option, None)) is not None}
        for option, value in asked.items():
            has_scorer = option == "confidence" and any(map(is_function_name, names))
            if not (has_scorer or set(_OPTIONS[option]) & set(names)):
                refuse_without(f"--metrics {_OPTIONS[option][0]}", {option: value})
        metrics = replace(self, names=names, **asked)
        if "coherence" in names and not metrics.scorer:
            raise SettingsError("--metrics coherence needs --scorer: the paper's is facebook/opt-2.7b")
        return metrics

    def as_stored(self) -> dict[str, Any]:
        """The later options are left out at their defaults, so that earlier sweeps keep their scores."""
        return {name: value for name, value in asdict(self).items() if value or name in _ALWAYS_STORED}

    def adaptations(self, references: References) -> list[str]:
        """How these references change the scoring. Stored scores that were made in another way are out of date."""
        found = []
        if self.among("bleu") and not self.tokenize and (tokenizer := tokenizer_for_script(references)):
            found.append(f"BLEU by {tokenizer}")
        if self.among("ter") and lacks_spaces(references):
            found.append("TER by characters")
        texts = (text for line in references for text in each_of(line))
        if self.among("rouge") and any(map(overlap.SUMMARY_SEPARATOR.search, texts)):
            found.append("ROUGE with separators")
        return found

    def among(self, *names: str) -> list[str]:
        return [name for name in self.names if name in names]

    @property
    def of_references(self) -> list[str]:
        return self.among(*OVERLAP, "mauve")

    @property
    def of_users(self) -> list[str]:
        return list(filter(is_function_name, self.names))

    def scorers(self) -> dict[str, Scorer]:
        """This imports the user's code. So it is only for metrics from a command line, never for stored ones."""
        return {name: Scorer(function_named(name, "--metrics"), f"--metrics {name}") for name in self.of_users}

    def run_scorers(self, sources: Texts, hypotheses: Texts, references: References) -> Scored:
        """What `each` needs of the user's metrics."""
        return {name: scorer(sources, hypotheses, references) for name, scorer in self.scorers().items()}

    @property
    def of_models(self) -> list[str]:
        return self.among(*OF_PROMPTS, "mauve")

    def check_available(self, writer: str) -> None:
        """So that a missing library or model shows before hours of decoding."""
        from . import open_ended, reading

        replace(self, names=self.among(*OVERLAP), confidence=False).each(["a"], ["a"])
        if "mauve" in self.names:
            open_ended.mauve_library()
            reading.from_pretrained("AutoConfig", self.mauve_model)
        if self.scorer not in ("", writer):
            reading.from_pretrained("AutoConfig", self.scorer)

    def each(
        self,
        hypotheses: Texts,
        references: References,
        context: Continuations | None = None,
        terms: Terms = (),
        scored: Scored | None = None,
    ) -> list[Scores]:
        from .significance import RESAMPLES, interval, resampled

        parts = [self._one(name, hypotheses, references, context, terms, scored) for name in self.names]
        if not self.confidence:
            return parts
        for scores in parts:
            scores.intervals = {title: interval(each) for title, each in resampled(scores, len(hypotheses)).items()}
            if scores.intervals:
                scores.signature += f"|bs:{RESAMPLES}"
        return parts

    def _sacrebleu(self, name: str, references: References) -> tuple[str, Any]:
        lowercase = self.lowercase if name == "bleu" else self.chrf_lowercase
        return SACREBLEU_TITLES[name], overlap.sacrebleu_metric(name, references, self.tokenize, lowercase)

    def _one(
        self, name: str, hypotheses: Texts, references: References, context: Any, terms: Terms, scored: Scored | None
    ) -> Scores:
        if scored and name in scored:
            return ratios({name: [(value, 1) for value in scored[name]]}, "mean")
        if name == "terms":
            return share_in_place(hypotheses, references, terms)
        if name == "rouge":
            return overlap.rouge(hypotheses, references, self.rouge_variant)
        if name in OVERLAP:
            return overlap.by_sacrebleu(*self._sacrebleu(name, references), hypotheses, references)
        from . import open_ended

        if name in OF_WORDS:
            return open_ended.diversity(hypotheses) if name == "diversity" else open_ended.length(hypotheses)
        if name == "mauve":
            from .reading import hugging_face_model

            if any(len(each_of(line)) > 1 for line in references):
                raise SettingsError("--metrics mauve takes one --reference")
            humans = [each_of(line)[0] for line in references]
            model = hugging_face_model(self.mauve_model, context.cpu)
            return open_ended.mauve(hypotheses, humans, model, self.mauve_seeds)
        if name == "coherence":
            return open_ended.coherence(context.by(self.scorer), self.scorer)
        measure = open_ended.self_reinforcement if name == "sr" else open_ended.greedy_ratio
        return measure(context.by_model, context.model.name)

    def score(
        self,
        hypotheses: Texts,
        references: References,
        context: Continuations | None = None,
        scored: Scored | None = None,
    ) -> Scores:
        """All the metrics as one set of scores. The first is the one to rank by, and to resample."""
        parts = self.each(hypotheses, references, context, scored=scored)
        signature = "; ".join(f"{name} {part.signature}" for name, part in zip(self.names, parts, strict=True))
        curves = {title: curve for part in parts for title, curve in part.curves.items()}
        figures = {title: score for part in parts for title, score in part.items()}
        scores = Scores(figures, signature, curves, parts[0].on_sample)
        scores.intervals = {title: bounds for part in parts for title, bounds in part.intervals.items()}
        scores.scored = {name: list(values) for name, values in (scored or {}).items()}
        return scores

    def p_values(
        self,
        baseline: Texts,
        systems: Sequence[Texts],
        references: References,
        terms: Terms = (),
        scored: Sequence[Scored] = (),
    ) -> list[dict[str, float]]:
        """Each system's p-values against the baseline, by the titles of the metrics that have a test.

        `scored` has the baseline's values first, and then each system's.
        """
        from . import significance

        parts = []
        for name in self.among(*OVERLAP, *OF_WORDS, "terms", *self.of_users):
            if name in SACREBLEU_TITLES:
                title, metric = self._sacrebleu(name, references)
                parts.append(significance.by_sacrebleu(title, metric, baseline, systems, references))
            else:
                each = zip_longest((baseline, *systems), scored)
                first, *others = (self._one(name, texts, references, None, terms, own) for texts, own in each)
                parts.append(significance.by_resampling(first, others, len(baseline)))
        return [{title: p for part in parts for title, p in part[place].items()} for place in range(len(systems))]
