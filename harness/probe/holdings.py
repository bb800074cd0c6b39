"""How a kernel file holds its problem's weights, and what else a draft must do as that file does."""

import re
from collections import Counter
from collections.abc import Mapping

import torch

from harness.candidate.module import Candidate
from harness.candidate.settings import CUDNN_OPERATORS
from harness.candidate.watch import tensors_in
from harness.check.call import guarded_call
from harness.check.memory import Arguments
from harness.check.oracle import Case
from harness.values.draft import Holdings

_PRODUCT = re.compile(r"mm_?$|matmul|linear|einsum")


def holdings_of(candidate: Candidate, case: Case) -> Holdings:
    before = {name: buffer.clone() for name, buffer in candidate.reset_buffers().items()}
    call = guarded_call(candidate, case, Arguments())
    module = candidate.target if isinstance(candidate.target, torch.nn.Module) else torch.nn.Module()
    after, parameters = dict(module.named_buffers()), dict(module.named_parameters())
    holders: dict[str, list[str]] = {}
    buffers = case.problem.recipe.buffers if case.problem.recipe else {}
    for own, equal in candidate.twins.items():
        # A norm's weight starts out as its running variance does, but only one of them is a parameter. Two biases of
        # zeros can be told apart only by their names.
        kin = [name for name in equal if len(equal) == 1 or (name in buffers) != (own in parameters)]
        if len(kin) == 1:
            holders.setdefault(kin[0], []).append(own)
    weights: dict[str, str] = {}
    for name, found in holders.items():
        # A buffer beside a parameter is a copy of it, which training would leave behind.
        surest = [name] if name in found else [at for at in found if at in parameters] or found
        weights |= {name: surest[0]} if len(surest) == 1 else {}
    turned = _turned(candidate, case, parameters)
    updated = tuple(name for name in before if name in after and not torch.equal(before[name], after[name]))
    calls_cudnn = any(map(CUDNN_OPERATORS.search, call.watch.elements))
    contiguous = tuple(at.is_contiguous() for at in tensors_in(call.returned))
    calls_cublas = any(map(_PRODUCT.search, call.watch.elements))
    return Holdings(weights | turned, updated, calls_cudnn, contiguous, calls_cublas, tuple(turned))


def _turned(candidate: Candidate, case: Case, parameters: Mapping[str, torch.Tensor]) -> dict[str, str]:
    """For each matrix of the problem's model that the module has only as a transposed parameter, that one's name."""
    recipe, held = case.problem.recipe, {name for kin in candidate.twins.values() for name in kin}
    lacked = {name: at for name, at in (recipe.weights if recipe else {}).items() if at.dim() == 2 and name not in held}
    strangers = {name: at for name, at in parameters.items() if candidate.twins.get(name) == () and at.dim() == 2}
    pairs = [(name, own) for name in lacked for own, at in strangers.items() if torch.equal(at.T, lacked[name])]
    names, owns = Counter(name for name, _ in pairs), Counter(own for _, own in pairs)
    return {name: own for name, own in pairs if names[name] == owns[own] == 1}
