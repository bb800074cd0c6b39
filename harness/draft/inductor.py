"""Inductor's code for a card that this process does not have. It leaves torch patched, so it runs in a child."""

import ast
import os
from collections.abc import Sequence
from typing import Any

import torch

from harness.values.draft import Style

_SETTINGS = {
    "fx_graph_cache": False,
    "compile_threads": 1,
    # These two run operators on the card while they compile.
    "joint_graph_constant_folding": False,
    "shape_padding": False,
    "benchmark_epilogue_fusion": False,
    # A style decides the layout.
    "layout_optimization": False,
    "comprehensive_padding": False,
    "triton.mix_order_reduction": False,
    "graph_partition": False,
    "assert_indirect_indexing": False,
    "prologue_fusion": False,
}
_TEMPLATES = {"max_autotune_gemm": True, "max_autotune_gemm_backends": "TRITON", "test_configs.max_mm_configs": 1}


class _Written(BaseException):
    """Carries the code out, past the compiler's own `except Exception`."""


def pretend_inductor_has_a_card() -> None:
    """Fake CUDA tensors need torch to say that there is no card, and Inductor to believe that there is one."""
    from torch.utils import _triton

    _triton.has_triton()
    vars(torch.cuda).update(is_available=lambda: False, _lazy_init=lambda: None)
    # That pass takes each symbol to be an argument of the graph, as it is under `torch.compile`.
    os.environ["TENSORIFY_PYTHON_SCALARS"] = "0"
    torch.backends.mha.set_fastpath_enabled(False)


def output_code(graph: torch.fx.GraphModule, inputs: Sequence[Any], style: Style) -> str:
    from torch._inductor import config, ir, select_algorithm
    from torch._inductor.compile_fx import compile_fx
    from torch._inductor.fx_passes import fuse_attention
    from torch._inductor.graph import GraphLowering

    def stop(lowering: Any) -> None:
        raise _Written(lowering.codegen()[0].value)

    def first_choice(cache: Any, name: str, choices: list[Any], *args: Any, **kwargs: Any) -> Any:
        """Among several, Inductor would time each."""
        own = [at for at in choices if isinstance(at, select_algorithm.TritonTemplateCaller)]
        return select(cache, name, (own or choices)[:1], *args, **kwargs)

    def as_styled(template: Any, *args: Any, **options: Any) -> Any:
        """By torch's switches no convolution gets TF32, and in newer releases no product whose batch varies."""
        if "ALLOW_TF32" in options:
            options["ALLOW_TF32"] = style.tf32
        # A tile that is tuned later may divide the timed K, and not another.
        if options.get("EVEN_K") and not options["input_nodes"][-1].get_size()[-2].is_number:
            options["EVEN_K"] = False
        return generate(template, *args, **options)

    templates: Any = select_algorithm.TritonTemplate
    generate, templates.generate = templates.generate, as_styled
    selector: Any = select_algorithm.AlgorithmSelectorCache
    select, selector.__call__ = selector.__call__, first_choice
    GraphLowering.compile_to_module = stop  # type: ignore[assignment,method-assign]
    # It would store whatever a pooling is about to read, in a pass of its own.
    ir.StorageBox.realize_hint = lambda self: None  # type: ignore[method-assign]
    # It would make a plain attention a call of the vendor's, and ask the card which one.
    fuse_attention._sfdp_init = lambda *_: None  # type: ignore[assignment]
    settings = _SETTINGS | (_TEMPLATES | {"max_autotune": True} if style.templates else {})
    try:
        with config.patch(settings), torch._functorch.config.patch(enable_autograd_cache=False):
            compile_fx(graph, list(inputs))
    except _Written as written:
        return str(written.args[0])
    return ""


def heuristic_configs(decorator: ast.expr) -> tuple[dict[str, int], list[dict[str, int]]]:
    """Given a kernel's `@triton_heuristics` line: its rough sizes, and the knobs among which Inductor would choose."""
    from torch._inductor.runtime import hints, triton_heuristics

    def listed(size_hints: object, configs: list[Any], *_: Any, **__: Any) -> Any:
        return size_hints, [{**config.kwargs, "num_warps": config.num_warps} for config in configs]

    triton_heuristics.cached_autotune = listed  # type: ignore[assignment]
    names = vars(hints) | {"triton_heuristics": triton_heuristics, "__file__": ""}
    found: tuple[dict[str, int], list[dict[str, int]]] = eval(ast.unparse(decorator), names)
    return found
