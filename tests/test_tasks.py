import pytest

from harness import evaluate, load_task
from harness.task import built_in_tasks
from taxonomy import infer_from_filename

LIMITS = {"GB/s": 4800e9, "TFLOP/s": 700e12}


@pytest.mark.parametrize("name", built_in_tasks())
def test_a_built_in_task_is_large_enough_to_hide_the_launch(name):
    task = load_task(name)
    exec(task.code, module := {})
    assert len(module["GRADER_SHAPES"]) >= 2
    assert max(module["canonical_work"](*shape) for shape in module["GRADER_SHAPES"]) / LIMITS[task.metric] >= 250e-6
    assert any(infer_from_filename(word) != "other" for word in (task.name, *task.keywords))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", built_in_tasks())
def test_a_seed_passes(name, device):
    verdict = evaluate(name, load_task(name).seed, device=device)
    assert verdict.ok, verdict.reason
