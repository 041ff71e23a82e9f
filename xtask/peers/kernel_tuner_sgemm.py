"""Tunes the 128 configs of examples/sgemm with Kernel Tuner, and prints the figures as JSON."""

import sys
from pathlib import Path

import numpy as np

from timed import tune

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
    tune(
        kernel_name="sgemm",
        kernel_source=source.read_text(encoding="utf-8"),
        problem_size=(N, N),
        arguments=[np.zeros_like(a), a, b, np.int32(N)],
        tune_params=parameters,
        grid_div_x=["BN"],
        grid_div_y=["BM"],
        restrictions=["block_size_x * TM * TN == BM * BN"],
        answer=[answer, None, None, None],
        atol=1e-3,
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
