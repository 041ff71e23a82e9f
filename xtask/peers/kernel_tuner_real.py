"""Tunes configs of a kernel in xtask/kernels/real with Kernel Tuner, and prints the figures as JSON.

Its arguments are the source, the folder of CUTLASS's headers, and how many configs to try.
"""

import os
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from timed import tune

ROWS, COLS, N = 1024, 8192, 2048

CUB_HEADERS = "".join(
    f"#include <cub/block/block_{name}.cuh>\n" for name in ("load", "scan", "store")
)


def for_nvrtc(source: Path, parameters: str, call: str) -> str:
    """The source as Kernel Tuner's NVRTC takes it: no launcher, no system header and no template."""
    text = source.read_text(encoding="utf-8").split("// The launcher")[0]
    text = text.replace("#include <cstdint>\n", "").replace("#include <cub/cub.cuh>\n", CUB_HEADERS)
    text = re.sub(
        r"__global__ void __launch_bounds__\(.*?\) (?=scan|gemm)", "__device__ void ", text
    )
    return f'{text}extern "C" __global__ void __launch_bounds__(block_size_x) entry({parameters}) {{ {call}; }}'


def scan(source: Path) -> dict[str, Any]:
    """What Kernel Tuner needs to know of the CUB kernel."""
    x = np.random.default_rng(0).integers(0, 100, (ROWS, COLS), dtype=np.int32)
    call = "scan<block_size_x, t_items, t_transpose, t_raking>(y, x, cols)"
    return {
        "kernel_source": for_nvrtc(source, "int* y, const int* x, int cols", call),
        "problem_size": ROWS,
        "arguments": [np.zeros_like(x), x, np.int32(COLS)],
        "tune_params": {
            "block_size_x": [64, 128, 256, 512],
            "t_items": [2, 4, 8, 16],
            "t_transpose": [0, 1],
            "t_raking": [0, 1],
        },
        "grid_div_x": [],
        "answer": [np.cumsum(x, axis=1, dtype=np.int32), None, None],
    }


def gemm(source: Path) -> dict[str, Any]:
    """What Kernel Tuner needs to know of the CUTLASS kernel."""
    random = np.random.default_rng(0)
    a, b = (random.uniform(-1, 1, (N, N)).astype(np.float16) for _ in range(2))
    answer = a.astype(np.float32) @ b.astype(np.float32).T
    call = "gemm<t_bm, t_bn, t_bk, t_wm, t_wn, t_stages>(c, a, b, n)"
    return {
        "kernel_source": for_nvrtc(source, "float* c, half_t* a, half_t* b, int n", call),
        "problem_size": (N, N),
        "arguments": [np.zeros_like(answer), a, b, np.int32(N)],
        "tune_params": {
            "block_size_x": [32, 64, 128, 256, 512],
            "t_bm": [64, 128],
            "t_bn": [64, 128],
            "t_bk": [32, 64],
            "t_wm": [32, 64],
            "t_wn": [32, 64],
            "t_stages": [3, 4],
        },
        "grid_div_x": ["t_bm"],
        "grid_div_y": ["t_bn"],
        "restrictions": [
            "block_size_x * t_wm * t_wn == 32 * t_bm * t_bn",
            # Its NVRTC backend does not ask the driver for more than 48 KiB of shared memory.
            "t_stages * (t_bm + t_bn) * t_bk * 2 <= 49152",
        ],
        "smem_args": {"size": lambda p: p["t_stages"] * (p["t_bm"] + p["t_bn"]) * p["t_bk"] * 2},
        "answer": [answer, None, None, None],
        "atol": 1e-2,
    }


def main(source: Path, cutlass: str, configs: int) -> None:
    """Times a tune of `configs` random configs in which every output is checked, as ours is."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include"
    folders = [cutlass, toolkit / "cccl", toolkit]
    tune(
        kernel_name="entry",
        compiler_options=["-default-device", "--std=c++17", *(f"-I{it}" for it in folders)],
        strategy="random_sample",
        strategy_options={"fraction": 1.0, "max_fevals": configs},
        **{"scan": scan, "gemm": gemm}[source.stem](source),
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
