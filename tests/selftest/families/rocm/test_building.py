"""Sources as users save them, the compiler's log, and the cache."""

import sys

import numpy as np
import pytest

from pytest_hwparity import assert_bitwise
from pytest_hwparity.families.rocm import CompileError, compiling
from pytest_hwparity.families.rocm.compiling import KernelSource

ANSWER = '#include "outer.h"\n// caf\u00e9\n__global__ void answer(int* out) { *out = INNER + OFFSET; }\n'


def answer_of(host, *arguments, **options):
    out = host.empty(1, "int32")
    host.compile(*arguments, "answer", **options)(out, grid=1, block=1)
    return host.download(out)[0]


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "my k\u00e9rnels"
    (root / "include").mkdir(parents=True)
    (root / "outer.h").write_text("#include <inner.h>\n")
    (root / "include/inner.h").write_text("#define INNER 40\n")
    (root / "an answer.hip").write_bytes(ANSWER.replace("\n", "\r\n").encode("utf-8-sig"))
    return root


def test_the_cache_follows_flags_and_nested_headers(host, project, tmp_path, monkeypatch):
    monkeypatch.setenv("HWPARITY_CACHE_DIR", str(tmp_path / "cache"))
    source, include = project / "an answer.hip", project / "include"
    assert answer_of(host, source, flags="-D OFFSET=2 -mwavefrontsize64", include=include) == 42
    assert answer_of(host, source, flags=["-DOFFSET=3", f"-I{include}"]) == 43
    (include / "inner.h").write_text("#define INNER 50\n")
    assert answer_of(host, source, flags=["-DOFFSET=3"], include=[include]) == 53
    monkeypatch.setattr(compiling, "Contained", None)
    assert answer_of(host, str(source), flags=["-DOFFSET=3"], include=[include]) == 53


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    (tmp_path / "a.hip").write_bytes(ANSWER.encode(encoding))
    assert KernelSource.of(tmp_path / "a.hip", ["answer"]).text.replace("\ufffd", "\u00e9") == ANSWER


@pytest.mark.parametrize(("text", "flags"), [("#include HEADER\n", []), ("{}", ["-include", "a.h"])])
def test_what_cannot_be_followed_is_never_taken_from_the_cache(tmp_path, monkeypatch, text, flags):
    monkeypatch.setenv("HWPARITY_CACHE_DIR", str(tmp_path))
    builds = []
    for _ in range(2):
        compiling.built(KernelSource.of(text, ["a"], flags), None, builds.append)
    assert len(builds) == 2


def test_an_error_shows_the_log(host):
    with pytest.raises(CompileError, match=r"(?s)kernel\.hip:2:.*__brev.*only part of HIP"):
        host.compile("__global__ void a(int* x) {\n  *x = __brev(*x);\n}", "a")


def test_unusable_requests(host, tmp_path, monkeypatch):
    (tmp_path / "a.hsaco").write_bytes(b"\x7fELF\0")
    for source, options, reason in [
        ("absent.hip", {}, r"absent\.hip does not exist"),
        (tmp_path / "a.hsaco", {}, r"use hw\.load"),
        ("{}", {"include": tmp_path / "absent"}, "include folder .* does not exist"),
    ]:
        with pytest.raises(CompileError, match=reason):
            host.compile(source, "a", **options)
    with pytest.raises(ValueError, match="names no kernel"):
        host.compile("{}", [])
    monkeypatch.setenv("HWPARITY_CACHE_DIR", str(tmp_path / "a.hsaco"))
    with pytest.raises(CompileError, match="set HWPARITY_CACHE_DIR"):
        host.compile("{}", "a")


def test_a_compiler_that_hangs_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(compiling, "COMPILE_SECONDS", 0.2)
    with pytest.raises(CompileError, match=r"a sleeper, was stopped after 0\.2 s"):
        compiling.run_compiler([sys.executable, "-c", "import time; time.sleep(60)"], tmp_path, "a sleeper")


def test_the_stand_in_has_the_kernel_language_that_it_claims(host):
    source = """
    #define DYNAMIC(T, name) extern __shared__ __align__(16) T name[]
    extern __shared__ float pairs[][2];
    __global__ void mix(const __half* __restrict__ x, __half* y, float* z) {
      DYNAMIC(unsigned char, raw);
      static __shared__ float4 held;
      const int i = threadIdx.x;
      y[i] = x[i] * x[i + 64] + x[i + 128];
      y[i + 64] = __hfma(x[i], x[i + 64], x[i + 128]);
      if (i == 3) pairs[1][0] = 4, held = make_float4(1, 2, 3, __expf(0));
      if (i > 3) return;
      __syncthreads();
      if (i == 0) *z = rsqrtf(reinterpret_cast<float*>(raw)[2]) + max(held.y, held.w);
    }"""
    a, b, c = x = np.random.default_rng(0).normal(size=(3, 64)).astype("float16")
    y, z = host.empty((2, 64), "float16"), host.empty((), "float32")
    host.compile(source, "mix")(host.upload(x), y, z, grid=1, block=64, shared=16)
    assert_bitwise(host.download(y), np.stack([a * b + c, (a.astype("float64") * b + c).astype("float16")]))
    assert host.download(z) == 2.5
