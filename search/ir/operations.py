"""What the representation knows about each of Triton's operations."""

import ast

OPERATORS: dict[type[ast.AST], tuple[str, str]] = {
    **{ast.Add: ("add", "+"), ast.Sub: ("sub", "-"), ast.Mult: ("mul", "*"), ast.Div: ("truediv", "/")},
    **{ast.FloorDiv: ("floordiv", "//"), ast.Mod: ("mod", "%"), ast.Pow: ("power", "**"), ast.MatMult: ("matmul", "@")},
    **{ast.BitAnd: ("and", "&"), ast.BitOr: ("or", "|"), ast.BitXor: ("xor", "^")},
    **{ast.LShift: ("lshift", "<<"), ast.RShift: ("rshift", ">>")},
    **{ast.Lt: ("lt", "<"), ast.LtE: ("le", "<="), ast.Eq: ("eq", "=="), ast.NotEq: ("ne", "!=")},
    **{ast.Is: ("is", "is"), ast.IsNot: ("is_not", "is not"), ast.In: ("in", "in"), ast.NotIn: ("not_in", "not in")},
    **{ast.And: ("both", "and"), ast.Or: ("either", "or")},
    **{ast.USub: ("neg", "-"), ast.UAdd: ("pos", "+"), ast.Invert: ("invert", "~"), ast.Not: ("not", "not ")},
}
"""Each operator's name in the graph, and its symbol. `a > b` is held as `b < a`."""
SYMBOLS = dict(OPERATORS.values())
COMPARISONS = {"lt", "le", "eq", "ne", "is", "is_not", "in", "not_in"}
COMMUTATIVE = {"add", "mul", "and", "or", "xor", "eq", "ne", "maximum", "minimum"}
SIZE_ARITHMETIC = {"add", "sub", "mul", "floordiv", "mod", "power", "lshift", "rshift", "cdiv", "minimum", "maximum"}

REDUCTIONS = {"sum", "max", "min", "argmax", "argmin", "xor_sum", "reduce"}
SCANS = {"cumsum", "cumprod", "associative_scan"}
ATOMICS = {f"atomic_{name}" for name in ("add", "max", "min", "and", "or", "xor", "xchg")}
HINTS = {"multiple_of", "max_contiguous", "max_constancy"}
GLUON_PRODUCTS = {"warpgroup_mma", "tcgen05_mma", "mma_v2"}
RANDOM = {"rand", "randn", "randint"}
_UNARY = {
    *("abs", "ceil", "cos", "erf", "exp", "exp2", "floor", "log", "log2", "rsqrt", "sigmoid", "sin", "sqrt", "sqrt_rn"),
    *("tanh", "log1p", "expm1", "erfc", "isnan", "isinf", "rint", "round", "fast_expf", "fast_logf", "float"),
}
_BINARY = {"maximum", "minimum", "fdiv", "div_rn", "fast_dividef", "umulhi", "pow", "add", "sub", "mul"}
ELEMENTWISE = {*SYMBOLS, *RANDOM, *_UNARY, *_BINARY, "cast", "cdiv", "clamp", "fma", "where", "zeros_like", "named"}

JOINS = {"carried", "result", "choice", "merge"}
"""Where control flow picks among values: at a loop's head, after it, after a branch, and after anything else."""
LOADS = {"load", "descriptor_load", "descriptor_gather"}
LOCKS = {"atomic_cas", "atomic_xchg"}
WRITES = {"store", "descriptor_store", "descriptor_scatter", *ATOMICS, *LOCKS}
EFFECTS = {*WRITES, "helper", "inline_asm_elementwise", "debug_barrier", "gdc_wait", "gdc_launch_dependents"}
"""They may change memory or order other accesses. A `helper` is a call into code that cannot be read."""
UNREPEATABLE = {*LOADS, *EFFECTS, "globaltimer", "smid", "alloc"}
"""Each is a value of its own, even with the same operands as another."""

_SIGNATURES = {
    **dict.fromkeys(_UNARY, "x |"),
    **dict.fromkeys(_BINARY, "x y |"),
    **dict.fromkeys(ATOMICS, "pointer val | mask sem scope"),
    **dict.fromkeys(("max", "min"), "input | axis return_indices return_indices_tie_break_left keep_dims"),
    **dict.fromkeys(("argmax", "argmin"), "input | axis tie_break_left keep_dims"),
    **dict.fromkeys(("sum", "xor_sum"), "input | axis keep_dims dtype"),
    **dict.fromkeys(("cumsum", "cumprod"), "input | axis reverse dtype"),
    **dict.fromkeys(("program_id", "num_programs"), "axis |"),
    **dict.fromkeys(HINTS, "input values |"),
    **dict.fromkeys(("reshape", "broadcast_to"), "input shape |"),
    "load": "pointer | mask other boundary_check padding_option cache_modifier eviction_policy volatile",
    "store": "pointer value | mask boundary_check cache_modifier eviction_policy",
    "atomic_cas": "pointer cmp val | sem scope",
    "descriptor_load": "pointer offsets |",
    "descriptor_store": "pointer offsets value |",
    "reduce": "input axis combine_fn | keep_dims",
    "associative_scan": "input axis combine_fn | reverse",
    "cast": "input dtype | fp_downcast_rounding bitcast",
    "arange": "start end | layout",
    "dot": "input other | acc input_precision allow_tf32 max_num_imprecise_acc out_dtype",
    "zeros": "shape dtype | layout",
    "zeros_like": "input |",
    "full": "shape value dtype | layout",
    "where": "condition x y |",
    "clamp": "x min max |",
    "fma": "x y z |",
    "cdiv": "x div |",
    "trans": "input | dims",
    "expand_dims": "input axis |",
    "gather": "src index axis |",
    "swizzle2d": "i j size_i size_j size_g |",
    "make_block_ptr": "base shape strides offsets block_shape | order",
    "advance": "base offsets |",
    "make_tensor_descriptor": "base shape strides block_shape | padding_option",
    "allocate_shared_memory": "element_ty shape layout | value",
    "convert_layout": "input layout | assert_trivial",
    "warp_specialize": "functions_and_args worker_num_warps | worker_num_regs",
}
REQUIRED = {op: tuple(text.partition("|")[0].split()) for op, text in _SIGNATURES.items()}
PARAMETERS = {op: tuple(text.replace("|", "").split()) for op, text in _SIGNATURES.items()}
DEFAULTS: dict[str, object] = {
    **dict.fromkeys(("keep_dims", "return_indices", "volatile", "reverse", "bitcast"), False),
    **dict.fromkeys(("tie_break_left", "return_indices_tie_break_left"), True),
    **dict.fromkeys(("padding_option", "cache_modifier", "eviction_policy"), ""),
}
"""An operand that is `None`, or has this value, counts as left out."""
SYNONYMS = {
    **{"to": "cast", "permute": "trans", "view": "reshape"},
    **{"load_tensor_descriptor": "descriptor_load", "store_tensor_descriptor": "descriptor_store"},
}
METHODS = {*PARAMETERS, *SYNONYMS, "ravel", "split", "flip", "softmax", "sort", "logical_and", "logical_or"}
"""A kernel's call of any other method is taken for a helper's."""
