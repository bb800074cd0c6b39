"""Before a loop that takes a tile's K largest one by one, keep only the K groups with the largest maxima.

    x = tl.load(p + cols)                        best = tl.max(tl.reshape(x, [BLOCK // GROUP, GROUP]), 1)
    for i in range(K):                           ...                  # places: those of the K best groups
        index = tl.argmax(x, 0)             ->   x = tl.load(p + places)
        x = tl.where(cols == index, -inf, x)     for i in range(K): ...

An element outside those groups has K others ahead of it. Both loops then pass over about √(K * BLOCK) elements. Valid
where the loop reads the tile only for its maximum and that value's first place; likewise for minima. K becomes a
constant.
"""

from dataclasses import dataclass, field

from search.ir.errors import NotApplicable
from search.ir.function import Carried, Loop
from search.ir.index import is_lane
from search.ir.kernel import Kernel
from search.ir.legality import disturber
from search.ir.operations import ELEMENTWISE
from search.ir.value import Value, closure, rebuilt
from search.moves.structural import structural
from search.rewrite.constants import can_be_constexpr
from search.rewrite.editor import ATOM
from search.rewrite.rewrite import Rewrite

# A tile that takes more operations than this is gathered from, and not computed again.
_MOST_REPEATED = 24


def _struck_tiles(kernel: Kernel) -> dict[str, Carried]:
    loops = filter(kernel.can_edit, kernel.loops)
    found = (
        (loop, at)
        for loop in loops
        for at in kernel.carried(loop)
        if at.next.op == "where" and at.value in at.next.inputs[1:]
    )
    # Of a loop's several, the one that it searches.
    searched = (
        pair
        for pair in found
        if any(user.op in ("max", "min", "argmax", "argmin") for user in kernel.users(pair[1].value))
    )
    return {kernel.label(loop): carried for loop, carried in searched}


@structural(
    "shortlist",
    "take a tile's k largest or smallest from its k best groups only",
    targets=_struck_tiles,
    otherwise="no loop strikes the largest or smallest element out of a tile",
    weight=3,
    retune=True,
)
def SHORTLIST(edit: Rewrite, tile: Carried) -> None:
    kernel, loop, shape = edit.kernel, tile.value.data, tile.value.shape or ()
    if len(shape) not in (1, 2):
        raise NotApplicable(f"{tile.name} is not a vector, or one for each row")
    places = edit.text(edit.fresh("short_places"))
    selection = _Selection(kernel, tile, places)
    changes = selection.read()
    if loop.bounds[0].literal != 0 or loop.bounds[2].literal != 1 or not can_be_constexpr(kernel, loop.bounds[1]):
        raise NotApplicable(f"the loop on line {loop.line} does not count to a number that the launch passes")
    edit.require_own(loop)
    edit.make_constexpr(loop.bounds[1])
    tl, triton, speller = edit.tl, edit.module("triton"), edit.speller(loop.node)
    count, *rows, width = (edit.static(at, loop.node, level=ATOM) for at in (loop.bounds[1], *shape))
    slots, group, best, groups, slot, turn, pick = map(
        edit.fresh, ("SLOTS", "GROUP", "group_best", "groups", "slots", "turn", "pick")
    )
    each, along, top, at = (
        "[None, :]" * len(rows),
        ", 1, keep_dims=True" * len(rows),
        f"{tl}.{selection.top}",
        places.data,
    )
    lead, size, runs = "".join(f"{side}, " for side in rows), f"{width} // {group}", f"[{'1, ' * len(rows)}{group}]"
    picking = [
        f"{pick} = {tl}.min({tl}.where({best} == {top}({best}{along}), {groups}, {size} - 1){along})",
        f"{at} = {tl}.where({slot} // {group} == {turn}, {pick} * {group}, {at})",
        f"{best} = {tl}.where({groups} == {pick}, {speller(selection.struck)}, {best})",
    ]
    narrowed = speller(_at_places(kernel, loop, tile.initial, places))
    edit.before(
        loop.node,
        f"{slots}: {tl}.constexpr = {triton}.next_power_of_2({count} or 1)",
        f"{group}: {tl}.constexpr = {triton}.next_power_of_2(int(({width} / {slots}) ** 0.5) // 2 + 1)",
        f"{best} = {top}({tl}.reshape({tile.name}, [{lead}{size}, {group}]), {len(rows) + 1})",
        f"{groups} = {tl}.arange(0, {size}){each}",
        f"{slot} = {tl}.arange(0, {slots} * {group}){each}",
        f"{at} = {tl}.zeros([{lead}{slots} * {group}], {tl}.int32)",
        edit.nested(f"for {turn} in range({count}):", "\n".join(picking)),
        f"{at} = {tl}.multiple_of({tl}.max_constancy({at}, {runs}), {runs}) + {slot} % {group}",
        f"{tile.name} = {narrowed}",
    )
    edit.substitute(changes)


def _bare(value: Value) -> Value:
    """Through added axes, and through the casts that leave a place as it is."""
    is_same = value.op == "expand" or (value.op == "cast" and value.dtype.is_index and value.inputs[0].dtype.is_index)
    return _bare(value.inputs[0]) if is_same else value


def _is_lane(kernel: Kernel, value: Value, width: Value) -> bool:
    atom = kernel.index.of(value).atom
    return (
        atom is not None and is_lane(atom) and atom.data == (0,) and kernel.index.size(atom) == kernel.index.of(width)
    )


@dataclass
class _Selection:
    """Reads a loop's uses of its tile, and says what each becomes once the tile holds only the elements at `places`."""

    kernel: Kernel
    tile: Carried
    places: Value
    top: str = "max"
    _changes: dict[Value, Value] = field(default_factory=dict)
    _known: set[Value] = field(default_factory=set)

    @property
    def struck(self) -> Value:
        return self.tile.next.inputs[2 if self.tile.next.inputs[1] is self.tile.value else 1]

    def read(self) -> dict[Value, Value]:
        kernel, tile, strike = self.kernel, self.tile.value, self.tile.next
        self.top = "max" if any(user.op in ("max", "argmax") for user in kernel.users(tile)) else "min"
        test, wanted = strike["condition"], "ne" if strike["x"] is tile else "eq"
        lanes = [
            lane
            for lane, index in (test.pairs() if test.op == wanted else ())
            if self._is_lane(lane) and self._is_first_place(index)
        ]
        if not (lanes and self.struck.number is not None):
            raise NotApplicable(
                f"line {kernel.function.line(strike)} does not put a constant in the first place of the {self.top}imum"
            )
        self._changes[strike] = rebuilt(strike, {lanes[0]: self.places}, lambda value: value in (strike, test))
        others = [
            user
            for user in kernel.users(tile)
            if user is not strike and user not in self._known and user.data != "dtype"
        ]
        others += [user for user in kernel.users(strike) if user is not tile]
        for user in (user for user in others if user.inputs[0] is not tile or not self._is_top(user)):
            raise NotApplicable(f"line {kernel.function.line(user)} needs all of {self.tile.name}")
        return self._changes

    def _is_lane(self, value: Value) -> bool:
        return _is_lane(self.kernel, value, (self.tile.value.shape or ())[-1])

    def _reduces(self, value: Value, op: str, *options: str) -> bool:
        is_along_rows = value.op == op and (axis := value.get("axis")) and axis.literal == self.tile.value.rank - 1
        return bool(is_along_rows) and set(value.names) - {"input", "axis", "keep_dims"} == set(options)

    def _is_top(self, value: Value) -> bool:
        return self._reduces(value, self.top) and value["input"] is self.tile.value

    def _is_first_place(self, index: Value) -> bool:
        tile, found = self.tile.value, _bare(index)
        both = found.inputs[0] if found.op == "item" and found.inputs[1].literal == 1 else found
        is_pair = both is not found and self._reduces(both, self.top, "return_indices")
        if (is_pair or self._reduces(found, f"arg{self.top}")) and both["input"] is tile:
            # A place in the shortlist is no longer a place in the tile.
            options = {name: both[name] for name in ("keep_dims",) if name in both.names}
            hits = tile.then("eq", tile.then(self.top, both["axis"], keep_dims=True))
            place = hits.then("where", self.places, (tile.shape or ())[-1] - 1).then("min", both["axis"], **options)
            self._changes[both] = (
                tile.table.make("tuple", tile.then(self.top, both["axis"], **options), place) if is_pair else place
            )
            self._known.add(both)
            return True
        chosen = found["input"] if self._reduces(found, "min") else found
        if chosen is found or chosen.op != "where" or chosen["y"].shape != () or not self._is_lane(chosen["x"]):
            return False
        hits = chosen["condition"]
        top = hits.beside(tile) if hits.op == "eq" else None
        if not (
            top
            and self._is_top(_bare(top))
            and self.kernel.users(hits) == [chosen]
            and self.kernel.users(chosen) == [found]
        ):
            return False
        self._changes[chosen] = hits.then("where", self.places, chosen["y"])
        self._known.add(hits)
        return True


def _at_places(kernel: Kernel, loop: Loop, tile: Value, places: Value) -> Value:
    """The tile's elements at these places: computed again where that goes element by element, and else gathered."""
    width = (tile.shape or ())[-1]

    def opens(value: Value) -> bool:
        """Under a reduction, the whole tile is still meant."""
        return (value.shape or ())[-1:] == (width,) and not _is_lane(kernel, value, width)

    wide = [
        at
        for at in closure([tile], lambda value: value.inputs if opens(value) else ())
        if (at.shape or ())[-1:] == (width,)
    ]
    steps = list(filter(opens, wide))
    is_plain = all(at.op in ELEMENTWISE or at.op == "load" or (at.op == "expand" and at.data == (0,)) for at in steps)
    is_disturbed = any(
        disturber(kernel, at, (kernel.function.first[at], loop.span[0])) for at in steps if at.op == "load"
    )
    if not is_plain or is_disturbed or sum(len(kernel.users(at)) for at in steps) > _MOST_REPEATED:
        if tile.rank > 1:
            raise NotApplicable("its rows cannot be computed again, and a gather from them takes minutes to compile")
        return tile.then("gather", places, 0)
    changes = {value: places for value in wide if not opens(value)}
    for value in sorted(steps, key=lambda value: value.id):
        changes[value] = (
            changes[value.inputs[0]]
            if value.op == "expand"
            else value.with_inputs(changes.get(at, at) for at in value.inputs)
        )
    return changes[tile]
