"""transformers' generation settings as ours. Each is honoured, or listed in the manifest, where `sort_out` reads it."""

from __future__ import annotations

from typing import Any

from ..conventions import BOS, EOS, PAD, SpecialTokens, StoredRules
from ..errors import InputError
from .converted import Converted
from .pretrained import Pretrained

_SAME = {"num_beams": "beam", "length_penalty": "lenpen", "no_repeat_ngram_size": "no_repeat_ngram_size"}
RULES = ("bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias", "repetition_penalty")
_LENGTHS = ("max_length", "max_new_tokens", "min_length", "min_new_tokens")
_TOKENS = ("bos", "pad", "eos", "decoder_start", "forced_eos")
_CHANGE_NO_TEXT = ("use_cache", "cache_implementation", "transformers_version", "renormalize_logits", "low_memory")
# The values at which a setting does nothing. An old config.json has these among the model's other keys.
_OFF: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("length_penalty", "temperature", "top_p", "typical_p", "num_beam_groups"), (1,)),
    **dict.fromkeys(("repetition_penalty", "encoder_repetition_penalty", "num_return_sequences"), (1,)),
    **dict.fromkeys(("no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "min_length", "min_new_tokens"), (0,)),
    **dict.fromkeys(("diversity_penalty", "epsilon_cutoff", "eta_cutoff", "do_sample", "remove_invalid_values"), (0,)),
    **dict.fromkeys(("bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "forced_decoder_ids"), ([],)),
    "sequence_bias": ([], {}),
    **dict.fromkeys(("exponential_decay_length_penalty", "forced_bos_token_id", "num_beams", "max_new_tokens"), ()),
    "max_length": (),
    "top_k": (50,),
    "early_stopping": (True, False),
}
_OLD_DEFAULT_LENGTH = 20


def special_tokens(pretrained: Pretrained, converted: Converted) -> SpecialTokens:
    target, numbers = converted.target, pretrained.end_ids
    pretrained.refuse_any(
        {f"it ends a text with {pretrained.token_id('eos')}": not set(numbers) <= target.places.keys()}
    )
    ends = sorted({target.places[number] for number in numbers}, key=lambda end: (end != EOS, end))
    added, tokens, controls = target.vocabulary.added, target.vocabulary.tokens, set(target.vocabulary.spec.controls)
    unwritten = [number for number, token in tokens.items() if token in controls and number in target.places]
    hidden = [number for number in dict.fromkeys([*numbers, *unwritten]) if added.get(tokens.get(number, ""))]
    return SpecialTokens(
        start=None if EOS in ends or not ends else EOS,
        reads_start=converted.reads_start,
        absent=tuple(sorted({*target.absent, *converted.absent})),
        ends=() if ends == [EOS] else tuple(ends),
        hidden=tuple(target.places[number] for number in hidden),
        rules=_stored_rules(pretrained, converted, ends or [EOS]),
    )


def _stored_rules(pretrained: Pretrained, converted: Converted, ends: list[int]) -> StoredRules:
    stored, places = _in_force(pretrained), converted.target.places

    def ours(name: str, as_sequence: Any) -> list[Any]:
        """A sequence with a token that the model lacks never occurs, and fairseq never writes <pad>."""
        try:
            pairs = [(list(map(int, sequence)), value) for sequence, value in map(as_sequence, stored.get(name, ()))]
            known = [(tuple(map(places.get, sequence)), float(value)) for sequence, value in pairs]
            return [(sequence, value) for sequence, value in known if None not in sequence and sequence[-1] != PAD]
        except (TypeError, ValueError, IndexError):
            raise InputError(f"{pretrained.name} has a {name} that is not valid: {str(stored[name])[:80]}") from None

    penalty = stored.get("repetition_penalty", 1)
    if not (isinstance(penalty, (int, float)) and penalty > 0):
        raise InputError(f"{pretrained.name} has a repetition_penalty that is not above 0: {penalty!r}")
    bad_words = [words for words, _ in ours("bad_words_ids", lambda words: (words, 0))]
    suppressed = [token for token, _ in ours("suppress_tokens", lambda token: ([token], 0))]
    rules = StoredRules(
        banned=(*(words for words in bad_words if len(words) > 1 or words[0] not in ends), *suppressed),
        banned_first=tuple(token for (token,), _ in ours("begin_suppress_tokens", lambda token: ([token], 0))),
        first_step=int(not converted.continues and stored.get("forced_bos_token_id") is not None),
        biases=tuple(dict(ours("sequence_bias", tuple)).items()),
        repetition_penalty=float(penalty),
        start=None if converted.continues else places.get(pretrained.token_id("decoder_start"), EOS),
    )
    return rules if rules else StoredRules()


def decoding_settings(pretrained: Pretrained, converted: Converted) -> tuple[dict[str, Any], dict[str, Any]]:
    """The stored settings that we have flags for, by the flags' names, and the rest by transformers'."""
    stored = _in_force(pretrained)
    places, languages = converted.target.places, converted.languages
    decoding: dict[str, Any] = {}
    forced: Any = stored.get(
        "forced_bos_token_id", BOS if pretrained.config.get("force_bos_token_to_be_generated") else None
    )
    if places.get(forced) == BOS:
        decoding["force_bos"] = True
    if decoding or (languages.in_target == "first" and languages.default_target):
        stored.pop("forced_bos_token_id", None)
    stored = {name: value for name, value in stored.items() if name not in RULES}  # The checkpoint has these.
    decoding.update({ours: stored.pop(theirs) for theirs, ours in _SAME.items() if theirs in stored})
    lengths = {name: stored.pop(name, None) for name in _LENGTHS}
    forces_end = pretrained.generation.get("forced_eos_token_id") is not None
    if converted.continues:
        return {**decoding, **_prompt_lengths(lengths, forces_end)}, stored
    return {**decoding, **_lengths(lengths, forces_end, languages.in_target == "first")}, stored


def task_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Our settings for one of T5's tasks: none if it sets only a beam and a maximum length, as translation does."""
    ours = {name: stored[theirs] for theirs, name in _SAME.items() if theirs in stored}
    ours.update(_lengths({name: stored.get(name) for name in _LENGTHS}, False, False))
    return ours if ours.keys() - {"beam", "max_len_b"} else {}


def _in_force(pretrained: Pretrained) -> dict[str, Any]:
    stored = dict(pretrained.generation)
    if pretrained.generation is pretrained.config:
        stored = {name: value for name, value in stored.items() if name in _OFF}
        if stored.get("max_length") == _OLD_DEFAULT_LENGTH:
            del stored["max_length"]
    known = (*_CHANGE_NO_TEXT, *(f"{role}_token_id" for role in _TOKENS))
    return {
        name: value
        for name, value in stored.items()
        if value not in (None, *_OFF.get(name, ()))
        and name not in known
        and not name.startswith(("_", "output_", "return_"))
    }


def _lengths(stored: dict[str, Any], forces_end: bool, has_tag: bool) -> dict[str, int]:
    """transformers counts a tag and a forced EOS, and the start token except among the "new" ones."""
    ours = {}
    for bound, name, counted in (("min", "min_len", has_tag), ("max", "max_len_b", has_tag + forces_end)):
        new, whole = stored[f"{bound}_new_tokens"], stored[f"{bound}_length"]
        if new or whole:
            ours[name] = max(0, (new or whole - 1) - counted)
    return ours


def _prompt_lengths(stored: dict[str, Any], forces_end: bool) -> dict[str, int]:
    """A language model's limits. In transformers, all but the "new" ones count the prompt."""
    ours = {"min_len": stored["min_new_tokens"] or 0}
    if stored["min_length"] and not stored["min_new_tokens"]:
        ours["min_total_len"] = stored["min_length"]
    if most := stored["max_new_tokens"] or stored["max_length"]:
        ours["max_len_b"] = most - forces_end
        if not stored["max_new_tokens"]:
            ours["max_total_len"] = most - forces_end
    return ours
