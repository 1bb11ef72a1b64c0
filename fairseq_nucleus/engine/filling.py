"""Fills an n-best list that pruning has left short, from one more pass that prunes nothing."""

from __future__ import annotations

import copy

from .request import Request


def needs_filling(request: Request) -> bool:
    """Call it when the passes are over. It sets up that pass, or else joins its results to the search's own."""
    params, pruned = request.params, request.before_filling
    if pruned is None:
        if request.error or request.watcher or not (params.fills_nbest and 0 < len(request.hypotheses) < params.nbest):
            return False
        request.before_filling, request.params = copy.copy(request), params.unpruned
        request.hypotheses, request.guide, request.caps = [], None, request.params.caps
        return True
    # The search's own stay first, whatever the others score. Those must meet the same terms and bans.
    known = {hypothesis.tokens for hypothesis in pruned.hypotheses}
    are_sound = request.error is None and set(request.unmet) <= set(pruned.unmet)
    more = [hypothesis for hypothesis in request.hypotheses if are_sound and hypothesis.tokens not in known]
    vars(request).update(vars(pruned), hypotheses=[*pruned.hypotheses, *more][: params.nbest], rows=request.rows)
    return False
