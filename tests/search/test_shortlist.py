import shutil
from pathlib import Path

import pytest

from harness import load_task
from tests.gallery.case import edited
from tests.search.test_structural import MOVE, SOURCE, assert_right, moved

SEED = SOURCE["topk"]
FIRST_PLACE = "tl.min(tl.where(x == value, cols, BLOCK), axis=0)"
STRIKE = 'x = tl.where(cols == index, -float("inf"), x)'
LOOP = "# Take the largest"
SPELLINGS = {
    "max and min": SEED,
    "argmax": edited(SEED, FIRST_PLACE, "tl.argmax(x, 0)"),
    "both at once": edited(
        SEED,
        "value = tl.max(x, axis=0)",
        "value, index = tl.max(x, 0, return_indices=True)",
        f"index = {FIRST_PLACE}",
        "",
    ),
    "named tests, turned round": edited(
        SEED,
        *(f"index = {FIRST_PLACE}", "hit = value == x\n        index = tl.where(hit, cols, N).min()"),
        *(STRIKE, "others = index != tl.arange(0, BLOCK)\n        x = tl.where(others, x, float('-inf'))"),
    ),
    "smallest of the negated": edited(
        SEED,
        *(LOOP, f"x = -x\n    {LOOP}", "value = tl.max(x, axis=0)", "value = -tl.min(x, axis=0)"),
        *(FIRST_PLACE, "tl.argmin(x, 0)", STRIKE, STRIKE.replace("-float", "float")),
    ),
    "not element by element": edited(SEED, LOOP, f"x = tl.reshape(x, [BLOCK])\n    {LOOP}"),
    "overwritten in memory": edited(SEED, LOOP, f"tl.store(x_ptr + row * N + cols, x, cols < N)\n    {LOOP}"),
    "its variables used again": edited(SEED, LOOP, f"row += 0\n    {LOOP}"),
    "its places used for another tile": edited(
        SEED, "K + i, index)", "K + i, tl.sum(tl.where(cols == index, cols, 0)))"
    ),
    "computed": edited(
        SEED, LOOP, f"top = tl.max(x)\n    x = x.to(tl.float32)\n    x = tl.minimum(x, top)\n    {LOOP}"
    ),
}


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    """Top-k of a few dozen distinct values, so that ties span the groups and the k-th place."""
    folder = shutil.copytree(Path(load_task("topk").path).parent, tmp_path_factory.mktemp("tied") / "topk")
    (folder / "task.py").write_text(
        edited((folder / "task.py").read_text(), "device=device)", "device=device).mul(3).ceil()")
    )
    return load_task(folder)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.slow
def test_a_shortlist_keeps_the_values_and_the_order_of_ties(tied, device):
    chains = [(name, "shortlist") for name in SPELLINGS] + [
        ("argmax", "rows shortlist"),
        ("computed", "rows shortlist"),
    ]
    assert "minutes to compile" in MOVE["shortlist"].why_not(moved(SPELLINGS["overwritten in memory"], "rows"))
    gathering = [name for name in SPELLINGS if "tl.gather" in moved(SPELLINGS[name], "shortlist")]
    assert gathering == ["not element by element", "overwritten in memory"]
    assert_right(tied, {chain: moved(SPELLINGS[chain[0]], chain[1]) for chain in chains}, device)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ((FIRST_PLACE, "tl.max(tl.where(x == value, cols, -1), axis=0)"), "first place"),
        ((FIRST_PLACE, "tl.argmax(x, 0, tie_break_left=False)"), "first place"),
        ((FIRST_PLACE, "tl.argmin(x, 0)"), "first place"),
        ((STRIKE, "x = tl.where(cols == index, value / 2, x)"), "a constant"),
        (("K + i, value)", "K + i, value / tl.sum(x))"), "needs all of x"),
        ((STRIKE, f"{STRIKE}\n    tl.store(values_ptr, tl.max(x))"), "needs all of x"),
        ((STRIKE, f"{STRIKE}\n        tl.store(values_ptr, tl.max(x))"), "needs all of x"),
        (("range(K)", "range(K + row)"), "does not count"),
    ],
)
def test_no_shortlist_where_the_rest_of_the_tile_matters(change, says):
    assert says in MOVE["shortlist"].why_not(edited(SEED, *change))
