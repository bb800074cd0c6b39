"""A trial: one candidate on one timed shape, and one row of the trace."""

import math
from dataclasses import dataclass, field
from typing import Any

from harness.values.verdict import Launch, Shape, Status
from search.moves.action import Action
from search.sites.sites import Value
from taxonomy.tasks import Labels


@dataclass(frozen=True)
class Exchange:
    """One call to an agent, as the trial of its proposal records it."""

    agent_call: int
    prompt: str
    reply: str
    model: str
    prompt_tokens: int | None
    completion_tokens: int | None


@dataclass(frozen=True, eq=False)
class Trial:
    trial: int
    parents: tuple[int, ...]
    generation: int
    move: str
    shape: Shape
    source: str
    khash: str
    status: Status
    knobs: dict[str, Value] = field(default_factory=dict)
    binary_hash: str | None = None
    reason: str = ""
    error: str = ""
    duplicate_of: int | None = None
    duplicate_by: str | None = None
    leader: bool = False
    latency_us: float | None = None
    throughput: float | None = None
    spread: float | None = None
    samples: int = 0
    estimate: float | None = None
    registers: int | None = None
    spills: int | None = None
    shared_bytes: int | None = None
    flags: tuple[str, ...] = ()
    task: str = ""
    metric: str = ""
    l1: str = ""
    l2: str = ""
    device: str = ""
    propose_s: float = 0.0
    hash_s: float = 0.0
    compile_s: float = 0.0
    judge_s: float = 0.0
    gate_s: float = 0.0
    elapsed_s: float = 0.0
    launches: tuple[Launch, ...] = ()
    moved_bytes: int | None = None
    spatial_state: str | None = None
    ops: tuple[str, ...] = ()
    label_source: str = ""
    l1_multihot: tuple[int, ...] = ()
    l2_multihot: tuple[int, ...] = ()
    agent_call: int | None = None
    prompt: str | None = None
    reply: str | None = None
    model: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    action: Action | None = None
    torch_ops: tuple[Launch, ...] = ()
    rollout: str | None = None
    """The `id` that a grader was given."""

    @property
    def cost(self) -> float:
        """Microseconds: measured if there is a GPU, else estimated."""
        return self.latency_us or self.estimate or math.inf


def labelled(labels: Labels) -> dict[str, Any]:
    """A trial's fields for its task's labels."""
    return {
        **{"l1": labels.main[0], "l2": labels.main[1], "label_source": labels.source},
        **{"l1_multihot": tuple(labels.l1_multihot), "l2_multihot": tuple(labels.l2_multihot)},
        "ops": tuple(l2 for _, l2 in labels.sequence),
    }
