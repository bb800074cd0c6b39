"""Makes a generated kernel read like a written one: no aliases or dead lines, and a formula to a line.

tmp3 = tl.full([1], 0.5, tl.float32)
tmp4 = tmp0 * tmp3                      ->   tl.store(out_ptr + xindex, x * 0.5, xmask)
tl.store(out_ptr + x2, tmp4, xmask)
"""

import ast
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial

from harness.draft.trees import assigned, blocks, callee, expression, reads, rewritten, statement, substituted, writes

_LONGEST, _WIDTH, _SHARED_FROM = 88, 140, 24
_TEMPORARY = re.compile(r"tmp\d+")
_EFFECTS = re.compile(r"tl\.(store|atomic_\w+|device_\w+|debug_barrier)|.*lookback.*")
_STAYS = re.compile(r"tl\.(load|sum|dot|reduce|associative_scan)|triton_helpers\..*")
_WITH_SCALARS = ("tl.where", "tl.maximum", "tl.minimum")


def tidy(kernel: ast.FunctionDef) -> None:
    for _ in range(3):
        _drop_dead(kernel)
        for block in list(blocks(kernel)):
            _fold(kernel, block)
    rewritten(kernel, _plain_constants)
    scalars = {at.arg for at in kernel.args.args}
    rewritten(kernel, lambda node: _cast_of_a_number(node, scalars))
    numbers = itertools.count(1)
    for block in list(blocks(kernel)):
        while _share(block, scalars, numbers):
            pass


def _share(block: list[ast.stmt], scalars: set[str], numbers: Iterator[int]) -> bool:
    """Give a name to the longest index that several long lines spell out, if there is one."""
    lines = [at for at in block if not hasattr(at, "body") and len(ast.unparse(at)) > _WIDTH]
    parts = (node for line in lines for node in ast.walk(line) if isinstance(node, ast.BinOp))
    counts = Counter(
        text for node in parts if _is_index(node, scalars) and len(text := ast.unparse(node)) > _SHARED_FROM
    )
    for text in sorted((text for text, count in counts.items() if count > 1), key=len, reverse=True):
        holders = [at for at, line in enumerate(block) if line in lines and text in map(ast.unparse, ast.walk(line))]
        changed = {name for line in block[holders[0] : holders[-1] + 1] for name in writes(line)}
        if changed.isdisjoint(reads(expression(text))):
            name = f"offset{next(numbers)}"
            for at in holders:
                rewritten(block[at], partial(_named, text, name))
            block.insert(holders[0], statement(f"{name} = {text}"))
            return True
    return False


def _is_index(node: ast.BinOp, scalars: set[str]) -> bool:
    names = set(reads(node))
    return not (names <= scalars or any(re.search(r"ptr|tmp|^tl$|^[A-Z]$", name) for name in names))


def _named(text: str, name: str, node: ast.AST) -> ast.expr | None:
    return expression(name) if isinstance(node, ast.BinOp) and ast.unparse(node) == text else None


def _drop_dead(kernel: ast.FunctionDef) -> None:
    while True:
        needed = set(reads(kernel))
        dead = {
            at
            for block in blocks(kernel)
            for at in block
            if (pair := assigned(at)) and pair[0] not in needed and not _calls(at, _EFFECTS)
        }
        if not dead:
            return
        for block in list(blocks(kernel)):
            block[:] = [at for at in block if at not in dead] or [ast.Pass()]


def _fold(kernel: ast.FunctionDef, block: list[ast.stmt]) -> None:
    """A value moves to where it is read, if all of those places follow it in its own block."""
    everywhere, stores = Counter(reads(kernel)), Counter(writes(kernel))
    read, written = {at: Counter(reads(at)) for at in block}, {at: set(writes(at)) for at in block}
    for source in list(block):
        if not (pair := assigned(source)) or stores[pair[0]] > 1:
            continue
        (name, value), later = pair, block[block.index(source) + 1 :]
        readers = [at for at in later if read[at][name]]
        if not readers or sum(read[at][name] for at in readers) != everywhere[name]:
            continue
        between = later[: later.index(readers[-1]) + (assigned(readers[-1]) is None)]
        if any(not written[at].isdisjoint(read[source]) for at in between):
            continue
        is_free = isinstance(value, ast.Name) or (_TEMPORARY.fullmatch(name) and _number(value))
        is_once = everywhere[name] == 1 and _TEMPORARY.fullmatch(name) and not hasattr(readers[0], "body")
        is_short = is_once and len(ast.unparse(value)) + len(ast.unparse(readers[0])) <= _LONGEST
        if is_free or (is_short and not (_calls(value, _STAYS) or _calls(value, _EFFECTS))):
            block.remove(source)
            everywhere.subtract(read[source])
            for at in readers:
                everywhere.subtract(read[at])
                read[at] = Counter(reads(substituted(at, {name: value})))
                everywhere.update(read[at])


def _calls(node: ast.AST, pattern: re.Pattern[str]) -> bool:
    return any(pattern.fullmatch(callee(at)) for at in ast.walk(node))


def _number(node: ast.AST) -> ast.expr | None:
    """That of `tl.full([1, 1], 0.5, tl.float32)`."""
    match node:
        case ast.Call(_, [ast.List(sizes), number, _]) if callee(node) == "tl.full" and set(reads(number)) <= {"float"}:
            return number if all(getattr(size, "value", 0) == 1 for size in sizes) else None
    return None


def _plain_constants(node: ast.AST) -> None:
    """A literal takes the type of the tile beside it, which Inductor has already cast to the constant's."""

    def plain(operand: ast.expr, other: ast.expr) -> ast.expr:
        is_usual = isinstance(operand, ast.Call) and ast.unparse(operand.args[-1:]) in ("tl.float32", "tl.int32")  # type: ignore[arg-type]
        has_tile = any(_TEMPORARY.fullmatch(name) for name in reads(other))
        return (_number(operand) if is_usual and has_tile else None) or operand

    match node:
        case ast.BinOp(left, _, right):
            node.left, node.right = plain(left, right), plain(right, left)
        case ast.Compare(left, _, [right]):
            node.left, node.comparators = plain(left, right), [plain(right, left)]
        case ast.Call(_, [*first, left, right]) if callee(node) in _WITH_SCALARS:
            node.args = [*first, plain(left, right), plain(right, left)]


def _cast_of_a_number(node: ast.AST, scalars: set[str]) -> ast.expr | None:
    """An argument that Triton compiles in is a plain integer, with no `to`."""
    match node:
        case ast.Call(ast.Attribute(value, "to"), [dtype], []) if set(reads(value)) <= scalars:
            return expression(f"tl.cast({ast.unparse(value)}, {ast.unparse(dtype)})")
    return None
