"""Both Metal checks catch planted faults, and pass the same code without the fault."""

import dataclasses

import mlx.core as mx
import numpy as np
import pytest

import mlxvision as mv

from ..helpers import assert_close
from . import emulator, typecheck
from .cases import CASES
from .pretend import handwritten, on_metal

INDEX = "const int i = thread_position_in_threadgroup.x;\n"
ADD = "atomic_fetch_add_explicit({}, {}, memory_order_relaxed);"

# The error, then a header and a body in which «faulty|right» marks the difference.
TYPE_FAULTS = [
    ("no matching", "«void f(const device bfloat*)|template <class P> void f(P)» {}",
     "f(x);"),
    ("cannot initialize", "", "«const device bfloat*|auto» p = x + i;"),
    ("incompatible", "", "«const auto p = i ? x : y;|const float v = i ? x[0] : y[0];»"),
    ("cannot initialize", "", "const «device|constant» int* s = x_shape;"),
    ("address space", "void f(«|thread» float& a) {}", "float v; f(v);"),
    ("address space", "template <class U> void f(«|thread» U* p) {}", "float v; f<float>(&v);"),
    ("address space", "struct S { «|device» float* p; };", ""),
    ("address space", "«const|constant» float ONE = 1;", ""),
    ("end in `thread`", "struct S { int f() const «|thread» { return 1; } };", ""),
    ("bfloat", "", "out[i] = «|bfloat»(x[i] * 0.5f);"),
    ("bfloat", "template <class U> U f(float a) { return «|U»(a); }", "f<bfloat>(1.0f);"),
    ("double", "", "«double|float» d = 1;"),
    ("long long", "", "«long long|long» d = 1;"),
    ("lambdas", "", "«auto f = [](int j) { return j; };|»"),
    ("goto", "", "«goto end; end:|»;"),
    ("inheritance", "struct A {}; struct B «: A|» {};", ""),
    ("C++17", "", "if «constexpr|» (true) {}"),
    ("static", "", "«static|» int n = 0;"),
    ("recursion", "int f(int n) { return «n ? f(n - 1) : 0|n»; }", ""),
    ("ambiguous", "", "min(«uint(i)|i», 4);"),
    ("ambiguous", "", "max(float(x[i]), «0|0.0f»);"),
    ("narrow", "struct S { int n; };", "S s = {«|int»(thread_position_in_threadgroup.x)};"),
    ("undeclared", "", "«|precise::»sin(1.0f);"),
    ("no member", "", "threadgroup_barrier(mem_flags::«mem_none|mem_threadgroup»);"),
    ("deleted", "", "simd_sum(«long|int»(i));"),
    ("no matching", "", "threadgroup atomic<«float|int»> a[1]; " + ADD.format("a", "«1.0f|1»")),
    ("32 KB", "", "threadgroup float a[4096]; threadgroup float b[«4097|4096»];"),
    ("outside the kernel", "void f() { «threadgroup|» float a[4]; }", ""),
    ("vertex attribute", "", "int «my_grid_size|size» = 1;"),
    ("preamble", "", "int «instantiate_kernel|n» = 1;"),
    ("expected", "", "int «fragment|piece» = 1, other = 2;"),
]  # fmt: skip


def planted(text, faulty):
    pieces = text.replace("»", "«").split("«")
    return "".join(p.split("|")[not faulty] if i % 2 else p for i, p in enumerate(pieces))


@pytest.mark.parametrize(("error", "header", "body"), TYPE_FAULTS)
def test_type_check_catches(error, header, body):
    def errors(faulty):
        inputs = [mx.zeros((64,), mx.bfloat16)] * 2
        launch = handwritten(INDEX + planted(body, faulty), inputs, planted(header, faulty))
        return typecheck.check(launch)

    assert errors(faulty=False) == []
    assert any(error in message for message in errors(faulty=True)), errors(faulty=True)


def test_type_check_knows_which_atomics_exist():
    def errors(body, dtype):
        return typecheck.check(handwritten(body, [mx.zeros((64,), dtype)], atomic=True))

    assert errors(ADD.format("out", "x[0]"), mx.float32) == []
    assert errors(ADD.format("out", "x[0]"), mx.float16)
    assert errors("out[0] += x[0];", mx.float32)


BARRIER = "threadgroup_barrier(mem_flags::mem_threadgroup);"
STAGE = "threadgroup float s[64];"

# Without its fault, each body reverses x. The error is None if the fault gives a wrong result.
RUN_FAULTS = [
    ("heap-buffer-overflow", "out[i] = x[«64|63» - i];"),
    ("out of bounds", f"{STAGE} s[«64|63» - i] = x[i]; {BARRIER} out[i] = s[i];"),
    ("outside the range", "out[i] = x[63 - i + 0 * int(x[i] * «1e30f|1.0f»)];"),
    ("signed integer overflow", "volatile int n = i * «100000000|1»; out[i] = x[63 - i];"),
    ("every thread", f"out[i] = x[63 - i]; «if (i == 5) return;|» {BARRIER}"),
    ("32 threads", "«if (i != 5)|» simd_sum(i); out[i] = x[63 - i];"),
    (None, f"{STAGE} s[i] = x[i]; «|{BARRIER}» out[i] = s[63 - i];"),
    (None, f"{STAGE} s[i] = x[i]; {BARRIER} out[i] = s[63 - i]; «|{BARRIER}» s[i] = 0;"),
    (None, "«if (i < 63)|» out[i] = x[63 - i];"),
]


@pytest.mark.parametrize(("error", "body"), RUN_FAULTS)
def test_emulator_catches(error, body):
    x = mx.arange(1.0, 65.0)

    def is_right(faulty):
        launch = handwritten(INDEX + planted(body, faulty), [x])
        return all(mx.array_equal(emulator.run(launch, order)[0], x[::-1]) for order in (0, 1))

    assert is_right(faulty=False)
    if error:
        with pytest.raises(emulator.KernelFault, match=error):
            is_right(faulty=True)
    else:
        assert not is_right(faulty=True)


def test_emulator_shrinks_edge_threadgroups_and_has_32_wide_simd_groups():
    body = "out[threadgroup_position_in_grid.x * 64 + i] = threads_per_threadgroup.x + simd_sum(i);"
    (out,) = emulator.run(handwritten(INDEX + body, [mx.zeros((96,))], groups=1.5))
    assert out.tolist() == [64 + 496] * 32 + [64 + 1520] * 32 + [32 + 496] * 32


def test_emulator_catches_a_barrier_removed_from_a_real_kernel():
    def without_barrier(launch):
        source = launch.definition["source"].replace(BARRIER, "")
        return emulator.run(
            dataclasses.replace(launch, definition={**launch.definition, "source": source})
        )

    with on_metal(without_barrier), pytest.raises((emulator.KernelFault, AssertionError)):
        assert_close(*next(CASES["roi_align_wide"](np.random.default_rng(0), mx.float32)))


def test_type_check_catches_a_device_pointer_to_a_single_roi():
    with on_metal() as launches:
        mv.roi_align(mx.ones((1, 4, 4, 4)), [[0, 0, 0, 3, 3]], 2)
    definition = launches[0].definition
    definition = {**definition, "source": definition["source"] + "const device float* p = rois;"}
    assert typecheck.check(dataclasses.replace(launches[0], definition=definition))
