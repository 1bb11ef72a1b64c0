"""Gives guessed tokens rows of their own, so that one forward pass serves several steps of a search.

The search never sees a guess. It only finds that the model has already read the tokens that it chose.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..backports import zip
from ..runner.interface import Feed, SpareRows
from .guesses import Guesser
from .request import Request
from .table import BeamTable


class Drafts(NamedTuple):
    """Of one forward pass, in which each prefix's row is followed by those of its guessed tokens."""

    feed: Feed
    roots: np.ndarray  # the row of each prefix

    def covers(self, table: BeamTable) -> np.ndarray:
        """For each request, whether each of its prefixes was read in the row after its parent's."""
        feed = self.feed
        assert feed.depths is not None
        rows = (table.rows.origins + 1) % len(feed.tokens)
        is_unread = (feed.depths[rows] == 0) | (feed.tokens[rows] != table.rows.tokens[:, -1])
        return (table.widths > 0) & (np.bincount(table.owners, is_unread, len(table.widths)) == 0)


def add_drafts(feed: Feed, table: BeamTable, fed: np.ndarray, spare: SpareRows | None) -> Drafts | None:
    """The `feed` has the rows `fed` of the table. Returns None where guesses would cost more than they save."""
    entries = table.entries
    if spare is None or 2 * len(fed) > spare.most or not any(map(_may_guess, table.requests)):
        return None
    if not entries["steps"].all() or entries["looks_ahead"].any():  # Some rows may bring several tokens.
        return None
    steps, owners = entries["steps"].tolist(), table.owners[fed].tolist()
    beams: list[list[list[int]]] = [[] for _ in steps]
    for owner, tokens in zip(owners, table.rows.tokens[fed, -max(steps) :].tolist(), strict=True):
        beams[owner].append(tokens[-steps[owner] :])
    chains: list[list[int]] = []  # each prefix's newest token, and then its guesses
    for request, beam in zip(table.requests.tolist(), beams, strict=True):
        guessed = _worth_their_rows(request, beam, len(fed), len(beams), spare)
        chains += [[output[-1], *more] for output, more in zip(beam, guessed, strict=True)]
    if max(map(len, chains)) == 1:
        return None
    lengths = np.array(list(map(len, chains)))
    prefixes, roots = np.arange(len(chains)).repeat(lengths), lengths.cumsum() - lengths
    depths = np.arange(len(prefixes)) - roots[prefixes]
    return Drafts(Feed(feed.state.take(prefixes), np.concatenate(chains), np.ones_like(depths), depths), roots)


def _may_guess(request: Request) -> bool:
    is_resting = request.guesser is not None and len(request.widths) <= request.guesser.rests_until
    return not (request.params.settings.no_drafts or is_resting)


def _worth_their_rows(
    request: Request, beam: list[list[int]], rows: int, requests: int, spare: SpareRows
) -> list[list[int]]:
    """Each prefix's guessed tokens. A step without a pass saves a share of one, which has so many `requests`."""
    most_rows = min(spare.most, request.params.settings.max_rows or spare.most)
    most_tokens = min(most_rows // rows - 1, request.limit - len(beam[0]))
    if most_tokens < 1 or not _may_guess(request):
        return [[] for _ in beam]
    request.guesser = request.guesser or Guesser(request)
    guesses, depth = request.guesser.guess(beam, most_tokens), 0
    for chance in guesses.chances:
        if chance / requests < spare.cost(rows * (depth + 2)) - spare.cost(rows * (depth + 1)):
            break
        depth += 1
    return [tokens[:depth] for tokens in guesses.tokens]
