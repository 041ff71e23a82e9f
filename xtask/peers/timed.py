"""Runs Kernel Tuner for a benchmark."""

import json
import time

import kernel_tuner


def tune(**arguments: object) -> None:
    """Calls `tune_kernel` with NVRTC, and prints the figures as JSON."""
    start = time.perf_counter()
    results, environment = kernel_tuner.tune_kernel(lang="nvcuda", quiet=True, **arguments)
    figures = {
        "seconds": time.perf_counter() - start,
        "trials": len(results),
        "best_us": 1e3 * environment["best_config"]["time"],
        "version": kernel_tuner.__version__,
    }
    print(json.dumps(figures))
