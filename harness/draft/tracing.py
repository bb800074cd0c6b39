"""A reference as a graph of ATen operators on fake CUDA tensors, in which the sizes that vary are symbols."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_unflatten

from harness.draft.errors import NoDraft
from harness.draft.literals import computed_constant, computed_literal

# Inductor takes about 30 ms for each, and a recurrence in Python has thousands.
_MOST_CALLS = 1_500
_CARD = torch.device("cuda", 0)
_STRAY = "it computes with a tensor that is no input, parameter or buffer"
_RECURRENT = re.compile(r"lstm|gru|rnn_tanh|rnn_relu")


@dataclass(frozen=True)
class Traced:
    graph: torch.fx.GraphModule
    inputs: list[Any]
    used: list[int]
    """The operands that it reads or writes, in the order in which it first does."""
    written: list[int]
    returned: str
    """Its result, with `{out[0]}` for an output of the graph and `{given[0]}` for an operand."""
    outputs: int

    def has_fixed_a_size_of(self, call: Sequence[Any]) -> bool:
        """At another number than this call's operands have."""
        tensors = (pair for pair in zip(self.inputs, call, strict=True) if torch.is_tensor(pair[0]))
        sizes = (pair for fake, given in tensors for pair in zip(fake.shape, given.shape, strict=True))
        return any((isinstance(own, int) or own.node.expr.is_number) and int(own) != size for own, size in sizes)


class _Differentiates(BaseException):
    """Autograd's engine asks the card for its streams, so it cannot run on fake CUDA tensors."""


class _Limits(TorchFunctionMode):
    def __init__(self, device: torch.device) -> None:
        self.calls, self._device = 0, device

    def __torch_function__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        self.calls += name not in ("__get__", "size", "dim")
        if name in ("grad", "backward") and self._device == _CARD:
            raise _Differentiates
        if _RECURRENT.fullmatch(name):
            raise NoDraft("cuDNN runs its recurrent layers, and Inductor writes no kernel for those")
        if self.calls > _MOST_CALLS:
            raise NoDraft(f"it calls more than {_MOST_CALLS:,} operators")
        if (literal := computed_literal(func, args, kwargs or {}, self._device)) is not None:
            return literal
        return func(*args, **(kwargs or {}))


def trace(
    function: Callable[[list[Any]], Any],
    operands: Sequence[Sequence[Any]],
    batched: Sequence[bool],
    decompositions: Mapping[Any, Callable[..., Any]],
    contiguous: Sequence[bool] = (),
    keeps_ones: bool = False,
    in_python: bool = False,
) -> Traced:
    """`operands` has the tensors and integers of each call that it must serve. The first call's sizes guide Inductor.

    An operand's first axis is a symbol too if it is `batched`. The results that are to be `contiguous` are made so.
    With `keeps_ones`, an axis that has one element in the first call is no symbol. With `in_python`, operators
    take their Python forms from the start, which keep more sizes as symbols.
    """
    from torch._dispatch.python import enable_python_dispatcher
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv

    mode, found = FakeTensorMode(shape_env=ShapeEnv(duck_shape=False)), dict[str, Any]()
    columns = enumerate(zip(zip(*operands, strict=True), batched, strict=True))
    inputs = [_fake(mode, f"operand{at}", column, has_batch, keeps_ones) for at, (column, has_batch) in columns]

    def flat(*given: Any) -> list[torch.Tensor]:
        with _Limits(next(at.device for at in given if torch.is_tensor(at))):
            leaves, structure = tree_flatten(function(list(given)))
        outputs, places, flags = list[torch.Tensor](), [], iter(contiguous)
        for leaf in leaves:
            if not isinstance(leaf, torch.Tensor):
                places.append(_Spelt(repr(leaf)))
                continue
            own = leaf.contiguous() if next(flags, False) else leaf
            if (at := next((at for at, operand in enumerate(given) if operand is own), None)) is None:
                outputs.append(own)
            places.append(_Spelt(f"<out[{len(outputs) - 1}]>" if at is None else f"<given[{at}]>"))
        spelt = repr(tree_unflatten(places, structure)).replace("{", "{{").replace("}", "}}")
        found.update(returned=re.sub(r"<((?:out|given)\[\d+\])>", r"{\1}", spelt), outputs=len(outputs))
        return outputs

    def constants(device: torch.device) -> dict[Any, Callable[..., Any]]:
        return {torch.ops.aten.lift_fresh.default: partial(computed_constant, device)}

    table = {**decompositions, **constants(_CARD)}
    versions = [getattr(at, "_version", 0) for at in inputs]
    with mode, enable_python_dispatcher() if in_python else nullcontext():
        try:
            graph = make_fx(flat, table)(*inputs)
        except _Differentiates:
            on_meta = make_fx(flat, constants(torch.device("meta")))(*map(_on_meta, inputs))
            graph = make_fx(_on_the_card(on_meta), table)(*inputs)
        except AssertionError as error:
            if "convert all Tensors to FakeTensors" not in str(error):
                raise
            raise NoDraft(_STRAY) from None
        except GuardOnDataDependentSymNode:
            raise NoDraft("a size or a branch in it depends on the data") from None
        except RuntimeError as error:
            if not re.search("symbolic sizes|only concrete integers", str(error)):
                raise
            # `matmul` of three axes by two takes symbols only in its Python form. The operators' usual forms go first,
            # since they fix more sizes, and Inductor is then much quicker.
            with enable_python_dispatcher():
                graph = make_fx(flat, table)(*inputs)
    written = [at for at, value in enumerate(inputs) if getattr(value, "_version", 0) != versions[at]]
    if any(node.op == "get_attr" for node in graph.graph.nodes):
        raise NoDraft(_STRAY)
    if any(getattr(node.meta.get("val"), "dtype", torch.bool).is_complex for node in graph.graph.nodes):
        raise NoDraft("it computes with complex numbers, which Triton lacks")
    holders = [node for node in graph.graph.nodes if node.op == "placeholder"]
    used = [holders.index(at) for node in graph.graph.nodes for at in node.all_input_nodes if at in holders]
    return Traced(graph, inputs, list(dict.fromkeys(used)), written, **found)  # type: ignore[arg-type]


def _on_meta(value: Any) -> Any:
    if not torch.is_tensor(value):
        return value
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")


def _on_the_card(graph: torch.fx.GraphModule) -> torch.fx.GraphModule:
    for node in (node for node in graph.graph.nodes if "device" in node.kwargs):
        node.update_kwarg("device", _CARD)
    graph.recompile()
    return graph


class _Spelt(str):
    def __repr__(self) -> str:
        return self


def _fake(mode: Any, name: str, column: Sequence[Any], has_batch: bool, keeps_ones: bool) -> Any:
    from torch._dynamo.source import ConstantSource
    from torch.fx.experimental.symbolic_shapes import DimDynamic, StatelessSymbolicContext

    first, source = column[0], ConstantSource(name)
    if not isinstance(first, torch.Tensor):
        return mode.shape_env.create_symintnode(
            mode.shape_env.create_symbol(max(first, 2), source), hint=max(first, 2), source=source
        )
    if any((at.dim(), at.dtype) != (first.dim(), first.dtype) for at in column):
        raise NoDraft("an input's rank or dtype differs between its shapes")
    varies = [len({at.shape[axis] for at in column}) > 1 for axis in range(first.dim())]
    varies[:1] = [varies[0] or (has_batch and first.shape[0] > 1)] if varies else []
    varies = [is_free and not (keeps_ones and size == 1) for is_free, size in zip(varies, first.shape, strict=True)]
    # torch takes a size of 1 to be fixed.
    sizes = [max(size, 2) if is_free else size for size, is_free in zip(first.shape, varies, strict=True)]
    like = first if sizes == list(first.shape) else first.new_empty(sizes)
    kinds = [DimDynamic.DYNAMIC if is_free else DimDynamic.STATIC for is_free in varies]
    context: Any = StatelessSymbolicContext(dynamic_sizes=kinds)
    fake = mode.from_tensor(
        torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="meta"),
        source=source,
        symbolic_context=context,
    )
    fake.fake_device = _CARD
    return fake
