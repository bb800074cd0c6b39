import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma, warpgroup_mma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor


@gluon.jit
def product(a_desc, b_desc, c_ptr, M, N, K, BUFFERS: gl.constexpr):
    BM: gl.constexpr = a_desc.block_type.shape[0]
    BK: gl.constexpr = a_desc.block_type.shape[1]
    BN: gl.constexpr = b_desc.block_type.shape[1]
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], [16, BN, 16])
    a_tiles = gl.allocate_shared_memory(a_desc.dtype, [BUFFERS, BM, BK], a_desc.layout)
    b_tiles = gl.allocate_shared_memory(b_desc.dtype, [BUFFERS, BK, BN], b_desc.layout)
    landed = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(landed, count=1)
    top, left = gl.program_id(0) * BM, gl.program_id(1) * BN
    total = gl.zeros([BM, BN], gl.float32, layout)
    for step in range(gl.cdiv(K, BK)):
        a, b = a_tiles.index(step % BUFFERS), b_tiles.index(step % BUFFERS)
        mbarrier.expect(landed, a_desc.block_type.nbytes + b_desc.block_type.nbytes)
        tma.async_copy_global_to_shared(a_desc, [top, step * BK], landed, a)
        tma.async_copy_global_to_shared(b_desc, [step * BK, left], landed, b)
        mbarrier.wait(landed, step & 1)
        total = warpgroup_mma(a, b, total)
    rows = top + gl.arange(0, BM, gl.SliceLayout(1, layout))
    cols = left + gl.arange(0, BN, gl.SliceLayout(0, layout))
    gl.store(c_ptr + rows[:, None] * N + cols[None, :], total, (rows[:, None] < M) & (cols[None, :] < N))


def padded(x):
    """A descriptor's rows begin at multiples of 16 bytes."""
    wide = x.new_zeros(x.shape[0], triton.cdiv(x.shape[1], 8) * 8)
    wide[:, : x.shape[1]] = x
    return wide[:, : x.shape[1]]


def run(a, b):
    (M, K), N = a.shape, b.shape[1]
    c = torch.empty(M, N, dtype=a.dtype, device=a.device)
    ROWS, COLUMNS, DEPTH = 64, 64, 32
    a_block, b_block = [ROWS, DEPTH], [DEPTH, COLUMNS]
    a_desc = TensorDescriptor.from_tensor(
        padded(a), a_block, gl.NVMMASharedLayout.get_default_for(a_block, gl.bfloat16)
    )
    b_desc = TensorDescriptor.from_tensor(
        padded(b), b_block, gl.NVMMASharedLayout.get_default_for(b_block, gl.bfloat16)
    )
    product[(triton.cdiv(M, ROWS), triton.cdiv(N, COLUMNS))](a_desc, b_desc, c, M, N, K, BUFFERS=2)
    return c
