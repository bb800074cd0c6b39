"""One launched kernel: its values, its loops and accesses, and the launches that feed it."""

import ast
import re
from collections import Counter
from functools import cached_property, lru_cache

from search.ir.dtypes import PRODUCT, WHOLE
from search.ir.errors import NotApplicable
from search.ir.function import Carried, Function, Loop, Span
from search.ir.graph import graph_of
from search.ir.index import Index
from search.ir.launch import Launch
from search.ir.operations import ATOMICS, GLUON_PRODUCTS, LOADS, SIZE_ARITHMETIC
from search.ir.value import Value, closure
from search.source.edits import Text
from search.source.inert import is_bare_string
from search.source.program import Program, program_of

OF_NUMBERS = SIZE_ARITHMETIC - {"add", "sub"} | {
    "truediv",
    "lt",
    "le",
    "eq",
    "ne",
    "and",
    "or",
    "xor",
    "swizzle2d",
    "tuple",
}
"""The operations that take no pointer."""


class Kernel:
    def __init__(self, program: Program, text: Text, node: ast.FunctionDef) -> None:
        self.program, self.text, self.node, self.name = program, text, node, node.name
        self.graph = graph_of(program)
        self.table = self.graph.table
        self.body = node.body[is_bare_string(node.body[0]) and len(node.body) > 1 :]
        """The statements after the docstring."""
        self._following: dict[tuple[str, ...], dict[Value, None]] = {}

    @cached_property
    def function(self) -> Function:
        return self.graph.function(self.node)

    @cached_property
    def index(self) -> Index:
        return Index(self.function, self.is_fixed)

    @cached_property
    def launches(self) -> list[Launch]:
        return [Launch(self.graph, at) for at in self.program.launches if at.kernel is self.node]

    @property
    def parameters(self) -> dict[str, Value]:
        return self.function.parameters

    @cached_property
    def loops(self) -> list[Loop]:
        """Those that count. `function.loops` has the others too."""
        return [loop for loop in self.function.loops if loop.bounds[2:] and loop.kind != "for"]

    @cached_property
    def accesses(self) -> list[Value]:
        """The loads, stores and atomics through pointers."""
        return self.values("load", "store", *ATOMICS)

    @cached_property
    def addressing(self) -> dict[Value, None]:
        """All that the accesses' addresses and masks are computed from."""
        return self.function.upstream(part for at in self.accesses for part in (at["pointer"], at.get("mask")) if part)

    @cached_property
    def index_types(self) -> set[str]:
        """With the elements of each tensor that an address or a loop's bound is computed from, such as lengths."""
        used = [*(at["pointer"] for at in self.accesses), *(bound for at in self.loops for bound in at.bounds)]
        return WHOLE.union(term for at in used for term in at.dtype if term.startswith("element of"))

    @property
    def multiplies(self) -> bool:
        return bool(self.values("dot") or self.function.written(*GLUON_PRODUCTS))

    def values(self, *ops: str, within: Span | Loop | None = None) -> list[Value]:
        return self.function.values(*ops, within=within.span if isinstance(within, Loop) else within)

    def editable(self, *ops: str, within: Loop | None = None) -> list[Value]:
        """Without those in a helper that cannot be written out, and those that are no expression of their own."""
        return [at for at in self.values(*ops, within=within) if self.can_edit(at) and at in self.function.places]

    def can_edit(self, part: Value | Loop) -> bool:
        return self.function.hidden.get(part, True)

    def users(self, value: Value) -> list[Value]:
        return self.function.users.get(value, [])

    def carried(self, loop: Loop) -> list[Carried]:
        """Those that are read again. A name that each iteration sets before it reads it carries nothing."""
        return [at for at in loop.carried if at.value in self.function.live]

    def program_ids(self, axis: int | None = None) -> list[Value]:
        return [value for value in self.values("program_id") if axis in (None, value["axis"].integer)]

    def follows(self, value: Value, *ops: str) -> bool:
        """Whether it is computed from one of these operations."""
        if ops not in self._following:
            self._following[ops] = self.function.downstream(self.values(*ops))
        if value in self.function.live:
            return value in self._following[ops]
        return value.op in ops or any(self.follows(part, *ops) for part in value.inputs if part.id < value.id)

    def is_fixed(self, value: Value) -> bool:
        """Whether it is the same for every program and iteration."""
        return not (value.loops or self.follows(value, "program_id", "helper", *sorted(LOADS | ATOMICS)))

    def rounds_to_float32(self, value: Value) -> bool:
        """Whether it is no narrower than float32, and has been rounded to it: one more such rounding does no harm."""
        # A product of float64 is float64, but a kernel that keeps its sums in float32 is not meant for those.
        is_single = "float32" in value.dtype or (PRODUCT in value.dtype and self._names_float32)
        return is_single and "float64" not in value.dtype

    def scaled(self, value: Value) -> tuple[Value, Value] | None:
        """The tile and the scalar in `tile * scalar`."""
        pairs = value.pairs() if value.op == "mul" and value.shape else ()
        return next(((tile, scalar) for tile, scalar in pairs if scalar.shape == ()), None)

    def tensors(self, pointer: Value) -> frozenset[Value]:
        """The parameters that a pointer may point into; none if it comes from somewhere else."""
        return pointer.bases - self.numbers

    @cached_property
    def numbers(self) -> frozenset[Value]:
        """The parameters that are no pointers, since a pointer is only ever added to."""
        operands = [at for user in self.values(*OF_NUMBERS) for at in user.inputs]
        return self.terms_of([*operands, *self.strides])

    @cached_property
    def strides(self) -> list[Value]:
        """The loops' bounds, and the steps of what they advance."""
        steps = [at.step for loop in self.function.loops for at in self.carried(loop)]
        return [*(bound for loop in self.loops for bound in loop.bounds), *filter(None, steps)]

    def terms_of(self, sums: list[Value]) -> frozenset[Value]:
        """The parameters among the terms of these."""
        found = closure(sums, lambda value: value.inputs[:2] if value.op in ("add", "sub", "neg", "cast") else ())
        return frozenset(value for value in found if value.op == "parameter")

    def label(self, part: Value | Loop) -> str:
        """A name for a loop or an access that does not depend on how the kernel is written, such as `load x_ptr 2`."""
        return self._labels[part]

    @cached_property
    def _labels(self) -> dict[Value | Loop, str]:
        found: dict[Value | Loop, str] = {loop: f"loop {at}" for at, loop in enumerate(self.function.loops, 1)}
        counts: Counter[str] = Counter()
        for access in self.accesses:
            kind = " ".join([access.op, *sorted(at.data.name for at in self.tensors(access["pointer"]))])
            counts[kind] += 1
            found[access] = f"{kind} {counts[kind]}"
        return found

    @cached_property
    def _names_float32(self) -> bool:
        return any(value.op == "import" and value.data.endswith(".float32") for value in self.function.live)

    def is_only_launched(self) -> bool:
        callees = {at.call.func.value for at in self.launches if isinstance(at.call.func, ast.Subscript)}
        return self.node in self.program.binding and set(self.program.binding[self.node].reads) == callees

    def again(self, source: str) -> "Kernel":
        """This kernel in an edited file."""
        if source == self.text.source:
            return self
        known = next((kernel for kernel in launched(source) if kernel.name == self.name), None)
        program = known.program if known else program_of(source)
        namesakes = [[at for at in own.kernels if at.name == self.name] for own in (self.program, program)]
        node = namesakes[1][namesakes[0].index(self.node)]
        return known if known and known.node is node else Kernel(program, Text(source), node)


def kernels(source: str) -> tuple[Kernel, ...]:
    """Those that a move can rewrite. A Gluon kernel has only its knobs."""
    return without_gluon(launched(source))


def without_gluon(found: tuple[Kernel, ...]) -> tuple[Kernel, ...]:
    return tuple(kernel for kernel in found if not kernel.program.is_gluon(kernel.node))


@lru_cache(maxsize=64)
def launched(source: str) -> tuple[Kernel, ...]:
    """The kernels that the file launches, other than fallbacks."""
    try:
        program, text = program_of(source), Text(source)
    except (SyntaxError, ValueError) as error:
        raise NotApplicable(f"the file does not parse: {error}") from error
    return launched_by(program, text)


def launched_by(program: Program, text: Text) -> tuple[Kernel, ...]:
    called = {launch.kernel for launch in program.launches}
    return tuple(Kernel(program, text, node) for node in program.tuned_kernels if node in called)


@lru_cache(maxsize=256)
def multiplying(source: str) -> frozenset[str]:
    """The names of the kernels that use the tensor cores."""
    try:
        return frozenset(at.name for at in (launched(source) if re.search("dot|mma", source) else ()) if at.multiplies)
    except (NotApplicable, RecursionError):
        return frozenset()
