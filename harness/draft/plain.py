"""Inductor's `output_code.py` as a file that needs torch and Triton alone."""

import ast
import builtins
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from harness.draft.errors import NoDraft
from harness.draft.helpers import helpers_of, needs_libdevice
from harness.draft.host import STRIDED, Host
from harness.draft.kernels import Kernel, computes, plain_kernel
from harness.draft.trees import Namer, assigned, callee, reads
from harness.source.outline import free_names
from harness.values.draft import MARK

_MOST_CHOICES = 3
_NOISE = (
    r"^triton_[a-z]{3}_(fused)?_*"
    r"|(?<=_)(native|with_indices|view|unsafe|(un)?squeeze|t|expand|to_copy|inductor_force_stride_order)_+"
)
_SWITCHED = """\
before, {switch} = {switch}, "{precision}"
try:
    {line}
finally:
    {switch} = before"""
_PRODUCTS = r"\btorch\.(add|b|baddb)?mm\(", "torch.backends.cuda.matmul.fp32_precision"
TF32_PRODUCTS, EXACT_PRODUCTS = (*_PRODUCTS, "tf32"), (*_PRODUCTS, "ieee")
EXACT_CONVOLUTIONS = r"\btorch\.convolution\(", "torch.backends.cudnn.conv.fp32_precision", "ieee"
RESERVED = {"torch", "triton", "tl", "libdevice", "math", "device", "grid", "before", "self", *vars(builtins)}
"""No parameter of a draft may have one of these names, or one like `buf0` or `n0`."""


@dataclass(frozen=True)
class Plain:
    imports: tuple[str, ...]
    definitions: tuple[str, ...]
    """Once for each of Inductor's choices of knobs."""
    name: str
    parameters: tuple[str, ...]
    """Those that it needs."""


@dataclass(frozen=True)
class Example:
    """A tensor that the code was compiled for."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str

    @staticmethod
    def of(tensor: torch.Tensor) -> "Example":
        return Example(tuple(tensor.shape), tensor.stride(), str(tensor.dtype))

    def test(self, name: str) -> str:
        return f"{name}.shape == {self.shape} and {name}.stride() == {self.strides}"

    def __str__(self) -> str:
        return f"a {self.dtype} tensor of shape {list(self.shape)} and strides {list(self.strides)}"


class OutputCode:
    def __init__(self, code: str) -> None:
        self._tree = ast.parse(code)
        calls = [at for at in ast.walk(self._tree) if isinstance(at, ast.FunctionDef) and at.name == "call"]
        if len(calls) != 1:
            raise NoDraft("it has no function `call`")
        self._call = calls[0]
        values = dict(filter(None, map(assigned, self._tree.body)))
        made = {name: at for name, at in values.items() if isinstance(at, ast.Call)}
        self._sources = {
            name: ast.literal_eval(at.args[1]) for name, at in made.items() if callee(at) == "async_compile.triton"
        }

    def examples(self) -> list[Example | int]:
        """The arguments that it was compiled for."""
        makers = [at for at in self._tree.body if getattr(at, "name", "") in ("get_args", "benchmark_compiled_module")]
        values = dict(filter(None, (assigned(line) for at in makers for line in getattr(at, "body", ()))))
        found: list[Example | int] = []
        for name in map(ast.unparse, self._call.body[0].targets[0].elts):  # type: ignore[attr-defined]
            match values.get(name):
                case ast.Call(ast.Name("rand_strided"), [sizes, strides], keywords):
                    dtype = next(ast.unparse(at.value) for at in keywords if at.arg == "dtype")
                    found.append(Example(ast.literal_eval(sizes), ast.literal_eval(strides), dtype))
                case ast.Constant(int(number)):
                    found.append(number)
                case _:
                    raise NoDraft(f"it does not say what {name} was when it was compiled")
        return found

    def plain(
        self,
        names: Sequence[str],
        fresh: Namer,
        returned: str = "",
        tests: Sequence[str] = (),
        switches: Sequence[tuple[str, str, str]] = (),
        retiles: bool = False,
        mark: str = MARK,
    ) -> Plain:
        """`names` are for its arguments, and `returned` is as in `Traced`. It asserts the `tests`."""
        strided, name = fresh("with_strides"), fresh("drafted")
        host, kernels = Host(self._call, names, strided), dict[str, Kernel]()
        for old, call in host.launches():
            if old not in kernels:
                stem = re.sub(_NOISE, "", old)
                own = fresh(stem if stem[0].isalpha() else f"kernel_{stem}")
                kernels[old] = plain_kernel(self._sources[old], own, call.args, retiles)
        nodes = [kernel.node for kernel in kernels.values()]
        if not (any(map(computes, nodes)) or (nodes and not host.calls_library())):
            raise NoDraft("Inductor leaves all of its arithmetic to the vendor's libraries")
        beside = [at for old in kernels for at in ast.parse(self._sources[old]).body if isinstance(at, ast.FunctionDef)]
        functions = [*helpers_of(nodes, [at for at in beside if at.name not in kernels], fresh), *nodes]
        results = host.results()
        result = returned.format(out=results, given=names) if returned else ", ".join(results) or "None"
        choices = min(max(len(at.configs) for at in kernels.values()), _MOST_CHOICES)
        bodies = [[*_switched(host.body(kernels, at), switches), f"return {result}"] for at in range(choices)]
        words = set(reads(ast.parse("\n".join([*bodies[0], *tests]))))
        parameters = tuple(at for at in names if at in words)
        first = next(at for at in parameters if re.search(rf"(?<!= )\b{at}\b", "\n".join(bodies[0])))
        head = [
            f'"""{mark}."""',
            *(f"assert {test}" for test in tests),
            *[f"device = {first}.device"] * ("device" in words),
        ]
        shared = [*(ast.unparse(at) for at in functions), *[STRIDED.format(name=strided)] * (strided in words)]
        hosts = [f"def {name}({', '.join(parameters)}):\n" + _indented([*head, *body]) for body in bodies]
        imports = ["import math"] * ("math" in words) + [
            "import torch",
            "import triton",
            "import triton.language as tl",
        ]
        imports += ["from triton.language.extra import libdevice"] * needs_libdevice(functions)
        definitions = tuple(dict.fromkeys("\n\n\n".join([*shared, at]) for at in hosts))
        _require_whole("\n".join([*imports, definitions[0]]))
        return Plain(tuple(imports), definitions, name, parameters)


def _switched(lines: list[str], switches: Sequence[tuple[str, str, str]]) -> Iterator[str]:
    """torch has only global switches for a library's precision."""
    for line in lines:
        own = (
            _SWITCHED.format(switch=name, precision=to, line=line)
            for calls, name, to in switches
            if re.search(calls, line)
        )
        yield next(own, line)


def _indented(lines: Sequence[str]) -> str:
    return "\n".join(f"    {part}" for line in lines for part in line.split("\n"))


def _require_whole(source: str) -> None:
    tree = ast.parse(source)
    defined = {getattr(at, "name", "") for at in tree.body} | RESERVED
    if unknown := free_names(tree) - defined:
        raise NoDraft(f"Inductor's code needs {min(unknown)} from its own runtime")
