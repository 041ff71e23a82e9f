"""Compiles one config of a Triton kernel, with no GPU.

Usage: to_cubin.py SOURCE ENTRY OUTPUT ARCH NAME=VALUE...

A NAME is one of the kernel's `tl.constexpr` parameters, or an option such as `num_warps`. Each other
parameter needs a type annotation. Unless it is in `do_not_specialize`, it is taken to be a multiple
of 16, which tuner.toml must ensure with `align` and `constraints`.
"""

import json
import os
import runpy
import sys
import tempfile
from pathlib import Path

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime import cache


def main(source: str, entry: str, output: str, arch: str, *settings: str) -> None:
    """Writes the cubin, and prints what a launch needs to know."""
    kernel = runpy.run_path(source)[entry]
    options = {name: int(value) for name, value in (each.split("=") for each in settings)}
    constants = {each.name: options.pop(each.name) for each in kernel.params if each.is_constexpr}
    signature = {
        each.name: "constexpr" if each.is_constexpr else each.annotation for each in kernel.params
    }
    hints = {
        (each.num,): [["tt.divisibility", 16]]
        for each in kernel.params
        if not each.is_constexpr and not each.do_not_specialize
    }
    target = GPUTarget("cuda", int(arch.rstrip("af")), 32)

    # The tuner has a cache of its own. For the key of Triton's, each process would hash 400 MB of
    # Triton's library, so it gets an empty cache that needs no such key.
    cache.triton_key = lambda: ""
    # Line information would put this machine's paths into the cubin.
    os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITON_CACHE_DIR"] = folder
        compiled = triton.compile(ASTSource(kernel, signature, constants, hints), target, options)
        Path(output).write_bytes(compiled.asm["cubin"])

    metadata = compiled.metadata
    if metadata.global_scratch_size or metadata.profile_scratch_size:
        sys.exit("this config needs scratch memory, and tuner.toml passes none")
    print(json.dumps({"symbol": metadata.name, "shared": metadata.shared}))


if __name__ == "__main__":
    main(*sys.argv[1:])
