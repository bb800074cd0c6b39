"""The moves. A new one is a new file here, and one line in `MOVES`."""

from search.ir.errors import NotApplicable
from search.moves import (
    align,
    collapse,
    constexpr,
    dependent_launch,
    descriptors,
    dot_accumulate,
    dot_tiles,
    drop_copy,
    drop_masks,
    exp2,
    fuse_bias,
    fuse_kernels,
    fuse_torch,
    group_load,
    grouped,
    hoist,
    hoist_cast,
    int64,
    knob,
    late_scale,
    loop_settings,
    lossy,
    one_pass,
    persistent,
    pin_config,
    plain_pointers,
    realign,
    reciprocal,
    relayout,
    reuse_loads,
    roll,
    rows,
    shortlist,
    skip_mask,
    specialize_warps,
    split_dot,
    split_k,
    split_loop,
    tile_row,
    transpose,
    vector_accumulator,
    while_to_for,
    whole_row,
)
from search.moves.action import KNOBS, Action
from search.moves.move import Move

MOVES: list[Move] = [
    *knob.KNOB_MOVES,
    pin_config.PIN_CONFIG,
    plain_pointers.PLAIN_POINTERS,
    constexpr.CONSTEXPR,
    align.ALIGN,
    drop_masks.DROP_MASKS,
    while_to_for.WHILE_TO_FOR,
    roll.ROLL,
    loop_settings.PIPELINE,
    loop_settings.UNROLL,
    loop_settings.FLATTEN,
    collapse.COLLAPSE,
    whole_row.WHOLE_ROW,
    tile_row.TILE_ROW,
    realign.REALIGN,
    reuse_loads.REUSE_LOADS,
    rows.ROWS,
    persistent.TILE_RUN,
    persistent.PERSISTENT,
    grouped.GROUPED,
    vector_accumulator.VECTOR_ACCUMULATOR,
    shortlist.SHORTLIST,
    hoist.HOIST,
    group_load.GROUP_LOAD,
    transpose.TRANSPOSE,
    descriptors.DESCRIPTORS,
    dot_accumulate.DOT_ACCUMULATE,
    split_dot.SPLIT_DOT,
    exp2.EXP2,
    late_scale.LATE_SCALE,
    reciprocal.RECIPROCAL,
    int64.INT64,
    drop_copy.DROP_COPY,
    fuse_bias.FUSE_BIAS,
    fuse_kernels.FUSE_KERNELS,
    fuse_torch.FUSE_TORCH,
    split_k.SPLIT_K,
    hoist_cast.HOIST_CAST,
    relayout.RELAYOUT,
    dot_tiles.DOT_TILES,
    one_pass.ONE_PASS,
    split_loop.SPLIT_LOOP,
    skip_mask.SKIP_MASK,
    dependent_launch.DEPENDENT_LAUNCH,
    specialize_warps.SPECIALIZE_WARPS,
    lossy.TF32,
    lossy.APPROXIMATE,
]


def allowed(structural: bool = True, lossy: bool = False, capability: int | None = None) -> tuple[Move, ...]:
    """`capability` is that of the GPU that judges, if there is one."""
    usable = (move for move in MOVES if move.capability in (None, capability))
    return tuple(move for move in usable if (structural or not move.structural) and (lossy or not move.lossy))


def replay(action: Action, source: str) -> str:
    """Take an action, which may have been recorded on another file. Raises `NotApplicable` if it is not legal here."""
    if action.target == KNOBS:
        return knob.set_knobs(source, action)
    if not (move := next((move for move in MOVES if move.name == action.move), None)):
        raise NotApplicable(f"there is no move called {action.move}")
    return move.take(source, action)


__all__ = ["MOVES", "Action", "Move", "NotApplicable", "allowed", "replay"]
