import torch
import triton
import triton.language as tl

ROUTED_SCALING_FACTOR = 2.5


@triton.jit
def grouped_topk_kernel(
    logits_ptr,
    bias_ptr,
    weights_ptr,
    ids_ptr,
    n_groups,
    group_size,
    scaling,
    TOPK_GROUPS: tl.constexpr,
    TOPK: tl.constexpr,
    G: tl.constexpr,
    E: tl.constexpr,
    K: tl.constexpr,
):
    token = tl.program_id(0).to(tl.int64)
    g = tl.arange(0, G)
    e = tl.arange(0, E)
    expert = g[:, None] * group_size + e[None, :]
    exists = (g[:, None] < n_groups) & (e[None, :] < group_size)

    score = tl.sigmoid(tl.load(logits_ptr + token * n_groups * group_size + expert, mask=exists, other=0.0))
    biased = tl.where(exists, score + tl.load(bias_ptr + expert, mask=exists, other=0.0), -float("inf"))

    # Step 1: a group's score is the sum of its top two.
    top1 = tl.max(biased, axis=1)
    top1_at = tl.argmax(biased, axis=1)
    group_score = top1 + tl.max(tl.where(e[None, :] == top1_at[:, None], -float("inf"), biased), axis=1)

    # Step 2: keep the best groups.
    candidates = tl.full((G, E), -float("inf"), tl.float32)
    for _ in range(TOPK_GROUPS):
        best_group = tl.argmax(group_score, axis=0)
        candidates = tl.where(g[:, None] == best_group, biased, candidates)
        group_score = tl.where(g == best_group, -float("inf"), group_score)

    # Step 3: the best experts within them.
    slot = tl.arange(0, K)
    ids = tl.zeros((K,), tl.int32)
    weights = tl.zeros((K,), tl.float32)
    for i in range(TOPK):
        best = tl.min(tl.where(candidates == tl.max(candidates), expert, n_groups * group_size))
        hit = exists & (expert == best)
        ids = tl.where(slot == i, best, ids)
        weights = tl.where(slot == i, tl.sum(tl.where(hit, score, 0.0)), weights)
        candidates = tl.where(hit, -float("inf"), candidates)

    weights = scaling * weights / (tl.sum(weights) + 1e-20)
    tl.store(weights_ptr + token * TOPK + slot, weights, mask=slot < TOPK)
    tl.store(ids_ptr + token * TOPK + slot, ids, mask=slot < TOPK)


def run(logits, bias, groups, kept, k):
    logits, bias = logits.contiguous(), bias.contiguous()
    n_tokens, n_experts = logits.shape
    group_size = n_experts // groups
    weights = torch.empty((n_tokens, k), dtype=logits.dtype, device=logits.device)
    ids = torch.empty((n_tokens, k), dtype=torch.int32, device=logits.device)
    grouped_topk_kernel[(n_tokens,)](
        logits,
        bias,
        weights,
        ids,
        groups,
        group_size,
        ROUTED_SCALING_FACTOR,
        TOPK_GROUPS=kept,
        TOPK=k,
        G=triton.next_power_of_2(groups),
        E=triton.next_power_of_2(group_size),
        K=triton.next_power_of_2(k),
    )
    return weights, ids
