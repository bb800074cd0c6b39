"""`khone spaces extract`, on the real wheel and on headers written to hold each trap."""

import json
from collections import Counter
from importlib.metadata import distribution

import pytest
import yaml

from search.spaces.cccl.extract import extract
from search.spaces.tunings import SHIPPED
from tests.support import khone

HEADER = """
#include <cub/config.cuh>
CUB_NAMESPACE_BEGIN
template <class T, width Width> struct sm90_tuning;
template <int Threads, int Items> struct sm90_tuning_vals {
  static constexpr int threads = Threads;
  static constexpr int items = Items;
};
template <class T> struct sm90_tuning<T, width::_2> : sm90_tuning_vals<96, 7> {};
// template <class T> struct sm90_tuning<T, width::_4> : sm90_tuning_vals<111, 1> {};
/* template <class T> struct sm90_tuning<T, width::_8> : sm90_tuning_vals<222, 2> {}; */
template <> struct sm90_tuning<half, width::_2> : sm90_tuning<float, width::_2> { static constexpr int items = 9; };
template <> struct sm90_tuning<char, width::_1> {};
struct Policy600 : ChainedPolicy<600, Policy600, Policy600> {
  static constexpr int count = 5;
  using ToyPolicy = AgentToyPolicy<64, 2 * count, LOAD_CG>;
};
CUB_NAMESPACE_END
"""


def read(folder, algorithm):
    return yaml.safe_load((folder / f"{algorithm}.yaml").read_text())


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    package = distribution("nvidia-cuda-cccl")
    header = next(file for file in package.files if file.name == "tuning_scan.cuh")
    out = tmp_path_factory.mktemp("spaces")
    done = khone("spaces", "extract", "--cccl-root", package.locate_file(header).parents[4], "--out", out, "--json")
    assert done.returncode == 0, done.stderr
    return out, json.loads(done.stdout)


def test_the_shipped_figures_are_the_wheels(wheel):
    assert {path.name: path.read_text() for path in wheel[0].iterdir()} == {
        path.name: path.read_text() for path in SHIPPED.iterdir()
    }


def test_every_live_specialisation_is_counted(wheel):
    out, index = wheel
    counts = {name: Counter(read(out, name)["specialisations"]) for name in index["algorithms"]}
    assert (len(counts), sum(entry["specialisations"] for entry in index["algorithms"].values())) == (26, 441)
    assert counts.pop("radix_sort").total() == 74
    assert sum(counts.values(), Counter()) == {"sm75": 1, "sm80": 121, "sm90": 131, "sm100": 114}


@pytest.mark.parametrize(
    ("algorithm", "architecture", "keys", "expected"),
    [
        ("scan", "sm90", {"accum_t": "float"}, {"threads": 128, "items": 24}),
        ("scan", "sm80", {"accum_t": "float32"}, {"threads": 288, "items": 8}),
        ("reduce", "sm100", {"accum_t": "float"}, {"threads": 512, "items": 16}),
        ("histogram", "sm90", {"sample_size": 1}, {"threads": 768, "items": 12}),
        ("reduce", "sm90", None, {"threads": 256, "items": 16, "vec_size": 4}),
        ("topk", "sm90", None, {"threads": 512, "items_by_size": {1: 16, 2: 8, 4: 4, 8: 2, 16: 1}}),
        ("transform", "sm80", None, {"threads": 128, "items": 16}),
        ("batch_memcpy", "sm90", None, {"threads": 128, "bytes_per_thread": 8}),
    ],
)
def test_known_tunings(algorithm, architecture, keys, expected):
    rows = read(SHIPPED, algorithm)["reference_tunings"][architecture]
    chosen = [row for row in rows if (keys.items() <= row.get("keys", {}).items() if keys else "keys" not in row)]
    assert {name: chosen[-1][name] for name in expected} == expected


def test_comments_inheritance_and_older_policies(tmp_path):
    folder = tmp_path / "cccl/cub/cub/device/dispatch/tuning"
    folder.mkdir(parents=True)
    (folder / "tuning_toy.cuh").write_text(HEADER)
    (folder / "tuning_torn.cuh").write_text("struct ) {{ @")
    extract(tmp_path / "cccl", tmp_path / "out")
    toy = read(tmp_path / "out", "toy")
    found = [(row["threads"], row["items"], row.get("keys"), row["line"]) for row in toy["reference_tunings"]["sm90"]]
    assert found == [(96, 7, {"width": 2}, 9), (96, 9, {"t": "half", "width": 2}, 12), (64, 10, None, 16)]
    assert [entry["line"] for entry in toy["unread"]] == [13]
    assert toy["parameters"]["threads"] == {"type": "int", "range": {"min": 64, "max": 96}, "from": "observed"}
    assert "could not read" in read(tmp_path / "out", "torn")["unread"][0]["why"]

    benchmark = tmp_path / "cccl/cub/benchmarks/bench/toy/sum.cu"
    benchmark.parent.mkdir(parents=True)
    benchmark.write_text("// %RANGE% TUNE_THREADS tpb 32:512:32\n// %RANGE% TUNE_VEC_POW2 vec 0:2:1\n")
    extract(tmp_path / "cccl", tmp_path / "out")
    parameters = read(tmp_path / "out", "toy")["parameters"]
    assert parameters["threads"]["range"] == {"min": 32, "max": 512, "step": 32}
    assert (parameters["vec"]["values"], parameters["vec"]["from"]) == ([1, 2, 4], "%RANGE% in toy/sum.cu")
    assert parameters["items"]["from"] == "observed"


def test_bad_input_is_named(tmp_path):
    done = khone("spaces", "extract", "--cccl-root", tmp_path, "--out", tmp_path / "out")
    assert (done.returncode, "holds no tuning_*.cuh" in done.stderr, (tmp_path / "out").exists()) == (2, True, False)
    done = khone("spaces", "show", "redcue")
    assert (done.returncode, "'reduce'" in done.stderr) == (2, True)
