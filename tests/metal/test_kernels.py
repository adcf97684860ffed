"""Every kernel in metal_src/ is valid Metal and valid CUDA, and right at a GPU's geometry."""

import functools
import shutil
import subprocess

import mlx.core as mx
import numpy as np
import pytest

import mlxvision as mv
from mlxvision._runtime import cpp, cuda
from mlxvision._runtime.source import METAL_SRC

from ..helpers import DTYPES, assert_close, vjp
from ..rois import assert_matches_reference, pyramid
from . import emulator, typecheck
from .cases import CASES
from .pretend import Launch, as_a_cpu, distinct, on_metal

each_case = pytest.mark.parametrize("case", CASES)
_type_checked = set()


@functools.cache
def launches_of(case, dtype):
    with on_metal() as launches:
        list(CASES[case](np.random.default_rng(0), dtype))
    return distinct(launches)


def test_the_cases_launch_every_kernel():
    launched = {launch.kernel for case in CASES for launch in launches_of(case, mx.float32)}
    assert launched == {path.stem for path in METAL_SRC.glob("*.metal")}


@each_case
def test_type_checks_as_metal(case):
    for launch in [launch for dtype in DTYPES for launch in launches_of(case, dtype)]:
        if launch.definition["name"] not in _type_checked:
            assert typecheck.check(launch) == [], launch.kernel
            _type_checked.add(launch.definition["name"])


@each_case
def test_is_right_at_gpu_geometry(case):
    for dtype, reverse in [(mx.float32, False), (mx.float16, True)]:
        with on_metal(functools.partial(emulator.run, reverse=reverse)):
            results = list(CASES[case](np.random.default_rng(0), dtype))
        assert results
        for actual, expected in results:
            assert_close(actual, expected)


def test_a_pyramid_whose_maps_lie_in_different_address_spaces():
    """Off a Mac all pointers have one type, so this tells the kernel that they differ."""

    def run(launch):
        source = launch.definition["source"].replace("!mv::alike(", "true || !mv::alike(")
        assert (source != launch.definition["source"]) == (launch.kernel == "multiscale_roi_align")
        return emulator.run(Launch(launch.definition | {"source": source}, launch.call))

    rng, sides = np.random.default_rng(0), 2.0 ** np.arange(5)
    rois = np.float32([[1, 0, 0, side, side] for side in sides])
    maps, levels = pyramid(rng, (2, 20, 31, 1), 5), {"canonical_scale": 1, "canonical_level": 0}
    with on_metal(run):
        assert_matches_reference(
            "multiscale_roi_align", maps, rois, (2, 3), (1 / sides).tolist(), **levels
        )


SMOOTH = [{"size": size, "mode": "bilinear", "antialias": True} for size in [(4, 9), (30, 13)]]
SIGNAL = [{"size": size, "mode": mode} for size in (70, 9000) for mode in ("nearest", "linear")]


@pytest.mark.parametrize(
    ("shape", "dtype", "choices"),
    [((2, 21, 1500 // c + 4, c), mx.uint8, SMOOTH) for c in (3, 4)]
    + [((2, 21, 1500 // c + 4, c), mx.float32, SMOOTH) for c in (5, 300)]
    + [((5, 2500, 3), mx.float32, SIGNAL)],
)
def test_a_cpus_own_resize_passes_are_clean(shape, dtype, choices):
    x = mx.array(np.random.default_rng(0).integers(0, 256, shape)).astype(dtype)
    for settings in choices:
        resize = functools.partial(mv.interpolate, **settings)

        def both(resize=resize):
            y = resize(x)
            return [y] if dtype == mx.uint8 else [y, vjp(resize, x, y)]

        with mx.stream(mx.cpu):
            expected = both()
            with as_a_cpu(emulator.run) as launches:
                results = both()
        assert "ALONE = true" in launches[0].definition["source"]
        for actual, known in zip(results, expected, strict=True):
            assert_close(actual, known)


@pytest.mark.parametrize(
    "case",
    [
        "sampling_few_channels",
        "sampling_volume_channels_first",
        "sampling_bilinear",
        "fold_and_unfold",
    ],
)
def test_a_cpus_own_loops_are_clean(case):
    with as_a_cpu(emulator.run) as launches:
        results = list(CASES[case](np.random.default_rng(0), mx.float32))
    flag = "IN_CACHE" if case == "fold_and_unfold" else "ALONE"
    assert any(f"{flag} = true" in launch.definition["source"] for launch in launches)
    for actual, expected in results:
        assert_close(actual, expected)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs CUDA's compiler")
def test_compiles_as_cuda(tmp_path):
    launches = distinct(launch for case in CASES for launch in launches_of(case, mx.bfloat16))
    source = "#include <cuda_bf16.h>\n#include <cuda_fp16.h>\n"
    compat = cpp.compat("common.h", "cuda.h")
    source += compat
    for i, launch in enumerate(launches):  # one file, since nvcc is slow to start
        header, body = cuda.translate(launch.variant)
        parameters = cpp.parameters(launch.variant)
        parameters += [f"int {name}_ndim" for name in launch.variant.inputs]
        source += f"namespace kernel{i} {{ {header.removeprefix(compat)}\n"
        source += f"__global__ void run({', '.join(parameters)}) {{{body}}} }}\n"
    (tmp_path / "kernels.cu").write_text(source)
    command = ["nvcc", "-std=c++17", "-arch=sm_80", "-ptx", "-Xcicc", "-O0", "-w", "kernels.cu"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
