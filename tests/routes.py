"""Routes for an export, made from example calls without a run."""

from harness.candidate.model import Recipe
from harness.candidate.module import Candidate
from harness.candidate.nesting import flattened
from harness.probe.describe import describe
from harness.probe.state import state_of
from search.export.domain import Domain, Route


def route(seed, winner, *calls, entry="run", written=(), attributes=None, **modes):
    """For the domain between these calls."""
    is_model = entry == "ModelNew"
    candidate, tested = Candidate(seed, entry, "cpu", Recipe(()) if is_model else None), {}
    for number, call in enumerate(calls, 1):
        inputs = flattened(call.args, call.kwargs)
        state = state_of(candidate, lambda inputs=inputs: candidate.function(*inputs))
        own = vars(describe(candidate, inputs, [inputs[at] for at in written]))
        tested[number,] = type(state)(**vars(state) | {name: value for name, value in own.items() if value})
    return Route(winner, Domain(tested, **modes), 7, attributes or {})
