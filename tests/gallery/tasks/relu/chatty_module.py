import torch
import triton
import triton.language as tl

torch.manual_seed(0)
torch.backends.cuda.matmul.allow_tf32 = True
print("loading")


@triton.jit
def kernel(p, n, B: tl.constexpr = 1024):
    i = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(p + i, 0.0, mask=(i < n) & (tl.load(p + i, mask=i < n) < 0))


class ModelNew(torch.nn.Module):
    def forward(self, x):
        if not x.is_cuda:
            raise ValueError("expected a CUDA tensor")
        copy = x.clone()
        kernel[((x.numel() + 1023) // 1024,)](copy, x.numel())
        return copy


run = ModelNew().cuda().eval()

if __name__ == "__main__":
    raise SystemExit(run(torch.randn(8, device="cuda")))
