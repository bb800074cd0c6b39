import triton
import triton.language as tl


@triton.jit
def update_moments(grad_ptr, exp_avg_ptr, exp_avg_sq_ptr, beta1, beta2, n_elements, BLOCK_SIZE: tl.constexpr):
    offsets = tl.program_id(axis=0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = offsets < n_elements
    grad = tl.load(grad_ptr + offsets, mask=mask)
    exp_avg = tl.load(exp_avg_ptr + offsets, mask=mask)
    exp_avg_sq = tl.load(exp_avg_sq_ptr + offsets, mask=mask)
    tl.store(exp_avg_ptr + offsets, beta1 * exp_avg + (1 - beta1) * grad, mask=mask)
    tl.store(exp_avg_sq_ptr + offsets, beta2 * exp_avg_sq + (1 - beta2) * grad * grad, mask=mask)


@triton.jit
def update_param(
    param_ptr, exp_avg_ptr, exp_avg_sq_ptr, lr, decay, eps, bias1, bias2, n_elements, BLOCK_SIZE: tl.constexpr
):
    offsets = tl.program_id(axis=0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = offsets < n_elements
    param = tl.load(param_ptr + offsets, mask=mask)
    m_hat = tl.load(exp_avg_ptr + offsets, mask=mask) / bias1
    v_hat = tl.load(exp_avg_sq_ptr + offsets, mask=mask) / bias2
    param = param * (1 - lr * decay) - lr * m_hat / (tl.sqrt(v_hat) + eps)
    tl.store(param_ptr + offsets, param, mask=mask)


def run(param, grad, mean, variance, step, lr, beta1, beta2, eps, decay):
    assert param.is_contiguous() and mean.is_contiguous() and variance.is_contiguous(), "updated in place"
    n_elements = param.numel()

    def grid(meta):
        return (triton.cdiv(n_elements, meta["BLOCK_SIZE"]),)

    update_moments[grid](grad.contiguous(), mean, variance, beta1, beta2, n_elements, BLOCK_SIZE=1024)
    bias1, bias2 = 1 - beta1**step, 1 - beta2**step
    update_param[grid](param, mean, variance, lr, decay, eps, bias1, bias2, n_elements, BLOCK_SIZE=1024)
