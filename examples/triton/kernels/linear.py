"""A linear layer with its bias and ReLU, in half precision: y = max(x × wᵀ + bias, 0)."""

import triton
import triton.language as tl

Half = tl.pointer_type(tl.float16)


# `m` may be any size, so no binary may assume anything of it.
@triton.jit(do_not_specialize=["m"])
def linear(
    y: Half,
    x: Half,
    w: Half,
    bias: Half,
    m: tl.int32,
    n: tl.int32,
    k: tl.int32,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """One block makes BM × BN of y. BN must divide n, and BK must divide k."""
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    columns = tl.program_id(1) * BN + tl.arange(0, BN)
    depths = tl.arange(0, BK)
    exists = rows[:, None] < m
    x_tile = x + rows[:, None] * k + depths[None, :]
    w_tile = w + columns[None, :] * k + depths[:, None]
    sums = tl.zeros((BM, BN), tl.float32)
    for _ in range(0, k, BK):
        sums = tl.dot(tl.load(x_tile, mask=exists, other=0.0), tl.load(w_tile), sums)
        x_tile += BK
        w_tile += BK
    sums = tl.maximum(sums + tl.load(bias + columns)[None, :], 0.0)
    tl.store(y + rows[:, None] * n + columns[None, :], sums.to(tl.float16), mask=exists)
