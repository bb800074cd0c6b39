import torch
import triton
import triton.language as tl


@triton.jit
def causal_conv3d_igemm(
    inp,
    wgt,
    bias,
    out,
    n_voxels,
    T,
    H,
    W,
    C_IN,
    C_OUT,
    BLK_VOX: tl.constexpr,
    BLK_OC: tl.constexpr,
    BLK_IC: tl.constexpr,
):
    # Implicit GEMM: rows are output voxels, columns are output channels.
    vox = tl.program_id(0) * BLK_VOX + tl.arange(0, BLK_VOX)
    oc = tl.program_id(1) * BLK_OC + tl.arange(0, BLK_OC)
    ow = vox % W
    oh = (vox // W) % H
    ot = (vox // (W * H)) % T

    acc = tl.zeros((BLK_VOX, BLK_OC), dtype=tl.float32)
    for tap in range(27):
        dt = tap // 9 - 2
        dh = (tap // 3) % 3 - 1
        dw = tap % 3 - 1
        inside = (vox < n_voxels) & (ot + dt >= 0) & (oh + dh >= 0) & (oh + dh < H) & (ow + dw >= 0) & (ow + dw < W)
        src = vox + (dt * H + dh) * W + dw
        for ic0 in range(0, C_IN, BLK_IC):
            ic = ic0 + tl.arange(0, BLK_IC)
            a = tl.load(inp + src[:, None] * C_IN + ic[None, :], inside[:, None] & (ic[None, :] < C_IN), 0.0)
            w_mask = (oc[None, :] < C_OUT) & (ic[:, None] < C_IN)
            b = tl.load(wgt + (oc[None, :] * 27 + tap) * C_IN + ic[:, None], w_mask, 0.0)
            acc += tl.dot(a, b)

    acc += tl.load(bias + oc, oc < C_OUT, 0.0)[None, :]
    tl.store(out + vox[:, None] * C_OUT + oc[None, :], acc, (vox[:, None] < n_voxels) & (oc[None, :] < C_OUT))


def run(x, weight, bias):
    x, weight, bias = x.contiguous(), weight.contiguous(), bias.contiguous()
    B, T, H, W, C_IN = x.shape
    C_OUT = weight.shape[0]
    out = torch.empty((B, T, H, W, C_OUT), dtype=x.dtype, device=x.device)
    n_voxels = B * T * H * W
    config = {"BLK_VOX": 64, "BLK_OC": 64, "BLK_IC": 32}
    grid = (triton.cdiv(n_voxels, config["BLK_VOX"]), triton.cdiv(C_OUT, config["BLK_OC"]))
    causal_conv3d_igemm[grid](x, weight, bias, out, n_voxels, T, H, W, C_IN, C_OUT, **config)
    return out
