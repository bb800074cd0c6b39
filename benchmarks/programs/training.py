"""python -m benchmarks.programs.training NAME STEPS [--profile]: training steps, and a line of JSON about them.

Without a GPU the sizes are tiny, for Triton's interpreter.
"""

import json
import re
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

import torch
import triton

ON_GPU = torch.cuda.is_available()
DEVICE, DTYPE = ("cuda", torch.bfloat16) if ON_GPU else ("cpu", torch.float32)
LENGTH = 4096 if ON_GPU else 80
Step = Callable[[int], tuple[torch.Tensor, list[torch.Tensor]]]
"""From a sequence's length to the loss and the gradients."""


def llama() -> Step:
    """Four layers of Llama 3.2 1B's sizes, with every kernel that Liger patches in by default."""
    from liger_kernel.transformers import apply_liger_kernel_to_llama
    from transformers import LlamaConfig, LlamaForCausalLM

    apply_liger_kernel_to_llama()
    sizes = (2048, 8192, 4, 32, 8, 128_256) if ON_GPU else (32, 48, 1, 2, 1, 64)
    names = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads vocab_size"
    config: dict[str, Any] = dict(zip(names.split(), sizes, strict=True))
    model: Any = LlamaForCausalLM(LlamaConfig(**config))
    model.to(DEVICE, DTYPE).train()

    def step(length: int) -> tuple[torch.Tensor, list[torch.Tensor]]:
        tokens = torch.randint(sizes[-1], (2, length), device=DEVICE)
        loss = model(tokens, labels=tokens).loss
        return loss, list(torch.autograd.grad(loss, list(model.parameters())))

    return step


def recurrence(name: str) -> Step:
    """The package refuses the gated delta rule's backward pass on Hopper before Triton 3.7.1.

    There `delta-forward` stands in for `delta`, beside `ungated`, which is the plain delta rule in both directions.
    """
    from fla.ops.delta_rule import chunk_delta_rule
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule
    from fla.ops.gla import chunk_gla

    def step(length: int) -> tuple[torch.Tensor, list[torch.Tensor]]:
        shape = (4, length, 16, 128) if ON_GPU else (1, length, 1, 32)
        q, k, v, g = (torch.randn(shape, device=DEVICE, dtype=DTYPE) for _ in range(4))
        g = torch.nn.functional.logsigmoid(g) / 16
        gates = {"gla": [g], "ungated": [g[..., 1].exp()]}.get(name, [g[..., 0].float(), g[..., 1].exp()])
        inputs = [at.requires_grad_(name != "delta-forward") for at in (q, k, v, *gates)]
        rule = chunk_delta_rule if name == "ungated" else chunk_gated_delta_rule
        operator = chunk_gla if name == "gla" else partial(rule, use_qk_l2norm_in_kernel=True)
        loss = operator(*inputs)[0].float().square().mean()
        return loss, list(torch.autograd.grad(loss, inputs)) if loss.requires_grad else []

    return step


PROGRAMS: dict[str, Callable[[], Step]] = {
    "llama": llama,
    **{name: partial(recurrence, name) for name in ("gla", "delta", "delta-forward", "ungated")},
}


def _profile(step: Step) -> dict[str, Any]:
    """Each Triton kernel's time in a step, and the whole step's. A winner counts under its original's name."""
    names, rounds = set[str](), 10
    triton.knobs.runtime.launch_enter_hook.add(note := lambda launch: names.add(launch.data["name"]))
    step(LENGTH)
    triton.knobs.runtime.launch_enter_hook.remove(note)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        walls = [_seconds(step, LENGTH)[0] for _ in range(rounds)]
    kernels: Counter[str] = Counter()
    for event in (at for at in profile.key_averages() if at.key in names):
        kernels[re.sub(r"(_\d+_*)+$", "", event.key)] += event.device_time_total / rounds
    walls = [_seconds(step, LENGTH)[0] for _ in range(rounds)]
    return {"kernel_us": kernels, "step_us": 1e6 * statistics.median(walls)}


def _seconds(step: Step, length: int) -> tuple[float, torch.Tensor, list[torch.Tensor]]:
    began = time.perf_counter()
    loss, gradients = step(length)
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter() - began, loss, gradients


def main() -> None:
    torch.manual_seed(0)
    step, random = PROGRAMS[sys.argv[1]](), Random(0)
    lengths = [LENGTH, *(random.randrange(LENGTH // 4, LENGTH) for _ in range(int(sys.argv[2]) - 1))]
    report: dict[str, Any] = {"seconds": [], "losses": [], "gradients": []}
    for length in lengths:
        seconds, loss, gradients = _seconds(step, length)
        report["seconds"].append(seconds)
        report["losses"].append(loss.item())
        report["gradients"].append([at.flatten()[:: at.numel() // 256 + 1].tolist() for at in gradients])
    print(json.dumps(report | (_profile(step) if "--profile" in sys.argv else {})))


if __name__ == "__main__":
    main()
