"""Profiles, priors, pruning, warm starts and replay."""

import asyncio
import json
import math
from dataclasses import replace
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest
import yaml

from harness import Harness, Status, UsageError, load_task
from search import load_trace
from search.driver.driver import Driver, Options
from search.evolve import SAMPLERS, Proposal
from search.evolve.warm import Lesson, suggestions
from search.moves import MOVES, Action, allowed
from search.profiles.profile import load_profile
from search.record.trial import Trial
from search.replay.play import rank_correlation, trials_to_optimum
from search.replay.recorded import Reading, load_recorded
from search.sites.sites import knob_values, sites, with_knobs
from search.source.canonical import khash
from search.source.interface import interface
from search.spaces.priors import Prior, algorithm_for, priors_for, steering_label
from search.spaces.space import Space
from tests.gallery.case import TASKS, edited
from tests.support import RELU, SEED, khone, scripted_sampler


def profile(folder, text, name="p.yaml"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(text)
    return folder / name


def test_extends_merges_deeply_and_refuses_a_cycle(tmp_path):
    profile(tmp_path, "run: {trials: 9, seed: 3, warm_start: old}\ntuning: {BLOCK: {min: 64, max: 512}}", "sub/a.yaml")
    child = profile(tmp_path, "extends: sub/a.yaml\nrun: {trials: 5, seed: null}\ntuning: {BLOCK: {max: 128}}")
    loaded = load_profile(child)
    assert loaded.run == {"trials": 5, "warm_start": [str(tmp_path / "sub/old")]}
    assert loaded.tuning == {"BLOCK": {"min": 64, "max": 128}}
    profile(tmp_path, "extends: ../p.yaml", "sub/a.yaml")
    with pytest.raises(UsageError, match=r"cycle \(p.yaml extends a.yaml extends p.yaml\)"):
        load_profile(child)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("tunning: {}", "tunning; the nearest valid name is tuning"),
        ("run: {trails: 3}", "run.trails; the nearest valid name is trials"),
        ("run: {trials: true}", "run.trials is True, and must be an integer"),
        ("run: {sampler: evolv}", "the nearest valid name is evolve"),
        ("run: {time: .nan}", "run.time is nan"),
        ("run: []", "run must be a mapping"),
        ("hardware: {registers: 999}", "hardware.registers is 999"),
        ("tuning: {num_warp: [4]}", "tuning.num_warp; the nearest valid name is num_warps"),
        ("tuning: {num_warps: [3]}", "a power of two"),
        ("tuning: {num_warps: {min: 5, max: 7}}", "leaves no value"),
        ("tuning: {BLOCK: {min: 64, mx: 9}}", "tuning.BLOCK.mx; the nearest valid name is max"),
        ("tuning: {BLOCK: []}", "lists no value"),
        ("tuning: {load1_hint: evict_frist}", "the nearest valid name is evict_first"),
        ("tuning: {redcue: {threads: 256}}", "tuning.redcue; the nearest valid name is reduce"),
        ("tuning: {reduce: {thread: 256}}", "tuning.reduce.thread; the nearest valid name is threads"),
        ("tuning: {reduce: {vec_size: 4}}", "no counterpart in Triton"),
        ("env: {TRITON_INTERPRET: 1}", "khone sets it itself"),
        ("format: 99", "upgrade khone"),
        ("run: {trials: [", "not valid YAML"),
        ("run: &a {x: *a}", "nests without end"),
        ("extends: nowhere.yaml", "cannot read the profile"),
        ("- 1", "must hold a mapping"),
    ],
)
def test_a_bad_profile_names_the_key_and_the_way_out(tmp_path, text, complaint):
    with pytest.raises(UsageError) as raised:
        load_profile(profile(tmp_path, text))
    assert complaint in str(raised.value)


def test_validate_prints_one_document_either_way(tmp_path):
    for text, status in (("run: {trials: 3}", 0), ("run: {trails: 3}", 2)):
        done = khone("spaces", "validate", profile(tmp_path, text), "--json")
        assert (done.returncode, json.loads(done.stdout)["valid"]) == (status, not status)


@pytest.mark.slow
def test_a_profile_confines_the_run_and_its_resolved_copy_repeats_it(tmp_path):
    kernel = tmp_path / "kernel.py"
    kernel.write_text(
        edited(load_task(RELU).seed, "    return y", "    __import__('os').environ['FLAVOUR']\n    return y")
    )
    text = """
        run: {trials: 99, device: cpu, knobs_only: true, seed: 7, priors: cccl}
        tuning: {BLOCK: {min: 2048, max: 8192}, BLOKC: 4, hint: none, transform: {threads: [256, 512]}}
        env: {FLAVOUR: mint}
    """
    done = khone(
        "run", RELU, "--kernel", kernel, "--profile", profile(tmp_path, text), "--trials", 8, "--out", tmp_path / "a"
    )
    assert done.returncode == 0, done.stderr
    assert "tuning.BLOKC names no knob" in done.stdout
    rows = load_trace(tmp_path / "a").to_pylist()
    assert (len(rows), "cccl" in [row["move"] for row in rows]) == (8, True)
    for knobs in (json.loads(row["knobs"]) for row in rows[1:]):
        assert (knobs["BLOCK"] in (2048, 4096, 8192), knobs["num_warps"] in (8, 16), knobs["load1_hint"]) == (
            1,
            1,
            None,
        )
    resolved = tmp_path / "a/profile.yaml"
    assert yaml.safe_load(resolved.read_text())["run"]["trials"] == 8
    again = khone("run", RELU, "--kernel", kernel, "--profile", resolved, "--out", tmp_path / "b")
    assert again.returncode == 0, again.stderr
    assert (tmp_path / "b/profile.yaml").read_text() == resolved.read_text()


@pytest.mark.parametrize("name", SAMPLERS)
def test_every_sampler_keeps_to_its_space(name):
    space = Space({"BLOCK": [64, 1024, 16384], "num_warps": [4, 16], "num_stages": 3, "hint": "none"})
    sampler, proposal, seen = SAMPLERS[name](Random(0), allowed(structural=False)), Proposal(SEED, (1,), "seed"), set()
    sampler.steer(space)
    for number in range(30):
        knobs = knob_values(proposal.source)
        sampler.observe(Trial(number, **vars(proposal), khash="", status=Status.OK, knobs=knobs, latency_us=9))
        seen.add((knobs["BLOCK"], knobs["num_warps"] or 4, knobs["num_stages"] or 3, knobs["store1_hint"]))
        proposal = sampler.propose((1,))
    assert seen == {(tile, warps, 3, None) for tile in (64, 1024, 16384) for warps in (4, 16)}


@pytest.mark.parametrize(
    ("task", "l1", "algorithm"),
    [
        *(("rmsnorm", "normalization", "reduce"), ("softmax", "softmax", "reduce"), ("sum", "other", "reduce")),
        *(("attention", "attention", "reduce"), ("topk", "reduction", "topk"), ("cumsum", "other", "scan")),
        *(("swiglu", "activation", "transform"), ("kv_gather", "memory_movement", "batch_memcpy")),
        *(("rope", "elementwise", "for"), ("matmul", "matmul", None), ("conv2d", "other", None)),
    ],
)
def test_a_kernel_maps_to_an_algorithm(task, l1, algorithm):
    task = load_task(task)
    assert algorithm_for(task.seed, l1, "", task.keywords) == algorithm


def test_tunings_become_warps_tiles_and_hints():
    assert priors_for("reduce", 90, "float32") == (Prior(8, 4096),)
    assert priors_for("reduce", 90, "bfloat16") == (Prior(8, 8192),)
    assert priors_for("scan", 90, "float32")[0] == Prior(4, 4096)
    assert priors_for("scan", 80, "float32")[0] == Prior(8, 2048)
    space = Space(priors=[Prior(8, 4096, ".ca")])
    (opening,) = space.openings(SEED)
    assert [knob_values(opening)[key] for key in ("BLOCK", "num_warps", "load1_hint")] == [4096, 8, ".ca"]
    pulls = {action.knobs["BLOCK"]: space.pull(SEED, action) for action in MOVES[0].actions(SEED)}
    assert pulls[4096] > pulls[2048] > 1 > pulls[512]
    site, random = sites(SEED)[0], Random(0)
    draws = [space.draw(site, random) for _ in range(200)]
    assert max(draws, key=draws.count) == 4096


@pytest.mark.slow
@pytest.mark.internals
def test_what_is_pruned_would_not_have_fitted(tmp_path):
    task = replace(load_task("matmul"), shapes=((4096, 4096, 4096),))
    sizes = {"BLOCK_M": 128, "BLOCK_N": 128, "BLOCK_K": 128, "num_warps": 8}
    sources = [with_knobs(task.seed, sizes | {"num_stages": stages}) for stages in (3, 4)]

    async def compile_anyway():
        with Harness(task, "cpu") as harness:
            return await harness.start() or await harness.build(sources[1], task.shapes[0])

    asyncio.run(
        Driver(task, task.seed, Options(tmp_path, trials=3, device="cpu", own_sampler=scripted_sampler(sources))).run()
    )
    fitted, pruned = map({row["source"]: row for row in load_trace(tmp_path).to_pylist()}.get, sources)
    assert (fitted["status"], pruned["status"], pruned["compile_s"]) == ("ok", "out_of_resources", 0)
    assert asyncio.run(compile_anyway()).status is Status.OUT_OF_RESOURCES


@pytest.mark.slow
def test_a_hardware_limit_keeps_a_candidate_from_the_judge(tmp_path):
    text = "hardware: {registers: 20}\ntuning: {BLOCK: 16384, num_warps: 4}\nrun: {knobs_only: true}"
    done = khone(
        "run", RELU, "--device", "cpu", "--trials", 2, "--profile", profile(tmp_path, text), "--out", tmp_path / "r"
    )
    row = load_trace(tmp_path / "r").to_pylist()[1]
    assert (done.returncode, row["status"], row["judge_s"]) == (0, "out_of_resources", 0)
    assert "the profile's limit is 20" in row["reason"]


@pytest.mark.slow
def test_a_warm_start_measures_an_earlier_winner_again(tmp_path):
    kernel = tmp_path / "slow.py"
    kernel.write_text(load_task(RELU).seed.replace("1024", "32"))
    common = ("run", RELU, "--kernel", kernel, "--device", "cpu", "--knobs-only")
    assert khone(*common, "--trials", 10, "--out", tmp_path / "runs/old").returncode == 0
    assert khone(*common, "--trials", 2, "--warm-start", tmp_path / "runs", "--out", tmp_path / "new").returncode == 0
    winner = [row for row in load_trace(tmp_path / "runs/old").to_pylist() if row["leader"]][-1]
    row = load_trace(tmp_path / "new").to_pylist()[1]
    assert (row["move"], row["source"], row["leader"], row["gate_s"] > 0) == (
        "warm_start",
        winner["source"],
        True,
        True,
    )
    done = khone(*common, "--warm-start", tmp_path / "nowhere", "--out", tmp_path / "third")
    assert (done.returncode, "holds no trace" in done.stderr) == (2, True)


def test_a_seed_with_its_parameters_swapped_keeps_its_own():
    theirs = SEED + "\n\ndef difference(a, b):\n    return run(a) - b\n"
    ours = SEED + "\n\ndef difference(b, a):\n    return run(b) - a\n"
    lesson = Lesson(khash(theirs), "other", "other", (8,), with_knobs(theirs, {"BLOCK": 4096}), (), interface(theirs))
    seed = Trial(0, (), 0, "seed", (8,), ours, khash(ours), Status.OK)
    assert suggestions([lesson], seed, allowed()) == [with_knobs(ours, {"BLOCK": 4096})]


def test_a_kernel_of_the_same_class_lends_its_rewrites_and_sizes():
    (constexpr,) = (move for move in MOVES if move.name == "constexpr")
    theirs = with_knobs(constexpr.variants(SEED)[0], {"BLOCK": 4096, "num_warps": 16})
    lesson = Lesson("another", "normalization", "normalization_rmsnorm", (8, 8), theirs, (Action("constexpr"),))
    ours = load_task("layernorm").seed
    seed = Trial(0, (), 0, "seed", (8, 8), ours, "ours", Status.OK, l1="normalization", l2="normalization_layernorm")
    for moves, is_rewritten in ((allowed(), True), (allowed(structural=False), False)):
        (suggested,) = suggestions([lesson, replace(lesson, l1="matmul", source=SEED)], seed, moves)
        assert (knob_values(suggested)["BLOCK"], knob_values(suggested)["num_warps"]) == (4096, 16)
        assert (suggested.count("constexpr") > ours.count("constexpr")) is is_rewritten
    assert suggestions([lesson], replace(seed, label_source="name"), allowed()) == []


@pytest.mark.parametrize("name", ["relu", "softmax", "matmul", "topk", "gather"])
def test_a_name_does_not_choose_the_prior(name):
    task = replace(load_task(RELU), name=name, keywords=())
    assert algorithm_for(task.seed, *steering_label(task, SimpleNamespace(operators=()))) == "transform"


@pytest.fixture(scope="module")
def space_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("space")
    (folder / "k.py").write_text(load_task(RELU).seed.replace("1024", "32"))
    text = "tuning: {BLOCK: {min: 32, max: 2048}, num_warps: [1, 4], num_stages: [2, 3], hint: none}"
    arguments = ("--kernel", folder / "k.py", "--profile", profile(folder, text), "--out", folder / "relu.parquet")
    done = khone("spaces", "record", RELU, "--device", "cpu", *arguments)
    assert done.returncode == 0, done.stderr
    return folder / "relu.parquet"


@pytest.mark.slow
def test_a_recorded_space_is_whole_and_replays_alike(space_file):
    space = load_recorded(space_file)
    assert (len(space.readings), len({reading.binary_hash for reading in space.readings.values()})) == (28, 14)
    assert all(space.reading_of(space.source_at(setting)) == at for setting, at in space.readings.items())
    for factory in SAMPLERS.values():
        first, again = ([trials_to_optimum(space, factory, seed, in_flight=2) for seed in range(3)] for _ in range(2))
        assert first == again and all(1 < count <= 28 for count in first)
    done = khone("spaces", "replay", space_file, "--seeds", 2, "--sampler", "evolve", "--json")
    (row,) = json.loads(done.stdout)
    assert (list(row["trials"]), row["timed"]) == (["evolve", "evolve + cccl", "evolve + warm start"], False)
    assert khone("spaces", "replay", TASKS / "relu/task.py").returncode == 2


@pytest.mark.slow
def test_evolution_needs_fewer_trials_than_random_draws_on_a_space_from_an_h100():
    space = load_recorded(Path(__file__).parents[2] / "benchmarks/recorded/layernorm.parquet")
    evolve, uniform = (
        sum(trials_to_optimum(space, SAMPLERS[name], at) for at in range(5)) for name in ("evolve", "random")
    )
    assert 3 * evolve < uniform


@pytest.mark.parametrize(
    ("sampler", "priors", "uses"),
    [("evolve", "auto", True), ("evolve", "none", False), ("random", "auto", False), ("random", "cccl", True)],
)
def test_priors_are_on_for_the_default_sampler_alone(tmp_path, sampler, priors, uses):
    assert Options(tmp_path, sampler=sampler, priors=priors).uses_cccl is uses


def test_rank_correlation_is_of_ranks(space_file):
    space = load_recorded(space_file)
    for sign in (1, -1):
        readings = {(at,): Reading(Status.OK, math.exp(sign * at), at, str(at)) for at in range(1, 9)}
        assert rank_correlation(replace(space, readings=readings)) == pytest.approx(sign)


def test_a_prior_sizes_no_tile_whose_other_side_is_computed():
    (opening,) = Space(priors=[Prior(8, 4096)]).openings(load_task("megakernel_decode").seed)
    assert [knob_values(opening)[key] for key in ("KEYS", "ROWS", "COLS", "swiglu_kernel.BLOCK")] == [64, 16, 256, 4096]
