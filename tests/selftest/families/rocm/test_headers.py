"""The table's signatures and constants, as a C++ compiler reads them from the vendors' own headers."""

import ctypes
import os
import subprocess
from pathlib import Path

from pytest_hwparity import DeviceUnavailable
from pytest_hwparity.families.rocm import gpus, runtime
from pytest_hwparity.families.rocm.rtc_worker import calls_of
from pytest_hwparity.families.rocm.runtime import CALLS, Address, RuntimeFunction
from tests.selftest.families.rocm.conftest import compile_cpp, needed

HIP_HEADERS = "#include <hip/hip_runtime_api.h>\n#include <hip/hiprtc.h>\n"

# A type is described by all that the calling convention depends on: 4 is a 32-bit integer or an enum, and
# *4 a pointer to one. An untyped pointer or a handle is an 8. A struct or a float would not compile.
DESCRIBE = r"""
#include <cstdio>
#include <string>
#include <type_traits>
template <class T> std::string describe() {
  using Target = std::remove_pointer_t<T>;
  if constexpr (!std::is_pointer_v<T>) {
    static_assert(std::is_integral_v<T> || std::is_enum_v<T>);
    return std::to_string(sizeof(T));
  } else if constexpr (std::is_void_v<Target> || std::is_class_v<Target>) return "8";
  else return "*" + describe<Target>();
}
template <class R, class... P> void show(const char* name, R (*)(P...)) {
  std::printf("%s %s\n", name, (describe<R>() + ... + (" " + describe<P>())).c_str());
}
#define TEXT(name) #name
#define FUNCTION(name) show(TEXT(name), decltype(&name){});
#define CONSTANT(name) std::printf("%s %d\n", #name, int(name));
"""


def describe(kind):
    if kind is ctypes.c_char_p:
        return "*1"
    return f"*{describe(kind._type_)}" if hasattr(kind, "contents") else str(ctypes.sizeof(kind))


def constants_of(dialect):
    """The package's numbers, by their names in this vendor's header."""
    return {
        "hip": {
            "hipStreamNonBlocking": runtime.STREAM_NON_BLOCKING,
            "hipStreamCaptureModeThreadLocal": runtime.CAPTURE_THREAD_LOCAL,
            "hipDeviceAttributeMaxSharedMemoryPerBlock": runtime.MAX_SHARED_MEMORY["hip"],
            "hipErrorLaunchTimeOut": runtime.LAUNCH_TIMEOUT,
        },
        "cuda": {
            "CU_STREAM_NON_BLOCKING": runtime.STREAM_NON_BLOCKING,
            "CU_STREAM_CAPTURE_MODE_THREAD_LOCAL": runtime.CAPTURE_THREAD_LOCAL,
            "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK": runtime.MAX_SHARED_MEMORY["cuda"],
            "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": gpus.COMPUTE_CAPABILITY[0],
            "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": gpus.COMPUTE_CAPABILITY[1],
            "CUDA_ERROR_LAUNCH_TIMEOUT": runtime.LAUNCH_TIMEOUT,
        },
    }[dialect]


def table(dialect, compiler):
    functions = {
        getattr(c, dialect): (c.result, *c.parameters) for c in CALLS.values() if getattr(c, dialect)
    }
    functions |= {compiler + name: (ctypes.c_int, *kinds) for name, kinds in calls_of(compiler).items()}
    functions[f"{compiler}GetErrorString"] = (ctypes.c_char_p, ctypes.c_int)
    constants = {name: str(value) for name, value in constants_of(dialect).items()}
    return {name: " ".join(map(describe, kinds)) for name, kinds in functions.items()}, constants


def declared(folder, include, headers, functions, constants):
    # Each is asked for by its plain name, so that the header's macros pick the current symbol.
    lines = [f"FUNCTION({name.removesuffix('_v2')})" for name in functions]
    lines += [f"CONSTANT({name})" for name in constants]
    code = headers + DESCRIBE + "int main() {\n" + "\n".join(lines) + "\n}"
    program = compile_cpp(
        folder, code, f"-I{include}", "-D__HIP_PLATFORM_AMD__", "-D__HIP_DISABLE_CPP_FUNCTIONS__"
    )
    output = subprocess.run([program], capture_output=True, text=True, check=True).stdout
    return dict(line.split(" ", 1) for line in output.splitlines())


def hip_headers():
    folder = Path(
        os.environ.get("HWPARITY_HIP_HEADERS") or Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "include")
    )
    if not (folder / "hip/hip_runtime_api.h").exists():
        raise DeviceUnavailable(f"HIP's headers are not in {folder}; set HWPARITY_HIP_HEADERS")
    return folder


def test_hip(tmp_path):
    functions, constants = table("hip", "hiprtc")
    errors = [
        f"hipError{name}" for name in ("ECCNotCorrectable", "IllegalAddress", "Assert", "LaunchFailure")
    ]
    names = [*constants, *errors, "hipErrorUnknown"]
    found = declared(tmp_path, needed(hip_headers), HIP_HEADERS, functions, names)
    assert {int(found.pop(name)) for name in errors} <= runtime.FATAL
    assert {int(found.pop("hipErrorUnknown"))} == runtime.WEDGED_AT_OPEN - runtime.FATAL
    assert found == functions | constants


def test_cuda(tmp_path, nvrtc):
    functions, constants = table("cuda", "nvrtc")
    fatal = """ECC_UNCORRECTABLE ILLEGAL_ADDRESS ASSERT HARDWARE_STACK_ERROR ILLEGAL_INSTRUCTION
        MISALIGNED_ADDRESS INVALID_ADDRESS_SPACE INVALID_PC LAUNCH_FAILED"""
    errors = [f"CUDA_ERROR_{name}" for name in [*fatal.split(), "UNKNOWN"]]
    include = next(parent / "include" for parent in nvrtc.parents if (parent / "include/nvrtc.h").exists())
    headers = "#include <cuda.h>\n#include <nvrtc.h>\n"
    found = declared(tmp_path, include, headers, functions, [*constants, *errors])
    assert {int(found.pop(name)) for name in errors} == runtime.WEDGED_AT_OPEN - {runtime.LAUNCH_TIMEOUT}
    assert found == functions | constants


def test_a_wrong_width_or_constant_would_show(tmp_path, monkeypatch):
    monkeypatch.setitem(
        CALLS, "allocate", RuntimeFunction("hipMalloc", "", (ctypes.POINTER(Address), ctypes.c_int))
    )
    monkeypatch.setattr(runtime, "STREAM_NON_BLOCKING", 0)
    functions, constants = table("hip", "hiprtc")
    found = declared(tmp_path, needed(hip_headers), HIP_HEADERS, functions, constants)
    assert dict(found.items() - (functions | constants).items()).keys() == {
        "hipMalloc",
        "hipStreamNonBlocking",
    }
