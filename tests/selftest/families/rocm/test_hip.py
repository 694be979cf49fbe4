"""The real HIP runtime and hiprtc, with no GPU. The driver's files are a double."""

import os
import struct
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import msgpack
import numpy as np
import pytest

from pytest_hwparity import DeviceUnavailable
from pytest_hwparity.families.rocm import (
    CallFailed,
    CodeObjectError,
    CompileError,
    LaunchRefused,
    RocmDevice,
    gpus,
)
from pytest_hwparity.families.rocm.code_object import CodeObject, program_for, read_code_objects
from pytest_hwparity.families.rocm.compiling import KernelSource, Parameter, Signature
from pytest_hwparity.families.rocm.gpus import runtime_environment
from pytest_hwparity.families.rocm.host import host_library
from pytest_hwparity.families.rocm.rtc import compile_for_amd
from pytest_hwparity.families.rocm.runtime import CALLS, Runtime
from tests.rocm import encoder, test_launches

pytestmark = pytest.mark.usefixtures("hip")


def encoder_for(architecture):
    return compile_for_amd(KernelSource.of(encoder.SOURCE, encoder.KERNELS), architecture)


def launches():
    return compile_for_amd(KernelSource.of(test_launches.SOURCE, test_launches.NAMES), "gfx1201")


def bundle(triple="amdgcn-amd-amdhsa-", **images):
    """The layout of clang-offload-bundler, whose first entry is the host's."""
    entries = {b"host-x86_64-unknown-linux-gnu-": b""}
    entries |= {f"hipv4-{triple}-{name}".encode(): image for name, image in images.items()}
    head, body = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entries)), b""
    for name, image in entries.items():
        head += struct.pack("<3Q", 4096 + len(body), len(image), len(name)) + name
        body += image
    return head.ljust(4096, b"\0") + body


def test_every_symbol_of_the_table_resolves(hip):
    """In a process of its own, which starts as a supervised child would."""
    script = f"""if True:
        from pytest_hwparity.families.rocm.runtime import Runtime
        runtime = Runtime({str(hip)!r}, "hip")
        print(*runtime._functions, runtime._error_name(700))
    """
    environment = os.environ | runtime_environment()
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    errors = ["hipErrorIllegalAddress"]
    assert result.stdout.split() == [name for name, call in CALLS.items() if call.hip] + errors, result.stderr


def test_a_library_that_lacks_a_symbol_is_refused(host):
    with pytest.raises(DeviceUnavailable, match="has no cuInit"):
        Runtime(str(host_library()), "cuda")


@pytest.mark.skipif(os.path.exists("/dev/kfd"), reason="this machine has an AMD GPU")
def test_the_runtime_finds_no_device_and_the_test_skips(suite, driver):
    driver(120001)
    paths = {name: str(getattr(gpus, name)) for name in ("KFD", "RENDER_NODES", "NODES")}
    suite.pytester.makeconftest(f"""
        from pathlib import Path
        from pytest_hwparity.families.rocm import gpus
        vars(gpus).update((name, Path(path)) for name, path in {paths!r}.items())
    """)
    suite.write("""
        @pytest.mark.rocm
        def test_it(hw):
            raise AssertionError("it ran")
    """)
    result = suite.spawn("-rs")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["*hipGetDeviceCount returned hipErrorNoDevice (100)"])
    suite.spawn("--hw-require=rocm").assert_outcomes(errors=1)


@pytest.mark.parametrize("architecture", ["gfx1201", "gfx942"])
def test_the_encoder_compiles_and_its_metadata_is_read(architecture):
    program = encoder_for(architecture)
    stage = (Parameter(40, "value"),)
    assert program.kernels == (Signature("encode", stage, 256, 32768), Signature("merge", stage, 256, 0))
    assert [found.architecture for found in read_code_objects(program.image, "it")] == [architecture]


def test_amd_and_the_stand_in_agree_on_every_parameter(host):
    on_host = host.compile(test_launches.SOURCE, test_launches.NAMES)
    for amd, kernel in zip(launches().kernels, on_host, strict=True):
        sides = (amd.parameters, kernel.signature.parameters)
        first, second = ([(p.size, p.kind == "pointer") for p in side] for side in sides)
        assert first == second, kernel.name


def test_structs_are_laid_out_as_hiprtc_lays_them_out(host):
    members = {
        "tag": "int8",
        "half": "float16",
        "inner.shift": "int16",
        "inner.factor": "float64",
        "count": "int32",
    }
    marks = {name: np.full((), n, dtype)[()] for n, (name, dtype) in enumerate(members.items(), 0x71)}
    tag, half, shift, factor, count = marks.values()
    x = host.empty(1, "float32")
    data = host.struct(
        tag=tag, out=x, half=half, inner=host.struct(shift=shift, factor=factor), count=count
    ).data
    unmarked = data.replace(struct.pack("<Q", x.address), bytes(8))
    offsets = {name: unmarked.index(mark.tobytes()) for name, mark in marks.items()}
    offsets["out"] = data.index(struct.pack("<Q", x.address))
    code = "struct Inner { short shift; double factor; };\n"
    code += "struct S { char tag; float* out; __half half; Inner inner; int count; };\n"
    code += "".join(
        f"static_assert(__builtin_offsetof(S, {name}) == {at});\n" for name, at in offsets.items()
    )
    program = compile_for_amd(KernelSource.of(code + "__global__ void take(S s) {}", ["take"]), "gfx1201")
    assert program.kernels[0].parameters == (Parameter(len(data), "value"),)


def test_launches_are_refused_from_the_metadata(host):
    loaded, x = host.compile(encoder.SOURCE, encoder.KERNELS)[0], host.empty(1, "float16")
    encode = replace(loaded, signature=encoder_for("gfx1201").kernels[0])
    stage = host.struct(pointers=[x] * 4, height=np.int32(8), width=np.int32(8))
    with pytest.raises(LaunchRefused, match=r"declared as 40 bytes \(value\), but was given 32"):
        encode(host.struct(pointers=[x] * 4), grid=1, block=256)
    with pytest.raises(LaunchRefused, match="512 threads, but encode allows 256"):
        encode(stage, grid=1, block=512)
    with pytest.raises(LaunchRefused, match="32,768 bytes of static and 32,769 of dynamic"):
        encode(stage, grid=1, block=256, shared=32769)
    scale = replace(loaded, signature=launches().kernels[0])
    with pytest.raises(LaunchRefused, match=r"8 bytes \(pointer\), but was given 8 bytes \(integer\)"):
        scale(np.int64(0), x, np.float32(1), np.int32(1), grid=1, block=1)


def test_a_bundle_serves_each_of_its_architectures():
    image = bundle(gfx942=encoder_for("gfx942").image, gfx1201=launches().image)
    assert program_for(image, "gfx942", ["merge"], "it").kernels[0].symbol == "merge"
    assert program_for(image, "gfx1201", ["histogram"], "it").kernels[0].symbol == "_Z9histogramPKiPi"
    with pytest.raises(CodeObjectError, match="built for gfx942, gfx1201, but this GPU is gfx90a"):
        program_for(image, "gfx90a", ["merge"], "it")
    with pytest.raises(CodeObjectError, match="several kernels named 'scale'"):
        program_for(image, "gfx1201", ["scale"], "it")
    with pytest.raises(CodeObjectError, match="no kernel named 'encoder'; its kernels: encode, merge"):
        program_for(image, "gfx942", ["encoder"], "it")
    generic = CodeObject("gfx12-generic", {})
    assert (generic.runs_on("gfx1201"), generic.runs_on("gfx1100")) == (True, False)


def with_target(image, target):
    """The note keeps its length: the room comes out of a key that nothing reads."""
    old, spare = b"amdgcn-amd-amdhsa--gfx1201", b".private_segment_fixed_size"
    new = msgpack.packb(target)
    shorter = spare[: len(spare) + len(old) + 1 - len(new)].decode()
    packed = msgpack.packb(old.decode())
    assert image.count(packed) == 1
    return image.replace(packed, new).replace(msgpack.packb(spare.decode()), msgpack.packb(shorter), 1)


@pytest.mark.parametrize(
    ("triple", "name"),
    [
        ("amdgcn-amd-amdhsa-unknown", "gfx1201"),
        ("amdgpu12.01-amd-amdhsa-unknown", "gfx1201:xnack-"),
        ("amdgpu12-amd-amdhsa-unknown", "gfx12-generic"),
    ],
)
def test_the_target_is_read_as_newer_compilers_spell_it(triple, name):
    image = with_target(encoder_for("gfx1201").image, f"{triple}-{name}")
    for file in (image, bundle(triple, **{name: image})):
        assert program_for(file, "gfx1201", ["merge"], "it").kernels[0].symbol == "merge"
        with pytest.raises(CodeObjectError, match=f"built for {name.partition(':')[0]}, but"):
            program_for(file, "gfx942", ["merge"], "it")


def test_damaged_code_objects_are_refused(host):
    image = encoder_for("gfx1201").image
    for bad, reason in [
        (b"", "is not a code object"),
        (b"CCOB" + image, "--no-offload-compress"),
        (bundle(), "no code for an AMD GPU"),
        (bundle(gfx1201=image)[:40], "truncated"),
        (host_library().read_bytes(), "not an AMD GPU"),
        (image.replace(b"amdhsa.target", b"amdhsa.tarxxx"), "version 4 or later"),
        *((image[:size], "truncated") for size in (10, 100, 2000, len(image) - 1)),
    ]:
        with pytest.raises(CodeObjectError, match=reason):
            read_code_objects(bad, "it")


def test_hiprtc_errors_show_the_log_and_a_crash_is_survived(tmp_path):
    (tmp_path / "limit.h").write_text("static_assert(LIMIT == 1);")
    broken = KernelSource.of(
        '#include "limit.h"\n__global__ void a() { oops; }', ["a"], "-DLIMIT=2", tmp_path
    )
    with pytest.raises(CompileError, match=r"(?s)'2 == 1'.*kernel\.hip:2:\d+: error: .*'oops'"):
        compile_for_amd(broken, "gfx942")
    with pytest.raises(CompileError, match="check that this ROCm release knows gfx9999"):
        encoder_for("gfx9999")


def test_a_stand_in_skips_machine_code(host, tmp_path):
    with pytest.raises(CodeObjectError, match="does not exist"):
        host.load(tmp_path / "a.hsaco", "encode")
    (tmp_path / "a.hsaco").write_bytes(encoder_for("gfx1201").image)
    with pytest.raises(DeviceUnavailable, match="gfx1201 machine code, which a stand-in cannot run"):
        host.load(tmp_path / "a.hsaco", "encode")


def test_opening_a_gpu_and_loading_onto_it(host, driver, tmp_path, monkeypatch):
    """The host stand-in's library is the double of libamdhip64 here. It sits at PCI address 0."""
    for architecture in ("gfx942", "gfx1201"):
        (tmp_path / f"{architecture}.hsaco").write_bytes(encoder_for(architecture).image)
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libamdhip64.so").symlink_to(host_library())
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    driver(120001, bus=0)
    driver(120001, bus=1)
    with closing(RocmDevice(RocmDevice.find("0"))) as gpu:
        with pytest.raises(CodeObjectError, match="rebuild it with --offload-arch=gfx1201"):
            gpu.load(tmp_path / "gfx942.hsaco", "encode")
        with pytest.raises(CallFailed, match="hipModuleLoadData returned hipErrorInvalidImage"):
            gpu.load(tmp_path / "gfx1201.hsaco", "encode")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    with pytest.raises(DeviceUnavailable, match="is pci:0000:00:00, but the driver's is pci:0000:01:00"):
        RocmDevice(RocmDevice.find("0"))
