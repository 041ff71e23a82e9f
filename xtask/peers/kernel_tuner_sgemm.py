"""Tunes the 128 configs of examples/sgemm with Kernel Tuner, and prints the figures as JSON."""

import json
import sys
import time
from pathlib import Path

import kernel_tuner
import numpy as np

N = 2048


def main(source: Path) -> None:
    """Times one exhaustive tune in which every output is checked, as ours is."""
    random = np.random.default_rng(0)
    a, b = (random.uniform(-1, 1, (N, N)).astype(np.float32) for _ in range(2))
    answer = (a.astype(np.float64) @ b).astype(np.float32)
    parameters = {
        "block_size_x": [64, 128, 256, 512, 1024],
        "BM": [64, 128],
        "BN": [64, 128],
        "BK": [8, 16],
        "TM": [4, 8],
        "TN": [4, 8],
        "UNROLL": [2, 8],
        "PAD": [0, 4],
    }
    start = time.perf_counter()
    results, environment = kernel_tuner.tune_kernel(
        "sgemm",
        source.read_text(encoding="utf-8"),
        (N, N),
        [np.zeros_like(a), a, b, np.int32(N)],
        parameters,
        grid_div_x=["BN"],
        grid_div_y=["BM"],
        restrictions=["block_size_x * TM * TN == BM * BN"],
        answer=[answer, None, None, None],
        atol=1e-3,
        lang="nvcuda",
        quiet=True,
    )
    figures = {
        "seconds": time.perf_counter() - start,
        "trials": len(results),
        "best_us": 1e3 * environment["best_config"]["time"],
        "version": kernel_tuner.__version__,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
