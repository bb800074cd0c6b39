"""How a kernel file holds its problem's weights, and what else a draft must do as that file does."""

import re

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
    for own, kin in candidate.twins.items():
        # Weights that start out equal, such as two biases of zeros, can be told apart only by their names.
        if len(kin) == 1:
            holders.setdefault(kin[0], []).append(own)
    weights: dict[str, str] = {}
    for name, found in holders.items():
        # A buffer beside a parameter is a copy of it, which training would leave behind.
        surest = [name] if name in found else [at for at in found if at in parameters] or found
        weights |= {name: surest[0]} if len(surest) == 1 else {}
    updated = tuple(name for name in before if name in after and not torch.equal(before[name], after[name]))
    calls_cudnn = any(map(CUDNN_OPERATORS.search, call.watch.elements))
    contiguous = tuple(at.is_contiguous() for at in tensors_in(call.returned))
    return Holdings(weights, updated, calls_cudnn, contiguous, any(map(_PRODUCT.search, call.watch.elements)))
