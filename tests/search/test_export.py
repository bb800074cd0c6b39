from types import SimpleNamespace

from search.export.best import Winner, compose

SOURCE = """\
\"\"\"A docstring.\"\"\"
import math

calls = 0


def helper(x):
    global calls
    calls += 1
    return {}  # kept


def run({}):
    return helper(x), calls, math.inf


if __name__ == "__main__":
    raise SystemExit
"""


def composed(parameters, signatures):
    winners = [Winner(SOURCE.format(n + 1, parameters), signature, "a note") for n, signature in enumerate(signatures)]
    source = compose(SOURCE.format(0, parameters), winners, "run", ["a header\nwith a line break"])
    exec(source, namespace := {"__name__": "best"})
    return source, namespace["run"]


def tensor(*shape):
    return SimpleNamespace(shape=shape)


def test_each_shape_gets_its_winner_and_any_other_the_seed():
    source, run = composed("x, k", [((2, 3), 5), ((2, 3), 6)])
    results = [run(tensor(2, 3), 5), run(tensor(2, 3), k=6), run(tensor(2, 4), 5), run(tensor(2, 3), 5)]
    assert [result[:2] for result in results] == [(1, 1), (2, 1), (0, 1), (1, 2)]
    assert (source.count("# kept"), source.count("import math")) == (3, 1)


def test_an_entry_with_defaults_keeps_them():
    _, run = composed("x, eps=1e-6", [((2, 3),)])
    assert [run(tensor(2, 3))[0], run(tensor(2, 3), eps=1)[0], run(tensor(9))[0]] == [1, 1, 0]


def test_with_no_winner_the_seed_comes_back():
    seed = SOURCE.format(0, "x")
    assert compose(seed, [Winner(seed, ((1,),), "")], "run", ["a header"]) == f"# a header\n\n{seed}"
