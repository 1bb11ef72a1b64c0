"""One step: the model reads each prefix's newest token, the rules mask, the search ranks, and the beams advance.

If the model has also read drafts of the tokens that follow, further steps need no forward pass.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from torch import Tensor

from .. import devices
from ..backports import cache, zip
from ..prefix import Prefix
from ..runner.interface import Feed, Output, Prediction, Runner
from . import beam
from .drafts import Drafts, add_drafts
from .guided_batch import GuidedBatch
from .params import SearchParams
from .search_batch import SearchBatch
from .table import BeamTable, Prefixes


def step(runner: Runner, table: BeamTable) -> BeamTable:
    """The same requests after one forward pass. One whose search is over, or that has failed, is left without rows."""
    uploads, looks_ahead = devices.Uploads(runner.device), table.entries["looks_ahead"].any()
    fed = _rows_to_read(table)
    feed = _feed(table, fed)
    if drafts := add_drafts(feed, table, fed, runner.spare_rows):
        feed, table.rows = drafts.feed, table.rows._replace(origins=drafts.roots[table.rows.origins])
    # The rules are asked before the model runs, so that one upload carries their answers with the runner's plan.
    blocks = [] if looks_ahead else _plan(table, uploads)
    output = runner.forward(feed, uploads, bool(looks_ahead))
    # Where each row's newest token is in the output.
    newest = feed.counts.cumsum() - 1 if looks_ahead else np.arange(len(feed.counts))
    ended = []
    if looks_ahead:
        assert output.hidden is not None
        _look_ahead(table, output.hidden, newest, feed.counts)
        blocks, ended = _plan(table, uploads), [table.take(np.flatnonzero(table.widths == 0))]
    if drafts:
        output = _predicted_at_once(output, len(newest))
    table = BeamTable.join([*ended, *_search(blocks, output, newest, uploads)])
    if drafts:
        table = _search_ahead(table, drafts, output, uploads)
    table.cache = output.state.take(table.rows.origins)
    return table


def _rows_to_read(table: BeamTable) -> np.ndarray:
    """The rows that the model must read in this step. Each prefix's origin becomes its place among them."""
    entries, owners, widths = table.entries, table.owners, table.widths
    fed = origins = np.arange(len(owners))
    if (shares := (entries["steps"] < entries["shares_rows_until"]) & (widths > 1)).any():
        # Prefixes are equal if they have the same newest token, and their parents had the same row.
        parents, tokens = owners * (table.rows.origins.max() + 1) + table.rows.origins, table.rows.tokens[:, -1]
        keys = np.where(shares[owners], parents * (int(tokens.max()) + 1) + tokens, -1 - origins)
        _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
        fed = np.sort(firsts)
        origins, widths = fed.searchsorted(firsts)[inverse], np.bincount(owners[fed])
    table.rows = table.rows._replace(origins=origins)
    is_noted = ~entries["looks_ahead"]  # Such a search notes the rows that it has asked for.
    for request, width in zip(table.requests[is_noted].tolist(), widths[is_noted].tolist(), strict=True):
        request.widths.append(width)
    return fed


def _feed(table: BeamTable, fed: np.ndarray) -> Feed:
    """Of these rows. It takes the table's cache."""
    entries, owners, tokens, state = table.entries, table.owners, table.rows.tokens, table.cache
    assert state is not None
    if len(fed) < len(owners):
        owners, tokens, state = owners[fed], tokens[fed], state.take(fed)
    table.cache = None
    entries["forward_passes"] += 1
    counts = np.where(entries["steps"] == 0, entries["prefill"], 1)[owners]
    most = counts.max()
    new = tokens[:, -1] if most == 1 else tokens[:, -most:][np.arange(most, 0, -1) <= counts[:, None]]
    return Feed(state, new.astype(np.int64), counts)


def _search(
    blocks: list[list[SearchBatch]], output: Output, newest: np.ndarray, uploads: devices.Uploads
) -> Iterator[BeamTable]:
    """Each batch's requests, one token on."""
    for block in blocks:
        prediction, start = _predict(output, block, newest, uploads), 0
        for batch in block:
            batch.advance(prediction.pick(slice(start, start + batch.rows.count)))
            start += batch.rows.count
            yield batch.table


def _search_ahead(table: BeamTable, drafts: Drafts, output: Output, uploads: devices.Uploads) -> BeamTable:
    """Each request takes more steps, for as long as the pass has read every prefix that survives."""
    stopped, every_row = [], np.arange(len(drafts.feed.tokens))
    while (is_read := drafts.covers(table)).any():
        if not is_read.all():
            stopped.append(table.take(np.flatnonzero(~is_read)))
            table = table.take(np.flatnonzero(is_read))
        next_rows = table.rows.origins + 1
        _rows_to_read(table)  # The trace has this step's width all the same.
        table.rows = table.rows._replace(origins=next_rows)
        table = BeamTable.join(list(_search(_plan(table, uploads), output, every_row, uploads)))
    table = BeamTable.join([*stopped, table])
    return table.take(table.entries["number"].argsort()) if stopped else table  # The scheduler wants the oldest first.


def _predicted_at_once(output: Output, rows: int) -> Output:
    """The output layer's weights are read once for all the rows, and not again in each step."""
    of_all = cache(partial(output.predict, slice(0, rows)))
    return output._replace(predict=lambda tokens, scoring: of_all(scoring).pick(tokens))


def _look_ahead(table: BeamTable, hidden: Tensor, newest: np.ndarray, counts: np.ndarray) -> None:
    """Each search that looks ahead keeps one prefix of each beam, now that the model has read them all."""
    is_looking, origins = table.entries["looks_ahead"], table.rows.origins
    beams: dict[SearchParams, list[list[Prefix]]] = {}
    for request, prefixes in Prefixes(table).beams(is_looking):
        beams.setdefault(request.params, []).append(prefixes)

    def states_of(prefixes: list[Prefix]) -> Tensor:
        """[prefixes, new tokens, C]"""
        first, last = origins[prefixes[0].row], origins[prefixes[-1].row]
        return hidden[newest[first] + 1 - counts[first] : newest[last] + 1].view(len(prefixes), counts[first], -1)

    owners = table.owners
    is_kept = ~is_looking[owners]
    for params, its_beams in beams.items():
        for chosen in params.search.look_ahead(its_beams, list(map(states_of, its_beams))):
            if chosen.length and chosen.token in params.ends:
                beam.finish(table.requests[owners[chosen.row]], chosen)
            else:
                is_kept[chosen.row], table.rows.states[chosen.row] = True, chosen.state
    table.keep_rows(np.flatnonzero(is_kept))


def _plan(table: BeamTable, uploads: devices.Uploads) -> list[list[SearchBatch]]:
    """The output layer computes one block at a time, to bound memory. Each of its batches is one call of a search."""
    blocks: list[list[SearchBatch]] = []
    room = 0  # for more rows in the last block
    for alike in _searched_together(table):
        first = table.requests[alike[0]]
        most_rows = devices.rows_at_once(uploads.device, first.params.vocab_size)
        for places in _even_parts(alike, table.widths[alike], most_rows):
            part = table if len(places) == len(table.requests) else table.take(places)
            batch = (GuidedBatch if first.guide else SearchBatch)(part, uploads)
            if batch.rows.count > room or blocks[-1][0].scoring != batch.scoring:
                blocks.append([])
                room = most_rows
            blocks[-1].append(batch)
            room -= batch.rows.count
    return blocks


def _searched_together(table: BeamTable) -> Iterator[np.ndarray]:
    """The places of the requests that can share a call of their search."""
    live = table.widths.nonzero()[0]
    for alike in _by_value(live, table.entries["kind"][live]):
        if table.requests[alike[0]].params.search.mixes_steps:
            yield alike
        else:
            yield from _by_value(alike, table.entries["steps"][alike])


def _by_value(places: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
    return [places[values == value] for value in dict.fromkeys(values.tolist())]


def _even_parts(places: np.ndarray, widths: np.ndarray, most_rows: int) -> list[np.ndarray]:
    if (total := int(widths.sum())) <= most_rows:
        return [places]
    return _by_value(places, (widths.cumsum() - widths) * math.ceil(total / most_rows) // total)


def _predict(output: Output, block: list[SearchBatch], newest: np.ndarray, uploads: devices.Uploads) -> Prediction:
    """One row for each of the block's prefixes."""
    tokens = newest[np.concatenate([batch.table.rows.origins for batch in block])]
    scoring, start = block[0].scoring, int(tokens[0])
    if (tokens == np.arange(start, start + len(tokens))).all():
        return output.predict(slice(start, start + len(tokens)), scoring)
    distinct, copies = uploads.send(np.unique(tokens, return_inverse=True))
    return output.predict(distinct, scoring).pick(copies)
