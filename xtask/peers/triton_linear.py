"""Runs Triton's autotuner on examples/triton, and times its winners beside the tuner's.

Usage: triton_linear.py PACKAGE WINNERS, where WINNERS is the `results` of `status --json`.
"""

import ctypes
import itertools
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tomllib
import torch
import triton
import triton.testing

Config = dict[str, int]
Launch = Callable[[], None]

ROUNDS = 15
BATCH = 200


def for_triton(config: Config) -> triton.Config:
    """A config of tuner.toml as one of Triton's."""
    tiles = {name: config[name] for name in ("BM", "BN", "BK")}
    return triton.Config(tiles, num_warps=config["WARPS"], num_stages=config["STAGES"])


def arguments_at(shape: dict[str, int]) -> list[Any]:
    """The kernel's arguments, filled as the tuner fills them."""
    m, n, k = shape["m"], shape["n"], shape["k"]
    sizes = [(m, n), (m, k), (n, k), (n,)]
    buffers = [torch.empty(size, dtype=torch.half, device="cuda").uniform_(-1, 1) for size in sizes]
    return [*buffers, m, n, k]


def grid(meta: dict[str, int]) -> tuple[int, int]:
    """The blocks of a launch."""
    return triton.cdiv(meta["m"], meta["BM"]), meta["n"] // meta["BN"]


def from_cubin(cubin: bytes, shared: int, config: Config, arguments: list[Any]) -> Launch:
    """Loads a cubin through the driver, so that both winners are launched in one way."""
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *values: object) -> None:
        if status := getattr(driver, name)(*values):
            sys.exit(f"{name} failed with {status}")

    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    max_dynamic_shared = 8
    call("cuModuleLoadData", ctypes.byref(module), cubin)
    call("cuModuleGetFunction", ctypes.byref(function), module, b"linear")
    call("cuFuncSetAttribute", function, max_dynamic_shared, shared)
    *buffers, m, n, k = arguments
    # An `i32` is the start of its little-endian word. The last two are the scratch pointers.
    words = (ctypes.c_uint64 * 9)(*(each.data_ptr() for each in buffers), m, n, k, 0, 0)
    size = (*grid({"m": m, "n": n, **config}), 1, 32 * config["WARPS"], 1, 1, shared)

    def launch() -> None:
        pointers = (ctypes.c_void_p * 9)(*(ctypes.addressof(words) + 8 * i for i in range(9)))
        call("cuLaunchKernel", function, *size, None, pointers, None)

    return launch


def compile_as_tuner(package: Path, words: list[str], config: Config) -> tuple[bytes, int]:
    """Runs `compile` of tuner.toml, which gives the same cubin each time."""
    major, minor = torch.cuda.get_device_capability()
    with tempfile.NamedTemporaryFile() as output:
        names = {"source": "kernels/linear.py", "entry": "linear", "output": output.name}
        command = [word.format(arch=f"{major}{minor}", **names, **config) for word in words]
        printed = subprocess.check_output(command, cwd=package, text=True)
        return Path(output.name).read_bytes(), json.loads(printed.splitlines()[-1])["shared"]


def in_turns(launches: list[Launch]) -> list[float]:
    """The median microseconds of each, with a cold L2 cache."""
    times: list[list[float]] = [[] for _ in launches]
    for _ in range(ROUNDS):
        for launch, own in zip(launches, times):
            own.append(1e3 * triton.testing.do_bench(launch, 5, 25, return_mode="median"))
    return [statistics.median(own) for own in times]


def host_microseconds(launch: Launch) -> float:
    """The median time that the host spends in one launch."""
    times = []
    for _ in range(ROUNDS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(BATCH):
            launch()
        times.append((time.perf_counter() - start) / BATCH * 1e6)
    return statistics.median(times)


def main(package: Path, winners: list[dict[str, Any]]) -> None:
    """Prints the figures as JSON."""
    spec = tomllib.loads((package / "tuner.toml").read_text())["kernel"]["linear"]
    values = itertools.product(*(param["values"] for param in spec["params"].values()))
    configs = [for_triton(dict(zip(spec["params"], each))) for each in values]
    kernel = runpy.run_path(str(package / spec["source"]))["linear"]
    tuned = triton.autotune(configs, key=["m", "n", "k"])(kernel)

    seconds, shapes = 0.0, []
    for winner in winners:
        arguments = arguments_at(winner["shape"])
        torch.cuda.synchronize()
        start = time.perf_counter()
        compiled = tuned[grid](*arguments)
        torch.cuda.synchronize()
        seconds += time.perf_counter() - start

        best = tuned.best_config
        config = {**best.kwargs, "WARPS": best.num_warps, "STAGES": best.num_stages}
        theirs = from_cubin(compiled.asm["cubin"], compiled.metadata.shared, config, arguments)
        cubin, shared = compile_as_tuner(package, spec["compile"], winner["config"])
        our_us, their_us = in_turns(
            [from_cubin(cubin, shared, winner["config"], arguments), theirs]
        )
        shapes.append({"config": config, "our_us": our_us, "their_us": their_us})

    smallest = arguments_at(min((each["shape"] for each in winners), key=lambda it: it["m"]))
    figures = {
        "seconds": seconds,
        "configs": len(configs),
        "shapes": shapes,
        "launch_us": host_microseconds(lambda: tuned[grid](*smallest)),
        "version": triton.__version__,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        main(Path(sys.argv[1]), json.loads(sys.argv[2]))
