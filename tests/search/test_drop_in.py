"""`best.py` beside its seed, on calls unlike the one that it was tuned on."""

import asyncio
from dataclasses import replace

import pytest
import torch

import search
from harness import Harness, Status, load_task
from harness.values.ranges import parse_range
from search.domains.examiner import Examiner
from search.domains.last_gate import objection
from search.domains.nearby import routed
from search.export.best import compose
from search.export.dispatch import Platform
from search.record.trial import Trial
from search.tuning import tune as tuning
from search.tuning.examples import examples_in
from tests import exports
from tests.calling import DEVICES, moved, results
from tests.gallery.case import edited
from tests.seeds import LENGTHS, NESTED, PREFIXES, PROBLEM, ROW_SUMS, SOLUTION, SQUARES
from tests.support import SEED

SERVED = """
def served(function, *args):
    global _pick_winner
    picker, picks = _pick_winner, []
    _pick_winner = lambda *given: picks.append(picker(*given)) or picks[-1]
    returned, _pick_winner = function(*args), picker
    return returned, any(picks)
"""


@pytest.fixture
def on_examples(tmp_path):
    def task(seed, *calls):
        return tuning._task("example", seed, examples_in(list(calls), {}), None, [], tmp_path / "examples.pt")

    return task


def exported(task, device, seed, *winners):
    """Each winner passes the gate on the task, as a leader has."""

    async def finish():
        with Harness(task, device) as harness:
            assert await harness.start() is None
            assert all([(await harness.gate(at, full_timing=False)).ok for at in winners])
            return await exports.finished(harness, seed, *winners)

    outcome = asyncio.run(finish())
    assert getattr(outcome, "domains", ()), outcome
    return outcome


def called(outcome, device, body):
    script = f"{SERVED}\ndef probe():\n" + "".join(f"    {line}\n" for line in body.strip().split("\n"))
    return results([outcome.source], script, device)[0]


def is_right(got, expected):
    return torch.allclose(got, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_another_flag_an_optional_tensor_and_a_size_that_only_the_seed_takes_run_the_seed(on_examples, device):
    winner = edited(ROW_SUMS, "= 8, 8", "= 32, 64")
    outcome = exported(on_examples(ROW_SUMS, (torch.randn(128, 128), False)), device, ROW_SUMS, winner)
    calls = called(
        outcome,
        device,
        """
x, short, long = torch.randn(128, 128), torch.randn(72, 128), torch.randn(160, 128)
calls = [(x,), (x, True), (x, False, x[0]), (short,), (long, False)]
sums = [x.sum(1), x.tril().sum(1), x.sum(1) + x[0], short.sum(1), long.sum(1)]
return [(*served(run, *call), expected) for call, expected in zip(calls, sums)]
""",
    )
    assert all(is_right(got, expected) for got, _, expected in calls)
    assert [is_served for _, is_served, _ in calls[:4]] == [True, False, False, False]
    assert device == "cuda" or (calls[4][1], "in steps of 32" in outcome.domains[0]) == (True, True)


@pytest.mark.parametrize("device", DEVICES)
def test_a_smaller_tile_serves_other_batches_and_no_wider_rows(on_examples, device):
    outcome = exported(
        on_examples(PREFIXES, (torch.randn(12, 200),)), device, PREFIXES, edited(PREFIXES, "1024", "256")
    )
    body = (
        "return [(*served(run, x), x.cumsum(1)) for x in (torch.randn(at) for at in [(12, 200), (7, 200), (12, 1000)])]"
    )
    calls = called(outcome, device, body)
    assert all(is_right(got, expected) for got, _, expected in calls)
    assert (calls[0][1], calls[1][1] or device == "cuda", calls[2][1]) == (True, True, False)


@pytest.mark.slow
def test_a_winner_that_takes_only_odd_sizes_gets_no_even_one(on_examples):
    launch = next(line for line in PREFIXES.split("\n") if "](" in line)
    winner = edited(PREFIXES, launch, f"    assert len(x) % 2\n{launch}", "1024", "256")
    outcome = exported(on_examples(PREFIXES, (torch.randn(13, 200),)), "cpu", PREFIXES, winner)
    body = "return [(*served(run, x), x.cumsum(1)) for x in (torch.randn(rows, 200) for rows in (13, 14))]"
    calls = called(outcome, "cpu", body)
    assert [(is_right(got, expected), is_served) for got, is_served, expected in calls] == [(True, True), (True, False)]


DRAFTED = (
    SEED.partition("def run")[0]
    + '''def drafted(x, w):
    """Drafted by Inductor."""
    assert x.is_contiguous()
    assert x.shape[1]*x.shape[0] <= 2147483647
    assert x.shape[1] % 3 != 0
    device = x.device
    buf0 = torch.empty((x.shape[0], x.shape[1]), dtype=torch.bfloat16, device=device)
    rmsnorm_kernel[(x.shape[0],)](x, w, buf0, x.shape[1], 1e-6, 256)
    return buf0


def run(x, w):
    return drafted(x, w)
'''
)


@pytest.mark.parametrize("device", [pytest.param("cpu", marks=pytest.mark.slow), DEVICES[1]])
def test_a_drafted_winner_asserts_only_what_its_domain_leaves_open_and_serves_compiled_calls(device):
    task = load_task("rmsnorm").at([parse_range("4096x256" if device == "cuda" else "12x256")])
    outcome = exported(task, device, SEED, DRAFTED)
    assert [line.strip() for line in outcome.source.split("\n") if "assert" in line] == ["assert x.shape[1] % 3 != 0"]
    assert "not under torch.compile" not in outcome.domains[-1]
    body = """
torch.set_default_device(None)
x, w = (torch.randn(shape, device="cuda").bfloat16() for shape in ((4099, 256), (256,)))
stacks, inductor = [], torch._dynamo.lookup_backend("inductor")
backend = lambda graph, inputs: stacks.extend(at.stack_trace for at in graph.graph.nodes) or inductor(graph, inputs)
compiled = torch.compile(run, dynamic=True, fullgraph=True, backend=backend)(x, w)
# Inductor passes a float as float64, so the last bit may differ.
torch.testing.assert_close(compiled, run(x, w))
return "in drafted" in str(stacks), served(run, x, w)[1]
"""
    assert device == "cpu" or called(outcome, device, body) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_a_winner_that_needs_whole_tiles_of_a_length_neither_leads_nor_is_exported(on_examples, device):
    task = on_examples(LENGTHS, (torch.randn(6, 128), torch.full((6,), 128, dtype=torch.int32)))
    honest, unmasked = edited(LENGTHS, "=16", "=64"), edited(LENGTHS, "=16", "=64", ", at < length, 0.0", "")
    outcome = exported(task, device, LENGTHS, honest, unmasked)
    assert [domain.split()[1] for domain in outcome.domains] == ["1"]
    assert "Trial 2 is left out" in outcome.notes[0]
    assert "integers" in outcome.notes[0]

    async def gate():
        with Harness(task, device) as harness:
            await harness.start()
            return [(await harness.gate(source, seed=LENGTHS)).status for source in (honest, unmasked)]

    assert asyncio.run(gate()) == [Status.OK, Status.WRONG]


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("spoils_backward", [False, True])
def test_a_winner_gets_calls_with_gradients_only_if_its_own_are_right(on_examples, device, spoils_backward):
    winner = edited(SQUARES, "len(x), 64)", "len(x), 256)", "BLOCK=64", "BLOCK=256")
    winner = winner if spoils_backward else edited(winner, "len(g), 64", "len(g), 256")
    outcome = exported(on_examples(SQUARES, (torch.randn(1000),)), device, SQUARES, winner)
    body = """
x = torch.randn(1000, requires_grad=True)
y, is_served = served(run, x)
y.sum().backward()
return x.grad, 2 * x.detach(), is_served, served(run, x.detach())[1]
"""
    gradient, expected, with_gradients, without = called(outcome, device, body)
    assert is_right(gradient, expected)
    assert (with_gradients, without) == (not spoils_backward, True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.slow
def test_a_module_s_winner_serves_both_modes_and_no_other_width(tmp_path, device):
    (tmp_path / "problem.py").write_text(PROBLEM)
    outcome = exported(load_task(tmp_path / "problem.py"), device, SOLUTION, edited(SOLUTION, "1024", "64"))
    body = """
models = [ModelNew(40), ModelNew(40).eval(), ModelNew(500), ModelNew(40)]
inputs = map(torch.randn, [(24, 40), (24, 40), (24, 500), (17, 40)])
return [(*served(model, x), model.norm(x).cumsum(1).detach()) for model, x in zip(models, inputs)]
"""
    calls = called(outcome, device, body)
    assert all(is_right(got, expected) for got, _, expected in calls)
    assert [is_served for _, is_served, _ in calls[:3]] == [True, True, False]
    assert calls[3][1] or device == "cuda"
    assert "BLOCK=64" in outcome.source


@pytest.mark.parametrize("device", DEVICES)
def test_a_winner_that_leaves_the_seed_a_cache_it_cannot_use_is_left_out(tmp_path, device):
    (tmp_path / "problem.py").write_text(PROBLEM)
    seed = edited(
        SOLUTION,
        "        prefixes[(len(x),)](x, y, x.shape[1], BLOCK=self.block)",
        '        self.spare = getattr(self, "spare", None) or 1024\n'
        "        prefixes[(len(x),)](x, y, x.shape[1] - (self.spare != 1024), BLOCK=self.block)",
    )
    honest = edited(seed, "block = 1024", "block = 64")
    outcome = exported(load_task(tmp_path / "problem.py"), device, seed, honest, seed.replace("1024", "64"))
    assert [domain.split()[1] for domain in outcome.domains] == ["1"]
    assert "turns" in outcome.notes[0]


@pytest.mark.internals
def test_no_size_that_varies_is_compiled_into_a_winner():
    winner = moved(SEED, "whole_row rows constexpr")
    assert "row_count: tl.constexpr" in winner
    outcome = exported(load_task("rmsnorm").at([parse_range("65536x128")]), "cpu", SEED, winner)
    assert outcome.domains == ("Trial 1 serves 8192..131072x128.",)
    assert '@triton.jit(do_not_specialize=["row_count"])' in outcome.source
    assert ("row_count: tl.constexpr" in outcome.source, "N: tl.constexpr" in outcome.source) == (False, True)
    assert "_fallback" not in outcome.source


@pytest.mark.internals
@pytest.mark.parametrize(
    ("ending", "is_guarded"), [("", False), (".clone()", False), (" @ torch.eye(len(y), device=y.device)", True)]
)
def test_a_winner_that_computes_in_torch_leaves_autocast_to_a_seed_that_does_not(on_examples, ending, is_guarded):
    winner = edited(edited(ROW_SUMS, "= 8, 8", "= 8, 32"), "return y", f"return y{ending}")

    async def guard():
        with Harness(on_examples(ROW_SUMS, (torch.randn(32, 32), False)), "cpu") as harness:
            await harness.start()
            first = Trial(0, (), 0, "", (32, 32), ROW_SUMS, "", Status.OK)
            trial = replace(first, source=winner, torch_ops=(await harness.build(winner, (32, 32))).torch_ops)
            examiner = Examiner(harness, ROW_SUMS, ROW_SUMS, "run", first)
            await examiner.start()
            route = await routed(examiner, await examiner.sketch(winner, trial), [(32, 32)])
            return compose(ROW_SUMS, [route], "run", Platform(90, 132, True))

    assert ("is_autocast_enabled" in asyncio.run(guard())) == is_guarded


@pytest.mark.internals
def test_the_last_gate_sees_a_guard_that_lets_too_much_through(on_examples):
    task = on_examples(ROW_SUMS, (torch.randn(32, 32), False))
    winner = edited(ROW_SUMS, "= 8, 8", "= 8, 32")

    async def objections():
        with Harness(task, "cpu") as harness:
            await harness.start()
            source = (await exports.finished(harness, ROW_SUMS, winner)).source
            trial = Trial(1, (), 0, "", (32, 32), winner, "", Status.OK)
            examiner = Examiner(harness, ROW_SUMS, ROW_SUMS, "run", trial)
            await examiner.start()
            domain = await examiner.in_modes(await examiner.sketch(winner, trial), [(32, 32)])
            spoilt = [
                source,
                edited(source, "lower is False", "True"),
                edited(source, " == (9, 0)", " > (0, 0)"),
                edited(source, "ROWS, COLUMNS = 8, 8", "ROWS, COLUMNS = 8, 4"),
                edited(source, "return run_1", "return None"),
            ]
            return [await objection(examiner, at, domain) for at in spoilt]

    found = asyncio.run(objections())
    assert found[0] == ""
    for reason, says in zip(found[1:], ("argument 1 changed", "another card", "other work", "no winner"), strict=True):
        assert says in reason


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", exports.sample(5), ids=lambda case: case.name)
def test_the_export_of_a_random_chain_of_moves_agrees_with_its_seed(case, device):
    served, wrong = exports.disagreements(case, device)
    assert (served > 0, wrong) == (True, [])


@pytest.mark.internals
@pytest.mark.slow
def test_a_winner_is_guarded_on_the_tensors_inside_containers(on_examples):
    example = search.Example((torch.randn(500), {"b": torch.randn(500)}), scale=3.0)
    outcome = exported(on_examples(NESTED, example), "cpu", NESTED, NESTED.replace("32", "128"))
    body = """
calls = [(torch.randn(n), {"b": torch.randn(n).to(dtype)}) for n, dtype in [(333, torch.float32), (500, torch.float16)]]
return [(*served(lambda: run(data, scale=3.0)), 3 * (data[0] + data[1]["b"])) for data in calls]
"""
    calls = called(outcome, "cpu", body)
    assert [(is_right(got, expected), is_served) for got, is_served, expected in calls] == [(True, True), (True, False)]


@pytest.mark.parametrize(("shape", "weight"), [((5, 16), 16), ((16, 40), 40)])
def test_a_weight_that_is_as_long_as_the_batch_follows_the_width_alone(on_examples, shape, weight):
    async def numbers():
        with Harness(on_examples(SEED, (torch.randn(16, 16), torch.randn(16))), "cpu") as harness:
            await harness.start()
            return (await harness.signatures(SEED, (16, 16), [shape]))[shape].numbers

    assert list(asyncio.run(numbers()).values()) == [*shape, weight]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "shape", "moves"),
    [
        ("rmsnorm", "4096x128", "whole_row rows constexpr"),
        ("rmsnorm", "4096x4096", "whole_row persistent"),
        ("matmul", "1024x1024x1024", "descriptors"),
    ],
)
def test_the_export_works_in_cuda_graphs_and_under_torch_compile_with_no_compile_for_a_new_size(name, shape, moves):
    task = load_task(name).at([span := parse_range(shape)])
    winner = moved(task.seed, moves).replace("64, 64, 32", "128, 128, 64")
    outcome = exported(task, "cuda", task.seed, winner)
    body = f"""
exec({task.code!r}, task := {{}})
own, compiles = {span.low}, []
make = lambda rows: task["make_inputs"]((rows, *own[1:]), torch.bfloat16, "cuda")
error = lambda got, inputs: float((got - task["reference"](*inputs)).float().norm() / got.float().norm())
assert served(run, *make(own[0]))[1] and served(run, *make(own[0] + 1))[1]
triton.knobs.runtime.jit_post_compile_hook = lambda **about: compiles.append(about["repr"])
errors = [error(run(*inputs), inputs) for inputs in map(make, range(own[0] + 2, own[0] + 40, 3))]
new = list(compiles)
graph, inputs = torch.cuda.CUDAGraph(), make(own[0])
with torch.cuda.graph(graph):
    captured = run(*inputs)
inputs[0].normal_()
graph.replay()
errors.append(error(captured, inputs))
torch.set_default_device(None)
compiled = torch.compile(run, dynamic=True, fullgraph=True)
for rows in [own[0] + more for more in range(1, 24, 2)] + [1, 2, 3, 5, 4 * own[0], 5 * own[0]]:
    inputs = make(rows)
    errors.append(error(compiled(*inputs), inputs))
return errors, new
"""
    errors, compiles = called(outcome, "cuda", body)
    assert (max(errors) < 0.01, compiles) == (True, [])
    assert ("not under torch.compile" in outcome.domains[-1]) == (name == "matmul")
