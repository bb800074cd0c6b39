import torch
import triton
import triton.language as tl


@triton.jit
def guidance_factor(cond_p, uncond_p, factor_p, n, cfg, phi, STEP: tl.constexpr):
    sample = tl.program_id(0)
    cond_p += sample * n
    uncond_p += sample * n

    # Means first, then variances about them.
    cond_sum = tl.zeros([STEP], tl.float32)
    guided_sum = tl.zeros([STEP], tl.float32)
    for lo in range(0, n, STEP):
        at = lo + tl.arange(0, STEP)
        cond = tl.load(cond_p + at, mask=at < n, other=0.0)
        uncond = tl.load(uncond_p + at, mask=at < n, other=0.0)
        cond_sum += cond
        guided_sum += uncond + cfg * (cond - uncond)
    cond_mean = tl.sum(cond_sum) / n
    guided_mean = tl.sum(guided_sum) / n

    cond_sq = tl.zeros([STEP], tl.float32)
    guided_sq = tl.zeros([STEP], tl.float32)
    for lo in range(0, n, STEP):
        at = lo + tl.arange(0, STEP)
        cond = tl.load(cond_p + at, mask=at < n, other=0.0)
        uncond = tl.load(uncond_p + at, mask=at < n, other=0.0)
        dc = tl.where(at < n, cond - cond_mean, 0.0)
        dg = tl.where(at < n, uncond + cfg * (cond - uncond) - guided_mean, 0.0)
        cond_sq += dc * dc
        guided_sq += dg * dg

    ratio = tl.sqrt((tl.sum(cond_sq) / n + 1e-6) / (tl.sum(guided_sq) / n + 1e-6))
    tl.store(factor_p + sample, phi * ratio + 1 - phi)


@triton.jit
def euler_update(x_p, cond_p, uncond_p, factor_p, next_p, n, cfg, dt, STEP: tl.constexpr):
    sample = tl.program_id(1)
    at = tl.program_id(0) * STEP + tl.arange(0, STEP)
    cond = tl.load(cond_p + sample * n + at, mask=at < n)
    uncond = tl.load(uncond_p + sample * n + at, mask=at < n)
    velocity = (uncond + cfg * (cond - uncond)) * tl.load(factor_p + sample)
    tl.store(next_p + sample * n + at, tl.load(x_p + sample * n + at, mask=at < n) + dt * velocity, mask=at < n)


def run(latent, conditional, unconditional, guidance, rescale, step):
    latent, cond, uncond = latent.contiguous(), conditional.contiguous(), unconditional.contiguous()
    samples, n = latent.shape
    factor = torch.empty(samples, dtype=torch.float32, device=latent.device)
    result = torch.empty_like(latent)
    guidance_factor[(samples,)](cond, uncond, factor, n, guidance, rescale, STEP=4096, num_warps=8)
    euler_update[(triton.cdiv(n, 1024), samples)](latent, cond, uncond, factor, result, n, guidance, step, STEP=1024)
    return result
