"""A published benchmark's own verdict, which knows nothing of hard inputs, guard bands or who did the work."""

from typing import Any

from harness.candidate.module import Candidate
from harness.check.memory import Arguments, Inputs
from harness.check.problem import Problem
from harness.values.verdict import Refusal, Shape, shape_name


def official_objection(
    problem: Problem, shape: Shape, inputs: Inputs, returned: Any, arguments: Inputs, answer: tuple[Any, list[Any]]
) -> str:
    """The `answer` is as `Problem.solve` gives it."""

    def results(value: Any, changed: list[Any]) -> Any:
        return tuple(changed) if problem.inplace else problem.outputs(value)

    got = results(returned, [arguments[at] for at in problem.inplace])
    return problem.official(got, results(*answer), inputs, shape)


def official_verdict(problem: Problem, candidate: Candidate) -> str:
    """What it has against a kernel file, or nothing. Without a GPU, on the check shapes alone."""
    for shape in dict.fromkeys(problem.check_shapes + problem.timed_shapes * (problem.device == "cuda")):
        arguments, where = Arguments().load(inputs := problem.inputs(shape)), f"shape {shape_name(shape)}"
        try:
            with candidate.running(f"running on {where}"):
                returned = candidate.function(*arguments)
        except Refusal as refusal:
            if refusal.retire:
                raise
            return refusal.verdict.reason
        with problem.running(f"running the reference on {where}"):
            answer = problem.solve(inputs)
        if objection := official_objection(problem, shape, inputs, returned, arguments, answer):
            return f"{where}: {objection}"
    return ""
