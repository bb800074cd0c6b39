"""Makes a winner fit for many sizes: none of them is compiled in, and no code stays that the domain rules out.

def kernel(x_ptr, M: tl.constexpr, N: tl.constexpr):   ->   @triton.jit(do_not_specialize=["M"])
                                                            def kernel(x_ptr, M, N: tl.constexpr):
"""

import ast
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from harness.values.draft import is_draft_host
from harness.values.probe import Trace
from harness.values.verdict import Shape
from search.domains.examiner import variants
from search.ir.conditions import Kind
from search.ir.errors import NotApplicable
from search.ir.graph import graph_of
from search.ir.kernel import Kernel
from search.ir.tiles import tiles
from search.ir.value import Value
from search.rewrite.constants import is_count, leave_unspecialised
from search.rewrite.editor import Editor
from search.rewrite.guards import guards, set_test
from search.source.edits import Text
from search.source.program import JITS, Program
from search.source.scopes import parameters, parse

Traces = Mapping[Shape, Trace]

# What the moves add to host code, and `torch.compile` can follow with sizes that are symbols.
_TRACEABLE = {
    *("bit_length", "min", "max", "int", "cdiv", "next_power_of_2"),
    *("shape", "size", "stride", "numel", "dim", "is_contiguous", "contiguous", "element_size", "dtype", "t"),
    *("empty", "empty_like", "device", "float32", "float16", "bfloat16", "int32", "int64"),
}
# A test without these holds between any sizes at which it holds.
_UNSTEADY = (ast.Sub, ast.USub, ast.Mod, ast.FloorDiv, ast.Div, ast.Pow, ast.NotEq, ast.Not, ast.Or)


def relaxed(source: str, ours: Traces, seeds: Traces, seed: str) -> str:
    """The traces are the winner's and the seed's, at the sizes that it is to serve."""
    program, text = Program(parse(source)), Text(source)
    edit = Editor(program, text)
    for kernel in program.kernels:
        if len(ours) > 1:
            varying = {
                name: values for name, values in _integers(ours, kernel.name).items() if len(set(values.values())) > 1
            }
            plain = [name for name, values in varying.items() if _splits_finer(values, seeds)]
        else:
            # Its host code needs data, so there is no telling which of the constants that moves made follow a size.
            varying, plain = {name: {} for name in _constants(kernel) - _seeds_constants(seed, kernel.name)}, []
        sizes = {tile.name for tile in tiles(Kernel(program, text, kernel))}
        for parameter in parameters(kernel):
            if parameter.arg in varying.keys() & _constants(kernel) - sizes:
                edit.replace(parameter, parameter.arg)
        if plain := [name for name in plain if name not in sizes]:
            leave_unspecialised(edit, next(at for at in kernel.decorator_list if program.decorator(at) in JITS), plain)
    return edit.result()


def without_fallbacks(source: str, traces: Traces) -> str:
    """A move's guard goes where the winner's domain implies its conditions.

    The domain lies between these calls, which must include the ends of each axis and odd sizes. Bounds and multiples
    that held in all of them therefore hold throughout. The sign of a float that the caller passes need not.
    A guard that tests the platform stays, without those terms.
    """
    program, text = Program(parse(source)), Text(source)
    edit, launched = Editor(program, text), {launch.kernel for trace in traces.values() for launch in trace.launches}
    # An outer guard's text takes in the edits of one inside it, which therefore goes first.
    for guard in sorted(guards(graph_of(program), of_platforms=True), key=lambda at: -at.node.lineno):
        kernel = Kernel(program, text, guard.launch.kernel)
        held = kernel.name in launched and guard.fallback.kernel.name not in launched and len(kernel.launches) == 1
        signs = [at.operands[0] for at in guard.conditions.values() if at.kind is Kind.POSITIVE]
        if not (held and all(_follows_from_sizes(kernel, number) for number in signs)):
            continue
        if any(at.kind is Kind.PLATFORM for at in guard.conditions.values()):
            kept = [term for term, at in guard.conditions.items() if at.kind in (Kind.PLATFORM, Kind.EAGER)]
            set_test(edit, text, guard.node, " and ".join(map(text.of, sorted(kept, key=text.span))))
        else:
            with suppress(NotApplicable):
                edit.replace(guard.node, edit.block(guard.node.body))
    return edit.result()


def without_assertions(source: str) -> str:
    """A draft asserts its sizes and layouts on every call. It must have taken the calls at the domain's ends."""
    program = Program(parse(source))
    edit = Editor(program, Text(source))
    for function in program.tree.body:
        if isinstance(function, ast.FunctionDef) and is_draft_host(function):
            for statement in function.body:
                if isinstance(statement, ast.Assert) and not any(
                    isinstance(node, _UNSTEADY) for node in ast.walk(statement)
                ):
                    edit.remove(statement)
    return edit.result()


def _follows_from_sizes(kernel: Kernel, number: Value) -> bool:
    """Whether it is a product of powers of sizes and literals, and so has one sign for all of them."""
    is_root = number.op == "call" and number.inputs[0].data == "math.sqrt"
    parts = (
        number.inputs[is_root:] if is_root or number.op in ("mul", "truediv", "power", "neg", "float", "sqrt") else ()
    )
    return (
        all(_follows_from_sizes(kernel, at) for at in parts)
        if parts
        else number.number is not None or is_count(kernel, number)
    )


def is_traceable(source: str, seed: str) -> bool:
    """Whether `torch.compile` can follow it wherever it can follow the seed, and it relies on no address."""
    ours, theirs = (Program(parse(text)) for text in (source, seed))
    return _host_words(ours) <= _host_words(theirs) | _TRACEABLE and _address_hints(ours) <= _address_hints(theirs)


def _integers(traces: Traces, kernel: str) -> dict[str, dict[Shape, tuple[int, ...]]]:
    found: dict[str, dict[Shape, tuple[int, ...]]] = defaultdict(dict)
    for shape, trace in traces.items():
        for launch in (launch for launch in trace.launches if launch.kernel == kernel):
            for name, value in launch.integers.items():
                found[name][shape] = tuple(dict.fromkeys((*found[name].get(shape, ()), value)))
    return found


def _splits_finer(values: Mapping[Shape, tuple[int, ...]], seeds: Traces) -> bool:
    """Whether Triton, which compiles apart for 1 and for multiples of 16, would part sizes that the seed joins."""
    classes = defaultdict(set)
    for shape in values.keys() & seeds.keys():
        classes[variants(seeds[shape])].add(tuple((value == 1, value % 16 == 0) for value in values[shape]))
    # A count of tiles may happen to be of one class at all of these sizes, and is never worth a compile.
    is_seeds = all(
        set(own) <= {value for launch in seeds[shape].launches for value in launch.integers.values()}
        for shape, own in values.items()
        if shape in seeds
    )
    return not is_seeds or any(len(found) > 1 for found in classes.values())


def _constants(kernel: ast.FunctionDef) -> set[str]:
    return {at.arg for at in parameters(kernel) if at.annotation and "constexpr" in ast.unparse(at.annotation)}


def _seeds_constants(seed: str, name: str) -> set[str]:
    return {
        constant
        for kernel in Program(parse(seed)).kernels
        if name.startswith(kernel.name)
        for constant in _constants(kernel)
    }


def _host_words(program: Program) -> set[str]:
    """The attributes that its host functions use, and the functions from elsewhere that they call."""
    hosts = [node for node in program.nodes if isinstance(node, ast.FunctionDef) and not program.is_kernel(node)]
    nodes = [node for host in hosts for statement in host.body for node in program.under(statement)]
    called = [node.func for node in nodes if isinstance(node, ast.Call) and not program.definition(node.func)]
    return {node.attr for node in nodes if isinstance(node, ast.Attribute)} | {
        at.id for at in called if isinstance(at, ast.Name)
    }


def _address_hints(program: Program) -> int:
    """`align` wraps each of its own, which are about indices, in `max_contiguous`."""
    hints = [call for call in program.calls if program.called(call).endswith((".multiple_of", ".assume"))]
    return sum(not program.called(program.parent[call]).endswith(".max_contiguous") for call in hints)
