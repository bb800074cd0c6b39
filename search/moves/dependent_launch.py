"""Let each kernel be launched while the one before it still runs: CUDA's programmatic dependent launch.

    def kernel(...):          ->   def kernel(..., OVERLAP: tl.constexpr):
                                       if OVERLAP:
                                           tl.extra.cuda.gdc_wait()
                                           tl.extra.cuda.gdc_launch_dependents()

That hides a launch's latency, which is much of a decode step. Always valid, since a program waits for all earlier
work before it touches memory. Cards before Hopper launch as they did.
"""

from collections.abc import Sequence

from search.ir.errors import NotApplicable
from search.ir.function import Branch
from search.ir.kernel import Kernel, kernels
from search.ir.launch import Launch
from search.moves.move import Promise
from search.moves.structural import structural
from search.rewrite.guards import guards
from search.rewrite.rewrite import Rewrite


def _in_sequence(found: Sequence[Kernel]) -> list[Kernel]:
    """Without those that are only launched in a branch, which the gate may never take."""

    def is_certain(launch: Launch) -> bool:
        region = launch.host.region(launch.value) if launch.value in launch.host.first else None
        return not any(isinstance(at, Branch) and not at.is_exit for at in (region.outwards() if region else ()))

    guarded = {guard.launch.call for guard in guards(found[0].graph)}
    return [at for at in found if any(is_certain(own) or own.call in guarded for own in at.launches)]


@structural(
    "dependent_launch",
    "launch each kernel while the one before it still runs",
    weight=1,
    promise=Promise(short_kernels=True),
)
def DEPENDENT_LAUNCH(edit: Rewrite) -> None:
    every = _in_sequence(kernels(edit.kernel.text.source))
    if not every or edit.kernel.node is not every[0].node or sum(len(at.launches) for at in every) < 2:
        raise NotApplicable("it changes all of a file's launches at once, and needs two that follow each other")
    if any(at.function.written("gdc_wait") for at in every):
        raise NotApplicable("the kernels wait for one another already")
    cuda, name = f"{edit.module('torch')}.cuda", edit.fresh("OVERLAP")
    is_hopper = edit.constant("CAN_OVERLAP", f"{cuda}.is_available() and {cuda}.get_device_capability()[0] >= 9")
    for kernel in every:
        own, calls = edit.within(kernel), f"{edit.tl}.extra.cuda"
        own.add_parameter(name, constexpr=True)
        own.before(kernel.body[0], own.nested(f"if {name}:", f"{calls}.gdc_wait()\n{calls}.gdc_launch_dependents()"))
        for launch in own.launches():
            launch.pass_value(name, is_hopper)
            launch.pass_value("launch_pdl", is_hopper)
