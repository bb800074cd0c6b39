"""Patches that make Triton's interpreter compute what a GPU would."""

import ast
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib.util import find_spec
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import triton
import triton.language as tl

from harness.hooks.libdevice import FUNCTIONS


@cache
def repair_if_interpreting() -> None:
    # A captured program may run on a Python without khone's requirements.
    if triton.knobs.runtime.interpret and find_spec("ml_dtypes"):
        repair_interpreter()
        reduce_in_trees()
        repair_spellings()
        keep_closures()
        supply_libdevice()


def repair_interpreter() -> None:
    """Make the interpreter agree with a GPU on bfloat16, float8 and TF32, and run on NumPy 2.4."""
    import ml_dtypes
    from triton.runtime import interpreter

    builder, handle = interpreter.InterpreterBuilder, interpreter.TensorHandle
    numpy_dtype, patch_tensor = interpreter._get_np_dtype, interpreter._patch_lang_tensor
    cast, convert, dot, total = (
        builder.cast_impl,
        builder.create_fp_to_fp,
        builder.create_dot,
        interpreter.ReduceOps.sum,
    )
    bfloat16 = np.dtype(ml_dtypes.bfloat16)
    dtypes = {"bf16": bfloat16}

    def stored_as(kind: Any) -> Any:
        if (name := kind.scalar.name) not in dtypes:
            dtypes[name] = numpy_dtype(kind)
        return dtypes[name]

    def index_scalars(tensor: Any, scope: Any) -> None:
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    def cast_bfloat16(otherwise: Callable[..., Any]) -> Callable[..., Any]:
        def method(self: Any, source: Any, to: Any, *rounding: Any) -> Any:
            types = (source.dtype.scalar, to.scalar)
            if tl.bfloat16 not in types:
                return otherwise(self, source, to, *rounding)
            if any(kind.is_fp8() for kind in types):
                wide = (
                    method(self, source, tl.float32) if types[0].is_bf16() else convert(self, source, tl.float32, None)
                )
                return otherwise(self, wide, to, *rounding) if types[0].is_bf16() else method(self, wide, to)
            return handle(source.data.astype(np.float32).astype(interpreter._get_np_dtype(to)), to.scalar)

        return method

    def tensor_core_dot(self: Any, a: Any, b: Any, accumulator: Any, precision: Any, *rest: Any) -> Any:
        if a.data.dtype == bfloat16:
            a, b = (handle(operand.data.astype(np.float32), tl.float32) for operand in (a, b))
        elif a.data.dtype == np.float32 and precision.name == "TF32":
            # Tensor cores ignore the low 13 bits of the mantissa.
            a, b = (handle((x.data.view(np.int32) & ~0x1FFF).view(np.float32), tl.float32) for x in (a, b))
        return dot(self, a, b, accumulator, precision, *rest)

    def tree_sum(self: Any, tensor: Any) -> Any:
        # NumPy would add bfloat16 values one by one and stall at 256; a GPU adds them in a tree.
        if tensor.handle.data.dtype != bfloat16:
            return total(self, tensor)
        wide = np.sum(tensor.handle.data, axis=self.axis, keepdims=self.keep_dims, dtype=np.float32)
        return self.to_tensor(np.asarray(wide).astype(bfloat16), tensor.dtype)

    # From 3.9 on, the native load and store take only NumPy's own types.
    def load(pointers: Any, mask: Any, other: Any, kind: Any) -> Any:
        if kind != bfloat16:
            return native.load(pointers, mask, other, kind)
        return native.load(pointers, mask, bits(other), np.dtype(np.uint16)).view(kind)

    def bits(values: Any) -> Any:
        return values.view(np.uint16) if values.dtype == bfloat16 else values

    native = interpreter._interpreter
    moves = {"load": load, "store": lambda pointers, values, mask: native.store(pointers, bits(values), mask)}
    interpreter._interpreter = SimpleNamespace(**vars(native) | moves)
    interpreter._get_np_dtype = stored_as
    interpreter._patch_lang_tensor = index_scalars
    interpreter.ReduceOps.sum = tree_sum
    builder.get_bf16 = lambda self, value: handle(np.array([value], dtype=bfloat16), tl.bfloat16)
    builder.cast_impl, builder.create_fp_to_fp = cast_bfloat16(cast), cast_bfloat16(convert)
    builder.create_dot = tensor_core_dot
    interpreter._convert_float = partial(_convert_float8, interpreter._convert_float)
    # The interpreter multiplies these exactly, but does not list them.
    options = interpreter.interpreter_builder.options
    object.__setattr__(options, "allowed_dot_input_precisions", (*options.allowed_dot_input_precisions, "bf16x6"))


def reduce_in_trees() -> None:
    """The interpreter calls a `tl.reduce`'s function for each element. This combines whole halves instead."""
    from triton.runtime import interpreter

    one_by_one = interpreter.ReduceOps.generic_reduce

    def in_pairs(self: Any, tiles: Any) -> Any:
        # A function that branches on its operands needs scalars. The interpreter would take any tile for true.
        with suppress(Exception), mock.patch.object(tl.tensor, "__bool__", lambda tile: bool(tile.handle.data)):
            return combined_by(self, tiles)
        return one_by_one(self, tiles)

    def combined_by(self: Any, tiles: Any) -> Any:
        types = [tile.dtype for tile in tiles]
        while (size := tiles[0].handle.data.shape[self.axis]) > 1:
            halves = (
                self.to_tensor(np.take(tile.handle.data, range(first, size, 2), self.axis), tile.dtype)
                for first in (0, 1)
                for tile in tiles
            )
            combined = self.combine_fn.fn(*halves)
            tiles = combined if isinstance(combined, tuple) else (combined,)
        results = (at.handle.data if self.keep_dims else at.handle.data.squeeze(self.axis) for at in tiles)
        return list(map(self.to_tensor, results, types))

    interpreter.ReduceOps.generic_reduce = in_pairs


def repair_spellings() -> None:
    """Let the interpreter take `x.exp()`, `i.to(…)`, an imported `exp`, and a constant to the left of a tile."""
    from triton.runtime import interpreter

    patch_language = interpreter._patch_lang
    owners = {
        id(value): (module, name)
        for module in (tl.math, tl)
        for name, value in vars(module).items()
        if getattr(value, "__module__", "").startswith("triton.language.") and callable(value)
    }

    def patch(function: Any) -> Any:
        scope, names = patch_language(function), _Names()
        names.__dict__ = function.__globals__
        for name, owner in [(name, owners[id(at)]) for name, at in vars(names).items() if id(at) in owners]:
            scope.set_attr(names, name, getattr(*owner))
        return scope

    def method(name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: getattr(tl.math, name)(*args, **kwargs)

    for name, value in vars(tl.math).items():
        if tl.core.is_builtin(value) and name in vars(tl.tensor):
            setattr(tl.tensor, name, method(name))

    def with_casts(self: Any, tree: ast.Module) -> ast.AST:
        # A loop's counter and a float argument are Python's own numbers here, which have no `to`.
        for cast in [at for at in ast.walk(tree) if isinstance(at, ast.Attribute) and at.attr == "to"]:
            convert = ast.Attribute(ast.Name("interpreter_semantic", ast.Load()), "to_tensor", ast.Load())
            cast.value = ast.Call(convert, [cast.value, ast.Constant(False)], [])
        return ast.NodeTransformer.generic_visit(self, tree)

    interpreter.ASTTransformer.visit_Module = with_casts
    interpreter._patch_lang = patch
    # A constant's arithmetic wraps whatever it gives in another constant.
    tl.constexpr.__new__ = lambda cls, value=None: value if isinstance(value, tl.tensor) else object.__new__(cls)


def keep_closures() -> None:
    """The interpreter compiles a kernel again at its module's top level, where a factory's variables are unknown."""
    from triton.runtime import interpreter

    at_top_level = interpreter.FunctionRewriter._compile_and_exec

    def in_place(self: Any, tree: ast.Module) -> Any:
        function, kernel = self.fn, tree.body[0]
        if "<locals>" not in function.__code__.co_qualname:
            return at_top_level(self, tree)
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        factory: Any = ast.parse(f"def factory({', '.join(cells)}): pass")
        factory.body[0].body = [kernel]
        code = compile(factory, self.filename, "exec")
        for name in ("factory", function.__code__.co_name):
            code = next(at for at in code.co_consts if isinstance(at, CodeType) and at.co_name == name)
        function.__globals__.setdefault("interpreter_semantic", interpreter.interpreter_semantic)
        closure = tuple(cells[name] for name in code.co_freevars)
        rewritten = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
        rewritten.__annotations__, rewritten.__kwdefaults__ = function.__annotations__, function.__kwdefaults__
        return rewritten

    interpreter.FunctionRewriter._compile_and_exec = in_place


class _Names:
    """Shows a module's globals as attributes."""


def _convert_float8(otherwise: Callable[..., Any], data: Any, source: Any, to: Any, rounding: Any) -> Any:
    """The interpreter's own cast loses the carry when it rounds up. A GPU rounds to even, and saturates."""
    import ml_dtypes

    narrow = {"fp8e4nv": ml_dtypes.float8_e4m3fn, "fp8e5": ml_dtypes.float8_e5m2}
    kinds = narrow | {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": np.float32, "fp64": np.float64}
    names = {source.name, to.name}
    if not (names & narrow.keys() and names <= kinds.keys()):
        return otherwise(data, source, to, rounding)
    wide = data.view(kinds[source.name]).astype(np.float32)
    if to.name not in narrow:
        return wide.astype(kinds[to.name])
    largest = float(ml_dtypes.finfo(narrow[to.name]).max)
    rounded = np.asarray(wide.clip(-largest, largest)).astype(narrow[to.name])
    overshot = (np.abs(rounded.astype(np.float32)) > np.abs(wide)) & (getattr(rounding, "name", "") == "RTZ")
    return np.asarray(rounded.view(np.uint8) - overshot.astype(np.uint8))


def supply_libdevice() -> None:
    from triton.language.extra import cuda, libdevice
    from triton.runtime import interpreter

    def call(function: Callable[..., Any], *operands: Any) -> Any:
        tensors = [interpreter.interpreter_semantic.to_tensor(operand) for operand in operands]
        data = np.asarray(function(*(tensor.handle.data for tensor in tensors)))
        kind = tl.int1 if data.dtype == bool else tensors[0].dtype
        handle = interpreter.TensorHandle(data.astype(interpreter._get_np_dtype(kind)), kind)
        return tl.tensor(handle, tl.block_type(kind, list(data.shape)) if any(t.shape for t in tensors) else kind)

    # The interpreter runs one launch after another.
    cuda.gdc_wait = cuda.gdc_launch_dependents = lambda: None
    for module in (libdevice, cuda.libdevice):
        vars(module).update({name: partial(call, FUNCTIONS[name]) for name in FUNCTIONS.keys() & vars(module)})
