"""Do torch's elementwise operators inside the kernel that writes their input, or that reads their result.

    kernel[grid](..., y)                     kernel[grid](..., y, FUSED=fused, bias_values=...)
    out = torch.relu(y + self.bias)     ->   out = y if fused else torch.relu(y + self.bias)

Each such operator is a pass over the whole tensor. Valid where nothing else sees the tensor before or between them,
and where the kernel only stores to it, or only loads from it. The host tests the types and the other operands'
shapes, and otherwise torch does the work as before.
"""

import ast

from search.ir.chains import Chain, chains
from search.ir.errors import NotApplicable
from search.ir.legality import rewritable
from search.ir.readers import loads_through
from search.ir.value import Value
from search.moves.move import Promise
from search.moves.structural import structural
from search.rewrite.editor import NOT
from search.rewrite.hosts import between, flattened, sunk, with_own_kernel
from search.rewrite.offsets import Offsets
from search.rewrite.respell import Respell
from search.rewrite.rewrite import Rewrite
from search.rewrite.spelling import Speller

_REPEATS = '''\
def {name}(tensor, *operands):
    """For each operand: its values, and how they repeat along the tensor's memory. None if a kernel cannot do that."""
    kinds = ({torch}.float32, {torch}.float16, {torch}.bfloat16)
    if not ({torch}.is_tensor(tensor) and tensor.dtype in kinds and tensor.is_contiguous()):
        return None
    found = []
    for operand in operands:
        if type(operand) in (int, float):
            found += [float(operand), 1, 0]
            continue
        if not ({torch}.is_tensor(operand) and operand.is_contiguous() and operand.dim() <= tensor.dim()):
            return None
        sizes = (1,) * (tensor.dim() - operand.dim()) + operand.shape
        axes = [axis for axis, size in enumerate(sizes) if size != 1]
        first, end = (axes[0], axes[-1] + 1) if axes else (0, 0)
        is_alike = (operand.dtype, operand.device) == (tensor.dtype, tensor.device)
        if not (is_alike and sizes[first:end] == tensor.shape[first:end]):
            return None
        found += [operand, tensor.shape[end:].numel(), operand.numel()]
    return found'''
_OPERAND = """\
@{triton}.jit
def {name}(values, offset, mask, RUN: {tl}.constexpr, COUNT: {tl}.constexpr):
    if COUNT:
        operand = {tl}.load(values + offset // RUN % COUNT, mask=mask).to({tl}.float32)
    else:
        operand = values
    return operand"""


@structural(
    "fuse_torch",
    "do torch's elementwise operators where a kernel stores or loads",
    targets=chains,
    otherwise="no elementwise operator of torch's is all that reads its output, or makes its input",
    weight=8,
    prepare=flattened,
    promise=Promise(torch_ops=r"(?!.*(mm|conv|clone|copy))"),
)
def FUSE_TORCH(edit: Rewrite, chain: Chain) -> None:
    kernel, launch, host = edit.kernel, chain.launch, chain.launch.host
    if len(rewritable(kernel)) > 1:
        raise Respell(lambda kernel: with_own_kernel(kernel, launch), "the kernel has other launches")
    first = host.statement(chain.steps[0].node)
    if chain.is_after and between(launch, first):
        raise Respell(lambda kernel: sunk(kernel, launch, first), "the launch cannot be moved to the operators")
    start = launch.statement if chain.is_after else first
    spell, plan, flag = Speller(edit, edit.names, host, start), edit.fresh("operands"), edit.fresh("FUSED")
    operands = [step.operand for step in chain.steps if step.operand]
    helper = edit.definition("repeats_of", _REPEATS)
    edit.before(start, f"{plan} = {helper}({', '.join(map(spell, [chain.source, *operands]))})")
    fused = edit.fresh("is_fused")
    edit.before(start, f"{fused} = {plan} is not None")
    names = [[edit.fresh(stem) for stem in ("operand", "OPERAND_RUN", "OPERAND_COUNT")] for _ in operands]
    if flat := [name for own in names for name in own]:
        edit.before(start, f"{', '.join(flat)} = {plan} or [0] * {len(flat)}")
    for name in (*flat, flag):
        edit.add_parameter(name, constexpr=name.isupper())
        edit.set_keyword(launch.call, name, fused if name == flag else name)
    _skip_on_host(edit, chain, fused)
    _apply_in_kernel(edit, chain, names, flag)


def _skip_on_host(edit: Rewrite, chain: Chain, fused: str) -> None:
    host = chain.launch.host
    for statement in dict.fromkeys(host.statement(step.node) for step in chain.steps):
        own = [step for step in chain.steps if host.statement(step.node) is statement]
        if isinstance(last := own[-1].node, ast.AugAssign):
            edit.replace(statement, edit.nested(f"if not {fused}:", edit.statement(statement)))
        else:
            edit.replace(last, f"{edit.of(own[0].given, NOT)} if {fused} else {edit.of(last)}")


def _apply_in_kernel(edit: Rewrite, chain: Chain, names: list[list[str]], flag: str) -> None:
    kernel, tl, left = edit.kernel, edit.tl, iter(names)
    lines = [f"x = x.to({tl}.float32)"]
    for step in chain.steps:
        operand = ""
        if step.operand:
            values, run, count = next(left)
            operand = f"{edit.definition('operand_at', _OPERAND)}({values}, offset, mask, {run}, {count})"
        libdevice = edit.module("triton.language.extra.libdevice") if "libdevice" in step.formula else ""
        lines.append(f"x = {step.formula.format(tl=tl, libdevice=libdevice, y=operand)}")
    flat = [name for own in names for name in own] + [flag]
    declared = ", ".join(f"{name}: {tl}.constexpr" if name.isupper() else name for name in flat)
    body = edit.nested(f"if {flag}:", "\n".join([*lines, "x = x.to(DTYPE)"]))
    name = edit.fresh("_".join(step.name for step in chain.steps))
    header = f"@{edit.module('triton')}.jit\ndef {name}(x, offset, mask, DTYPE: {tl}.constexpr, {declared}):"
    edit.define(edit.nested(header, f"{body}\nreturn x"))
    offsets = Offsets(edit, chain.parameter)
    for access in _stores(edit, chain) if chain.is_after else loads_through(kernel, chain.parameter):
        (call,) = edit.nodes(access)
        mask = edit.spell(access["mask"], call) if "mask" in access.names else "None"
        dtype = f"{edit.spell(chain.parameter, call)}.dtype.element_ty"
        rest = ", ".join([edit.spell(offsets.of(access["pointer"]), call), mask, dtype, *flat])
        if chain.is_after:
            value = kernel.function.operands[call]["value"]
            edit.replace(
                value,
                f"{name}({tl}.cast({edit.of(value)}, {dtype}), {rest})",
            )
        elif "other" in access.names:
            edit.replace(
                call, f"{tl}.where({mask}, {name}({edit.of(call)}, {rest}), {edit.spell(access['other'], call)})"
            )
        else:
            edit.replace(call, f"{name}({edit.of(call)}, {rest})")


def _stores(edit: Rewrite, chain: Chain) -> list[Value]:
    kernel = edit.kernel
    own = [at for at in kernel.accesses if chain.parameter in kernel.tensors(at["pointer"])]
    is_plain = all(at.op == "store" and len(kernel.tensors(at["pointer"])) == 1 for at in own)
    hidden = kernel.values("helper", "make_block_ptr", "make_tensor_descriptor")
    if not (own and is_plain) or any(chain.parameter in part.bases for at in hidden for part in at.inputs):
        raise NotApplicable(f"{kernel.name} does more with {chain.parameter.data.name} than store to it")
    return own
