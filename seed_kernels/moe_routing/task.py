"""DeepSeek-V3's router.

An expert's score is the sigmoid of its logit, and its rank is that plus its bias. A group ranks by the sum of its two
best. Of the experts in the `kept` best groups, the k best are chosen, in any order. Their weights are their scores,
scaled to add up to 2.5.
"""

import torch

# Tokens, experts, groups, groups kept and k: DeepSeek-V3 and Kimi K2.
GRADER_SHAPES = [(1310720, 256, 8, 4, 8), (65536, 384, 1, 1, 8)]
CHECK_SHAPES = [(1, 2, 1, 1, 1), (3, 21, 3, 2, 5), (2, 384, 1, 1, 8), (9, 256, 8, 4, 8)]
# Ranks that are this close may be in either order, as `exp` differs in its last bits.
NEAR = 1e-5


def make_inputs(shape, dtype, device):
    tokens, experts, groups, kept, k = shape
    logits = torch.randn(tokens, experts, dtype=dtype, device=device)
    return logits, 0.1 * torch.randn(experts, dtype=dtype, device=device), groups, kept, k


def _ranks(logits, bias, groups):
    ranks = (logits.sigmoid() + bias).unflatten(1, (groups, -1))
    return ranks, ranks.topk(2).values.sum(-1)


def _weights(logits, indices):
    scores = logits.gather(1, indices.long()).sigmoid()
    return 2.5 * scores / (scores.sum(-1, keepdim=True) + 1e-20)


def reference(logits, bias, groups, kept, k):
    ranks, group_ranks = _ranks(logits, bias, groups)
    is_kept = torch.zeros_like(group_ranks, dtype=torch.bool).scatter(1, group_ranks.topk(kept).indices, True)
    indices = ranks.masked_fill(~is_kept[..., None], -torch.inf).flatten(1).topk(k).indices
    return _weights(logits, indices), indices.to(torch.int32)


def compare(got, expected, inputs):
    (weights, indices), (logits, bias, groups, kept, k) = got, inputs
    assert indices.min() >= 0 and indices.max() < logits.shape[1], "an index names no expert"
    torch.testing.assert_close(weights, _weights(logits, indices), rtol=1e-4, atol=1e-10)
    # Only a token whose experts are not the reference's needs a closer look.
    differs = (indices.sort().values != expected[1].sort().values).any(-1)
    ranks, group_ranks = _ranks(logits[differs], bias, groups)
    is_chosen = torch.zeros_like(ranks, dtype=torch.bool).flatten(1).scatter(1, indices[differs].long(), True)
    is_chosen = is_chosen.view_as(ranks)
    assert (is_chosen.sum((1, 2)) == k).all(), "a token has one expert twice"
    lowest = ranks.masked_fill(~is_chosen, torch.inf).amin((1, 2), keepdim=True)
    has_better = (~is_chosen & (ranks > lowest + NEAR)).any(-1)
    # The kept groups that would suit this answer best: those that it uses, then the best with no better expert.
    is_used = is_chosen.any(-1)
    suitability = group_ranks.masked_fill(has_better, -torch.inf).masked_fill(is_used, torch.inf)
    is_kept = torch.zeros_like(is_used).scatter(1, suitability.topk(kept).indices, True)
    assert not (has_better & is_kept).any(), "a better expert was left out"
    worst_kept = group_ranks.masked_fill(~is_kept, torch.inf).amin(-1, keepdim=True)
    is_missed = ~is_kept & (is_used | (group_ranks > worst_kept + NEAR))
    assert not is_missed.any(), "the experts are not the best of the best groups"


def canonical_work(tokens, experts, groups, kept, k):
    """Bytes: the logits read once, and the weights and indices written once."""
    return 4 * tokens * (experts + 2 * k)
