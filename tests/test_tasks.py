import itertools

import pytest
import torch

from harness import evaluate, load_task
from harness.check import oracle
from harness.check.problem import Problem
from harness.suite import probes
from harness.suite.families import FAMILIES, family_of
from harness.suite.roofline import LEAST_US, Peak
from harness.task import built_in_tasks
from taxonomy import infer_from_filename
from tests.gallery.case import edited
from tests.mutants import is_short

TASKS = {name: load_task(name) for name in built_in_tasks()}


def module_of(name):
    exec(TASKS[name].code, module := {})
    return module


@pytest.mark.parametrize("name", TASKS)
def test_a_built_in_task_is_large_enough_to_hide_the_launch(name):
    task, module = TASKS[name], module_of(name)
    assert len(module["GRADER_SHAPES"]) >= 2
    assert max(Peak().roofline_us(task, module["canonical_work"](*at)) for at in module["GRADER_SHAPES"]) >= LEAST_US
    assert any(infer_from_filename(word) != "other" for word in (task.name, *task.keywords))


def test_every_family_has_a_task():
    assert {family_of(task.name, task.keywords) for task in TASKS.values()} == set(FAMILIES)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "name",
    [name if is_short(task.seed) else pytest.param(name, marks=pytest.mark.slow) for name, task in TASKS.items()],
)
def test_a_seed_passes(name, device):
    verdict = evaluate(name, TASKS[name].seed, device=device)
    assert verdict.ok, verdict.reason


@pytest.fixture
def one_thread():
    """On tiny tensors, the threads of parallel tests mostly wait for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.slow
@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", [name for name, task in TASKS.items() if task.gpus == 1])
def test_a_reference_meets_its_own_tolerance_draw_after_draw(name, device, monkeypatch):
    monkeypatch.setattr(oracle, "secret_seed", itertools.count().__next__)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    problem = Problem(TASKS[name], device)
    assert [fault for _ in range(200) for fault in probes.precision(problem)] == []


BUGS = [
    ("adamw", "param * (1 - lr * decay)", "param"),
    ("adamw", "tl.sqrt(v_hat) + eps", "tl.sqrt(v_hat)"),
    ("attention_backward", "m2 = tl.maximum(m, tl.max(s, 1))", "m2 = tl.zeros([BM], tl.float32)"),
    ("attention_backward", "- di[None, :])", ")"),
    ("attention_backward", "oi = oi * c[:, None] +", "oi = oi +"),
    ("cogvideox_gated_residual", "s < n_txt", "s <= n_txt"),
    ("diffusion_guided_step", "guided_mean = tl.sum(guided_sum) / n", "guided_mean = 0.0"),
    ("gated_linear_attention", "b_s = b_s * tl.exp(g_all) + ", "b_s = b_s + "),
    ("gqa_prefill", "kv_head = head // group_size", "kv_head = head % (tl.num_programs(1) // group_size)"),
    ("linear_cross_entropy", "tl.where(counts, tl.where(v == label, p - 1.0, p), 0.0)", "p - (v == label)"),
    ("linear_cross_entropy", "total * tl.exp(top - new_top) +", "total +"),
    ("megakernel_decode", "head // (n_heads // n_kv)", "head % n_kv"),
    ("megakernel_decode", "tl.store(src + i, low * cos - high * sin)", "tl.store(src + i, low * cos + high * sin)"),
    ("megakernel_decode", ".to(tl.int32) + 1", ".to(tl.int32) + (context == 1)"),
    ("moe_routing", "group_score = top1 + ", "group_score = top1 + 0 * "),
    ("paged_decode", 'logits = tl.where(valid[None, :], logits, -float("inf"))', "pass"),
    ("w4a16_decode", "scales_ptr + group,", "scales_ptr + group // groups * groups,"),
    ("wan_qk_rope", "2 * third, h, f)", "2 * third, f, h)"),
    ("whisper_log_mel", "tl.load(peaks + clip) - 8.0", "tl.load(peaks) - 8.0"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "right", "wrong"), BUGS, ids=[name for name, _, _ in BUGS])
def test_a_tasks_inputs_show_a_bug_that_is_typical_of_it(name, right, wrong):
    verdict = evaluate(name, edited(TASKS[name].seed, right, wrong), device="cpu")
    assert verdict.status == "wrong", verdict.reason


def inputs_of(name, shape):
    torch.manual_seed(0)
    return (module := module_of(name))["reference"], module["make_inputs"](shape, torch.float32, "cpu")


def test_the_chunked_reference_is_the_recurrence():
    reference, (q, k, v, gate) = inputs_of("gated_linear_attention", (1, 300, 2, 4, 3))
    state, outs = torch.zeros(1, 2, 4, 3), []
    for t in range(300):
        state = gate[:, t, :, None, None].exp() * state + k[:, t, :, :, None] * v[:, t, :, None]
        outs.append((q[:, t, :, None] @ state).squeeze(2) / 2)
    torch.testing.assert_close(reference(q, k, v, gate), (torch.stack(outs, 1), state), atol=1e-4, rtol=1e-4)


def test_the_adamw_reference_is_torchs():
    reference, inputs = inputs_of("adamw", (5, 7))
    param, grad, mean, variance, step, lr, beta1, beta2, eps, decay = inputs
    optimizer = torch.optim.AdamW([theirs := param.clone()], lr, (beta1, beta2), eps, decay)
    theirs.grad = grad
    optimizer.state[theirs] = {
        "step": torch.tensor(step - 1.0),
        "exp_avg": mean.clone(),
        "exp_avg_sq": variance.clone(),
    }
    optimizer.step()
    reference(*inputs)
    torch.testing.assert_close(param, theirs, atol=1e-8, rtol=1e-6)


@pytest.mark.parametrize(
    ("chosen", "says"),
    [
        ([0, 2], ""),
        ([4, 0], ""),
        ([0, 0], "twice"),
        ([2, 4], "best groups"),
        ([0, 6], "best groups"),
        ([0, 1], "left out"),
        ([1, 2], "left out"),
    ],
)
def test_routing_takes_either_side_of_a_tie_and_nothing_else(chosen, says):
    """The first group is the best, the next two tie for the second place, and the last is out."""
    module, logits = module_of("moe_routing"), torch.tensor([[3.0, 0.5, 1.0, 0.0, 1.0, 0.0, 0.9, -2.0]])
    inputs, indices = (logits, torch.zeros(8), 4, 2, 2), torch.tensor([chosen], dtype=torch.int32)
    got = module["_weights"](logits, indices), indices
    try:
        module["compare"](got, module["reference"](*inputs), inputs)
        reason = ""
    except AssertionError as error:
        reason = str(error)
    assert (says in reason, bool(reason)) == (True, bool(says)), reason
