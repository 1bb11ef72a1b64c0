"""The searches for one sentence, in plain Python, written to be read. It shares no code with the package."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import torch

from .tables import EOS, PAD, UNK


def log_sum(values):
    values = list(values)
    top = max(values)
    return top + math.log(sum(math.exp(value - top) for value in values))


def nucleus(ranked, p):
    """The shortest start of `ranked` (log-mass, ...) tuples that holds `p` of the mass."""
    total, held = log_sum(item[0] for item in ranked), 0.0
    for count, item in enumerate(ranked, 1):
        held += math.exp(item[0] - total)
        if p < 1 and held >= p - 1e-6:
            return ranked[:count]
    return ranked


@dataclass
class Reference:
    model: object
    source: list
    search: str = "beam"
    p: float = 0.6
    renormalize: bool = True
    penalty: tuple | None = None  # alpha, window, target length, space
    prefix: tuple = ()
    beam_size: int = 5
    nbest: int = 1
    normalize_scores: bool = True
    len_penalty: float = 1.0
    min_len: int = 1
    max_len_a: float = 0
    max_len_b: int = 200
    unk_penalty: float = 0.0
    temperature: float = 1.0
    no_repeat_ngram_size: int = 0

    def allowed(self, tokens):
        """Each allowed token's log-probability, and the logits' zero point."""
        logits = [logit / self.temperature for logit in self.model.logits(self.source, tokens)]
        normalizer = log_sum(logits)
        lprobs = {token: logit - normalizer for token, logit in enumerate(logits) if logit > -math.inf}
        lprobs.pop(PAD, None)
        if UNK in lprobs:
            lprobs[UNK] -= self.unk_penalty
        if len(tokens) >= int(self.max_len_a * len(self.source) + self.max_len_b):
            return {EOS: lprobs[EOS]}, normalizer
        if len(tokens) < len(self.prefix):
            return {self.prefix[len(tokens)]: lprobs[self.prefix[len(tokens)]]}, normalizer
        if len(tokens) < self.min_len:
            del lprobs[EOS]
        if size := self.no_repeat_ngram_size:
            history = (EOS, *tokens)
            seen = {history[i : i + size] for i in range(len(history) - size + 1)}
            lprobs = {t: lprob for t, lprob in lprobs.items() if t == EOS or (*history, t)[-size:] not in seen}
        return lprobs, normalizer

    def penalized(self, tokens):
        lprobs, normalizer = self.allowed(tokens)
        if self.penalty is None or not lprobs:
            return lprobs
        alpha, window, target_len, space = self.penalty
        shift = {"centered": -sum(lprobs.values()) / len(lprobs), "logits": normalizer, "logprobs": 0}[space]
        factors = dict.fromkeys(tokens if window == -1 else tokens[max(0, len(tokens) - window) :], alpha)
        if target_len is not None:
            factors[EOS] = max(1, alpha * (target_len - (len(tokens) - len(self.prefix))))
        values = {}
        for token, lprob in lprobs.items():
            value, factor = lprob + shift, factors.get(token, 1)
            values[token] = value / factor if value > 0 else value * factor
        rescale = log_sum(lprobs.values()) - log_sum(values.values())
        return {token: value + rescale for token, value in values.items()}

    def extensions(self, tokens):
        """(token score, token), best first."""
        ranked = sorted(((lprob, t) for t, lprob in self.penalized(tokens).items()), key=lambda x: (-x[0], x[1]))
        if self.search != "p-exact" or not ranked:
            return ranked
        kept = nucleus(ranked, self.p)
        shift = log_sum(x[0] for x in ranked) - log_sum(x[0] for x in kept) if self.renormalize else 0
        return [(lprob + shift, token) for lprob, token in kept]

    def filled(self, own):
        """Dynamic beam's list goes on with what a beam of `nbest` finds without pruning."""
        known = [one["tokens"].tolist() for one in own]
        more, widths = replace(self, p=1, beam_size=self.nbest).run()
        return [*own, *(one for one in more if one["tokens"].tolist() not in known)][: self.nbest], widths

    def run(self):
        """The n best hypotheses, and the width at each step."""
        live, finished, widths = [(0.0, (), (), 1)], [], []
        on_score = self.search != "beam" and not self.normalize_scores
        while live:
            widths.append(len(live))
            candidates = [
                (score + step, (*tokens, token), (*steps, step), max(worst, rank))
                for rank, (score, tokens, steps, worst) in enumerate(live, 1)
                for step, token in self.extensions(tokens)
            ]
            candidates.sort(key=lambda candidate: -candidate[0])
            if self.search == "dynamic-beam" and candidates:
                candidates = nucleus(candidates, self.p)
            finished += [c for c in candidates[: self.beam_size] if c[1][-1] == EOS]
            live = [c for c in candidates if c[1][-1] != EOS][: self.beam_size]
            if not on_score:
                if len(finished) >= self.beam_size:
                    finished, live = finished[: self.beam_size], []
            elif len(finished) >= self.nbest and self.unk_penalty >= 0:
                bound = sorted(c[0] for c in finished)[-self.nbest]
                live = live if any(c[0] > bound for c in live) else []
        return self.best_of(finished), widths

    def enumerate_all(self):
        """The n best of the whole pruned tree."""

        def leaves(tokens, steps):
            if tokens and tokens[-1] == EOS:
                return [(sum(steps), tokens, steps, None)]
            return [leaf for step, t in self.extensions(tokens) for leaf in leaves((*tokens, t), (*steps, step))]

        return self.best_of(leaves((), ()))

    def best_of(self, finished):
        power = self.len_penalty if self.normalize_scores else 0
        hypotheses = [
            {
                "tokens": torch.tensor(tokens),
                "score": torch.tensor(score / len(tokens) ** power),
                "positional_scores": torch.tensor(steps),
                "max_rank": worst,
            }
            for score, tokens, steps, worst in finished
        ]
        return sorted(hypotheses, key=lambda hypothesis: -hypothesis["score"])[: self.nbest]
