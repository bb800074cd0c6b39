import torch
import triton
import triton.language as tl


@triton.jit
def loss_kernel(logits, labels, losses, V, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    logits += row.to(tl.int64) * V
    cols = tl.arange(0, BLOCK)
    z = tl.load(logits + cols, mask=cols < V, other=-float("inf")).to(tl.float32)
    top = tl.max(z)
    chosen = tl.load(logits + tl.load(labels + row)).to(tl.float32)
    tl.store(losses + row, top + tl.log(tl.sum(tl.exp(z - top))) - chosen)


class Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, labels):
        losses = torch.empty(len(labels), dtype=torch.float32, device=logits.device)
        block = triton.next_power_of_2(logits.shape[1])
        loss_kernel[(len(labels),)](logits, labels, losses, logits.shape[1], block, num_warps=16 if block > 4096 else 4)
        return losses


def run(logits, labels):
    return Loss.apply(logits, labels)
