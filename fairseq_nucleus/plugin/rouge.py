"""`--scoring rouge`."""

from dataclasses import dataclass, field
from typing import Any, Dict

from fairseq.dataclass import FairseqDataclass
from fairseq.scoring import SCORER_REGISTRY, BaseScorer, register_scorer

from ..metrics import rouge


@dataclass
class RougeConfig(FairseqDataclass):
    rouge_no_stem: bool = field(default=False, metadata={"help": "match words as they are, not by their stems"})


class RougeScorer(BaseScorer):
    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        rouge([""], [""])  # a missing library must show before decoding, not after

    def _scores(self) -> Dict[str, float]:
        return rouge(self.pred, self.ref, "unstemmed" if self.cfg.rouge_no_stem else "stemmed")

    def score(self) -> float:
        return self._scores()["ROUGE-L"]

    def result_string(self) -> str:
        return ", ".join(f"{name} = {value:.2f}" for name, value in self._scores().items())


if "rouge" not in SCORER_REGISTRY:  # a user's own keeps its name
    register_scorer("rouge", dataclass=RougeConfig)(RougeScorer)
