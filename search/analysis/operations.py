"""Triton's operations by name, whether written as `tl.sum(x)`, `x.sum()` or under an alias."""

import ast

from search.source.program import Program, argument

REDUCTIONS = {"sum", "max", "min", "argmax", "argmin", "xor_sum", "reduce"}
SCANS = {"cumsum", "cumprod", "associative_scan"}
ATOMICS = {f"atomic_{name}" for name in ("add", "max", "min", "and", "or", "xor", "xchg")}
HINTS = {"multiple_of", "max_contiguous", "max_constancy"}
ELEMENTWISE = {
    *("abs", "cast", "cdiv", "ceil", "clamp", "cos", "div_rn", "erf", "exp", "exp2", "fdiv", "float", "floor", "fma"),
    *("log", "log2", "maximum", "minimum", "rsqrt", "sigmoid", "sin", "sqrt", "sqrt_rn", "to", "where", "zeros_like"),
    *("add", "sub", "mul", "umulhi", "tanh", "pow", "log1p", "expm1", "erfc", "isnan", "isinf", "rint", "round"),
    *("fast_expf", "fast_logf", "fast_dividef", "constexpr", "rand", "randn", "randint"),
}
WRITES = {"store", "descriptor_store", "atomic_cas", *ATOMICS}

_PARAMETERS = {
    "load": ("pointer", "mask", "other"),
    "store": ("pointer", "value", "mask"),
    **dict.fromkeys(ATOMICS, ("pointer", "val", "mask")),
    **dict.fromkeys(REDUCTIONS | SCANS, ("input", "axis")),
    **dict.fromkeys(("max", "min"), ("input", "axis", "return_indices")),
    **dict.fromkeys(("program_id", "num_programs"), ("axis",)),
    **dict.fromkeys(("to", "cast"), ("input", "dtype")),
    "arange": ("start", "end"),
    "dot": ("input", "other", "acc"),
    "zeros": ("shape", "dtype"),
    "full": ("shape", "value", "dtype"),
    "make_tensor_descriptor": ("base", "shape", "strides", "block_shape"),
}
_BUILTINS = {"min": "minimum", "max": "maximum"}


class Operations:
    def __init__(self, program: Program) -> None:
        self.program = program

    def op(self, node: ast.AST) -> str:
        """The operation's name; `helper` for any other call, and empty for what is no call."""
        if not isinstance(node, ast.Call):
            return ""
        package, _, name = self.program.called(node).rpartition(".")
        if package == "builtins":
            return _BUILTINS.get(name, name)
        if package.startswith("triton"):
            return name
        if isinstance(node.func, ast.Attribute) and not package:
            return f"descriptor_{node.func.attr}" if node.func.attr in ("load", "store") else node.func.attr
        return "helper"

    def receiver(self, call: ast.Call) -> ast.expr | None:
        return call.func.value if isinstance(call.func, ast.Attribute) and not self.program.called(call) else None

    def positional(self, call: ast.Call) -> list[ast.expr]:
        return [*filter(None, [self.receiver(call)]), *call.args]

    def operands(self, call: ast.Call) -> list[ast.expr]:
        return [*self.positional(call), *(keyword.value for keyword in call.keywords)]

    def operand(self, call: ast.Call, name: str) -> ast.expr | None:
        """The argument for a parameter; None if it is absent or is `None`."""
        names, positional = _PARAMETERS.get(self.op(call), ()), self.positional(call)
        found = positional[names.index(name)] if name in names[: len(positional)] else argument(call, name)
        return None if isinstance(found, ast.Constant) and found.value is None else found

    def integer(self, node: ast.expr | None) -> int | None:
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            value = self.integer(node.operand)
            return value and -value
        return self.program.constant(node) if node else None

    def is_set(self, call: ast.Call, name: str) -> bool:
        found = self.operand(call, name)
        return found is not None and not (isinstance(found, ast.Constant) and not found.value)
