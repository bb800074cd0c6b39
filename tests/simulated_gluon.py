"""The part of Gluon that `specialize_warps` writes, on Triton's interpreter, with the hardware's freedom in timing.

Partitions take turns at random, and each asynchronous copy lands at a random later moment. A read of a buffer that is
being written, a write to one that a product still reads, and a deadlock are errors. Layouts are left to the compiler.
"""

from functools import partial
from random import Random
from types import SimpleNamespace

import numpy as np
import triton
import triton.language as tl
from greenlet import getcurrent, greenlet

RANDOM = Random(0)
LAUNCHES = []
_in_flight = []


def _pause(until=lambda: True):
    getcurrent().parent.switch(until)


class _Cell:
    def __init__(self):
        self.tile, self.readers = None, 0

    def read(self):
        assert self.tile is not None, "race: a buffer is read before its copy has landed"
        return self.tile

    def clear(self):
        assert not self.readers, "race: a buffer is written while it is still being read"
        self.tile = None


class _Buffer:
    def __init__(self, dtype, shape, transposed=False, cell=None, is_turned=False):
        self.dtype, self.shape, self.layout = dtype, list(map(int, shape)), SimpleNamespace(transposed=transposed)
        self.cell, self._is_turned, self._parts = cell or _Cell(), is_turned, {}

    def index(self, at):
        assert 0 <= int(at) < self.shape[0]
        return self._parts.setdefault(int(at), _Buffer(self.dtype, self.shape[1:]))

    def permute(self, order):
        return _Buffer(self.dtype, self.shape[::-1], not self.layout.transposed, self.cell, not self._is_turned)

    def reshape(self, shape):
        assert list(map(int, shape[-2:])) == self.shape and not self._is_turned
        return self

    def load(self, layout):
        return tl.trans(self.cell.read()) if self._is_turned else self.cell.read()

    def store(self, tile):
        assert (list(map(int, tile.shape)), tile.dtype) == (self.shape, self.dtype)
        self.cell.clear()
        self.cell.tile = tile


def _allocate(dtype, shape, layout, value=None):
    buffer = _Buffer(dtype, shape, transposed=layout is True)
    if value is not None:
        buffer.store(value)
    return buffer


def _init(barrier, count):
    vars(barrier).update(count=int(count), missing=int(count), bytes=0, phase=0)


def _arrive(barrier, count=1, pred=True, nbytes=0):
    if pred:
        barrier.missing, barrier.bytes = barrier.missing - count, barrier.bytes + nbytes
        assert barrier.missing >= 0, "a barrier has more arrivals than it counts"
        if not (barrier.missing or barrier.bytes):
            barrier.missing, barrier.phase = barrier.count, barrier.phase + 1


def _bytes(buffer):
    return buffer.shape[0] * buffer.shape[1] * buffer.dtype.itemsize


def _descriptor(pointer, shape, strides, block, layout):
    own = tl.make_tensor_descriptor(pointer, shape, strides, block)
    size = SimpleNamespace(nbytes=int(np.prod(block)) * pointer.dtype.element_ty.itemsize)
    return SimpleNamespace(own=own, block_shape=block, block_type=size)


def _copy_in(descriptor, corner, barrier, target):
    def land():
        target.store(tl.reshape(descriptor.own.load(corner), target.shape))
        _arrive(barrier, 0, nbytes=-_bytes(target))

    target.cell.clear()
    _in_flight.append(land)


def _copy_out(descriptor, corner, source):
    def land():
        descriptor.own.store(corner, tl.reshape(source.cell.read(), descriptor.block_shape))
        source.cell.readers -= 1

    source.cell.readers += 1
    getcurrent().stores.append(source.cell)
    _in_flight.append(land)


def _wait_for_stores(pending):
    cells = getcurrent().stores
    _pause(lambda: not any(cell.readers for cell in cells))


def _gather(target, pointers, mask):
    chunk = 16 // target.dtype.itemsize
    places = pointers.handle.data.astype(np.int64).reshape(-1, chunk)
    inside = (
        np.ones_like(places, bool) if mask is None else tl.broadcast(pointers, mask)[1].handle.data.reshape(-1, chunk)
    )
    assert (inside == inside[:, :1]).all(), "a mask cuts a chunk"
    assert ((places - np.arange(chunk) * target.dtype.itemsize) == places[:, :1] // 16 * 16)[inside].all()
    target.cell.clear()
    getcurrent().gathered.append((target, tl.load(pointers) if mask is None else tl.load(pointers, mask, 0.0)))


def _arrive_after_gathers(barrier, increment_count):
    def land():
        for target, tile in tiles:
            target.store(tile)
        _arrive(barrier, threads)

    tiles, getcurrent().gathered, threads = getcurrent().gathered, [], 32 * getcurrent().warps
    _in_flight.append(land)


def _multiply(a, b, total, use_acc, is_async):
    assert (b.shape[0], int(a.shape[0]) % (16 * getcurrent().warps)) == (int(a.shape[1]), 0)
    cells = [at.cell for at in (a, b) if isinstance(at, _Buffer)]
    a, b = (at.load(None) if isinstance(at, _Buffer) else at for at in (a, b))
    total = getattr(total, "tile", total)
    running = SimpleNamespace(tile=tl.dot(a, b, total if use_acc else None, out_dtype=total.dtype), cells=cells)
    for cell in cells:
        cell.readers += 1
    getcurrent().products.append(running)
    return running


def _wait_for_products(later, deps):
    _pause()
    products = getcurrent().products
    while len(products) > later:
        for cell in products.pop(0).cells:
            cell.readers -= 1
    (product,) = deps
    is_running = any(product is at for at in products)
    return SimpleNamespace(tile=product.tile) if is_running else product.tile


def _specialize(partitions, warps, registers):
    waiting = {}
    for (function, arguments), own in zip(partitions, [LAUNCHES[-1], *warps], strict=True):
        plain = [at.value if isinstance(at, tl.constexpr) else at for at in arguments]
        partition = greenlet(lambda function=function, plain=plain: function(*plain))
        vars(partition).update(warps=int(own), products=[], stores=[], gathered=[])
        waiting[partition] = lambda: True
    # Each program favours another of them, so that any may run far ahead.
    pace = {key: RANDOM.choice([1, 30, 900]) for key in (*waiting, None)}
    while waiting:
        ready = [at for at, until in waiting.items() if until()] + [None] * bool(_in_flight)
        assert ready, "deadlock"
        if (turn := RANDOM.choices(ready, [pace[at] for at in ready])[0]) is None:
            _in_flight.pop(RANDOM.randrange(len(_in_flight)))()
        elif until := turn.switch():
            waiting[turn] = until
        else:
            assert turn.dead and not turn.products and not any(cell.readers for cell in turn.stores)
            del waiting[turn]
    assert not _in_flight, "a program ends before its copies do"


def _static_assert(test, reason):
    assert test, reason


def _convert(tile, layout):
    assert isinstance(tile, tl.tensor), "a product is read before it has finished"
    return tile


class _Language(SimpleNamespace):
    def __getattr__(self, name):
        return (lambda *_, **__: None) if name.endswith("Layout") else getattr(tl, name)


class _Kernel:
    def __init__(self, function):
        self._own = triton.jit(function)
        self.arg_names = self._own.arg_names

    def __call__(self, *args, **kwargs):
        return self._own(*args, **kwargs)

    def __getitem__(self, grid):
        return partial(self.run, grid=grid)

    def run(self, *args, grid, num_warps, warmup=False, **kwargs):
        LAUNCHES.append(num_warps)
        self._own[grid](*args, **kwargs)


tl.block_type.layout = None
gluon = SimpleNamespace(jit=lambda function=None, **_: _Kernel(function) if function else _Kernel)
gl = _Language(
    NVMMASharedLayout=SimpleNamespace(get_default_for=lambda block, dtype, transposed=False: bool(transposed)),
    allocate_shared_memory=_allocate,
    arange=lambda start, end, layout: tl.arange(start, end),
    full=lambda shape, value, dtype, layout: tl.full(shape, value, dtype),
    convert_layout=_convert,
    inline_asm_elementwise=lambda move, constraints, operands, *_, **__: operands[0],
    num_warps=lambda: getattr(getcurrent(), "warps", LAUNCHES[-1]),
    static_assert=_static_assert,
    warp_specialize=_specialize,
)
hopper = SimpleNamespace(
    mbarrier=SimpleNamespace(
        MBarrierLayout=lambda: None,
        init=_init,
        arrive=_arrive,
        expect=lambda barrier, nbytes: _arrive(barrier, nbytes=int(nbytes)),
        wait=lambda barrier, parity: _pause(lambda: barrier.phase % 2 != int(parity)),
    ),
    tma=SimpleNamespace(
        make_tensor_descriptor=_descriptor,
        async_copy_global_to_shared=_copy_in,
        async_copy_shared_to_global=_copy_out,
        store_wait=_wait_for_stores,
    ),
    async_copy=SimpleNamespace(async_copy_global_to_shared=_gather, mbarrier_arrive=_arrive_after_gathers),
    fence_async_shared=lambda: None,
    warpgroup_mma=_multiply,
    warpgroup_mma_init=lambda total: total if hasattr(total, "tile") else SimpleNamespace(tile=total),
    warpgroup_mma_wait=_wait_for_products,
)
