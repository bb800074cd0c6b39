"""How the loader and the computing groups of a specialised kernel hand tiles over. No other code touches a barrier.

This file is never imported. A kernel's file gets copies of the functions that it calls.

Each load has a ring of `DEPTH` slots. The loader and the groups run the same loops and branches, so all of them count
a ring's copies alike, and copy `n` lies in slot `n % DEPTH`. Each slot has two barriers:

    loader:   wait until `free` has ended phase n // DEPTH - 1,  start copy n,  whose landing ends a phase of `full`
    a group:  wait until `full` has ended phase n // DEPTH,      read it,       arrive at `free`, which counts groups

No race. A slot is read only after its copy has landed. It is written again only after every group has released it,
which a group does once its products on that slot have finished. A wait knows only a phase's parity. That is enough:
`full` cannot end its next phase before every group has released, nor `free` before the loader has copied again.

No deadlock. The loader copies in the program's order, and stalls only on a slot that holds an earlier copy. A ring
outside the innermost loops is released before its block ends. Any other has two slots or more, and is released at the
latest in its loop's next iteration. So when the loader stalls in iteration i, it has started every copy of iteration
i - 1, and the groups need no later one to release those of iteration i - 2.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper


@gluon.jit
def new_buffers(pointer, block, COUNT):
    dtype: gl.constexpr = pointer.dtype.element_ty
    layout: gl.constexpr = gl.NVMMASharedLayout.get_default_for([block[0], block[1]], dtype)
    return gl.allocate_shared_memory(dtype, [COUNT, block[0], block[1]], layout)


@gluon.jit
def new_barriers(COUNT, ARRIVALS):
    barriers = gl.allocate_shared_memory(gl.int64, [COUNT, 1], hopper.mbarrier.MBarrierLayout())
    for at in gl.static_range(COUNT):
        hopper.mbarrier.init(barriers.index(at), count=ARRIVALS)
    return barriers


@gluon.jit
def new_ring(pointer, block, DEPTH, PARTS, FILLERS, GROUPS):
    """The buffers, and for each slot a barrier that says it is full and one that says it is free."""
    return new_buffers(pointer, block, DEPTH * PARTS), new_barriers(DEPTH, FILLERS), new_barriers(DEPTH, GROUPS)


@gluon.jit
def slot(ring, n, part):
    DEPTH: gl.constexpr = ring[1].shape[0]
    return ring[0].index(n % DEPTH * (ring[0].shape[0] // DEPTH) + part)


@gluon.jit
def claim(ring, n):
    """Waits until every group has released the copy that this one replaces."""
    DEPTH: gl.constexpr = ring[1].shape[0]
    hopper.mbarrier.wait(ring[2].index(n % DEPTH), (n // DEPTH & 1) ^ 1)


@gluon.jit
def copy_tile(ring, n, descriptor, corners):
    """Copy n, by the TMA unit. It has a corner for each part."""
    claim(ring, n)
    full = ring[1].index(n % ring[1].shape[0])
    hopper.mbarrier.expect(full, len(corners) * descriptor.block_type.nbytes)
    for part in gl.static_range(len(corners)):
        target = slot(ring, n, part).reshape(descriptor.block_shape)
        hopper.tma.async_copy_global_to_shared(descriptor, corners[part], full, target)


@gluon.jit
def gather_tile(ring, n, pointers, masks):
    """Copy n, by every thread of the loader. The host has tested that rows and masks come in chunks of 16 bytes."""
    claim(ring, n)
    for part in gl.static_range(len(pointers)):
        mask = None if masks is None else masks[part]
        hopper.async_copy.async_copy_global_to_shared(slot(ring, n, part), pointers[part], mask)
    hopper.async_copy.mbarrier_arrive(ring[1].index(n % ring[1].shape[0]), increment_count=False)


@gluon.jit
def acquire(ring, n, part):
    """Waits until copy n has landed."""
    DEPTH: gl.constexpr = ring[1].shape[0]
    hopper.mbarrier.wait(ring[1].index(n % DEPTH), n // DEPTH & 1)
    return slot(ring, n, part)


@gluon.jit
def held(buffer, ring, n, part):
    """Copy n, in a later branch or loop. If two of those shared its address, ptxas 12.8 might set that in only one."""
    if ring[1].shape[0] == 1:
        return buffer
    else:
        same = gl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [n], gl.int32, is_pure=False, pack=1)
        return slot(ring, same, part)


@gluon.jit
def release(ring, n, exists=True):
    hopper.mbarrier.arrive(ring[2].index(gl.maximum(n, 0) % ring[2].shape[0]), pred=exists)


@gluon.jit
def new_descriptor(pointer, shape, strides, block):
    layout: gl.constexpr = gl.NVMMASharedLayout.get_default_for(block, pointer.dtype.element_ty)
    return hopper.tma.make_tensor_descriptor(pointer, shape, strides, block, layout=layout)


@gluon.jit
def store_tile(descriptor, corner, buffer, tile):
    """Through a buffer of the group's own, once the store before this one has read it."""
    hopper.tma.store_wait(0)
    buffer.store(tile.to(buffer.dtype))
    hopper.fence_async_shared()
    hopper.tma.async_copy_shared_to_global(descriptor, corner, buffer.reshape(descriptor.block_shape))


@gluon.jit
def store_wide_tile(descriptor, corner, buffer, tile):
    """In two halves, if the buffer takes only one. That leaves the rings more room."""
    COLUMNS: gl.constexpr = buffer.shape[1]
    if tile.shape[1] == COLUMNS:
        store_tile(descriptor, corner, buffer, tile)
    else:
        left, right = gl.split(tile.to(buffer.dtype).reshape([tile.shape[0], 2, COLUMNS]).permute((0, 2, 1)))
        store_tile(descriptor, corner, buffer, left)
        column = [corner[-1] + COLUMNS]
        store_tile(descriptor, corner[:-1] + column, buffer, right)


@gluon.jit
def staged(tile, DEPTH_AXIS):
    """An operand in shared memory, contiguous along the axis that the product sums over."""
    layout: gl.constexpr = gl.NVMMASharedLayout.get_default_for(tile.shape, tile.dtype, transposed=DEPTH_AXIS == 0)
    buffer = gl.allocate_shared_memory(tile.dtype, tile.shape, layout, tile)
    hopper.fence_async_shared()
    return buffer


@gluon.jit
def as_operand(buffer, dtype, DEPTH_AXIS):
    """Hopper transposes only 16-bit operands, and casts none. Any other goes through registers first."""
    IS_ALONG: gl.constexpr = buffer.layout.transposed == (DEPTH_AXIS == 0)
    if buffer.dtype == dtype and (IS_ALONG or dtype.primitive_bitwidth == 16):
        return buffer
    else:
        layout: gl.constexpr = gl.BlockedLayout([4, 4], [4, 8], [gl.num_warps(), 1], [1, 0])
        return staged(buffer.load(layout).to(dtype), DEPTH_AXIS)


@gluon.jit
def accumulator(total, dtype):
    """For operands of this type. It only renames registers."""
    instruction: gl.constexpr = [16, min(total.shape[1], 256), 256 // dtype.primitive_bitwidth]
    return gl.convert_layout(total, gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], instruction))


@gluon.jit
def blank(shape, dtype):
    """Room for a product of operands of this type."""
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], [16, 8, 16])
    return gl.full(shape, 0, gl.int32 if dtype.is_int() else gl.float32, layout=layout)


@gluon.jit
def multiply(a, b, total, ADDS: gl.constexpr = True):
    """Starts `a @ b + total` on the tensor cores."""
    if b.dtype.primitive_bitwidth != 16:
        gl.static_assert(b.layout.transposed, "does not fit: only 16-bit operands can be transposed")
        if not isinstance(a, gl.tensor):
            gl.static_assert(not a.layout.transposed, "does not fit: only 16-bit operands can be transposed")
    if isinstance(total, gl.tensor):
        total = accumulator(total, b.dtype)
    if isinstance(a, gl.tensor):
        a = gl.convert_layout(a, gl.DotOperandLayout(0, total.type.layout, 32 // a.dtype.primitive_bitwidth))
    return hopper.warpgroup_mma(a, b, total, use_acc=ADDS, is_async=True)


@gluon.jit
def in_registers(tile, COLUMNS):
    """As the first operand of a product with so many columns."""
    layout: gl.constexpr = accumulator(blank([tile.shape[0], COLUMNS], tile.dtype), tile.dtype).type.layout
    return gl.convert_layout(tile, gl.DotOperandLayout(0, layout, 32 // tile.dtype.primitive_bitwidth))


@gluon.jit
def at_rest(total, dtype):
    """A total that stands where a running product is expected."""
    return hopper.warpgroup_mma_init(accumulator(total, dtype))


@gluon.jit
def after_the_last(product):
    """Waits for the product before this one."""
    return hopper.warpgroup_mma_init(hopper.warpgroup_mma_wait(1, deps=[product]))


@gluon.jit
def finished(product, layout, LATER: gl.constexpr = 0):
    """Waits for a product, but not for so many that were started after it."""
    return gl.convert_layout(hopper.warpgroup_mma_wait(LATER, deps=[product]), layout)


@gluon.jit
def tile_in(turn):
    """Odd turns take the tiles backwards, which evens out work that grows with the tile's number."""
    place, programs = gl.program_id(0), gl.num_programs(0)
    return turn * programs + gl.where(turn % 2 == 0, place, programs - 1 - place)


@gluon.jit
def turns_for(tiles):
    whole = tiles // gl.num_programs(0)
    return whole + (tile_in(whole) < tiles).to(gl.int32)
