"""The CUDA stand-in as far as it goes with no GPU: the real nvrtc, and a double of the driver."""

from contextlib import closing

import pytest

from pytest_hwparity import DeviceUnavailable
from pytest_hwparity.device import pci_card
from pytest_hwparity.families.rocm import CallFailed, CompileError, RocmDevice, gpus, rtc
from pytest_hwparity.families.rocm.compiling import NATIVE, KernelSource
from pytest_hwparity.families.rocm.rtc import compile_for_nvidia
from pytest_hwparity.families.rocm.runtime import CALLS
from tests.rocm import encoder, test_launches
from tests.selftest.families.rocm.conftest import check, compile_cpp

pytestmark = pytest.mark.usefixtures("nvrtc")

# The host stand-in's runtime under CUDA's names, and the calls that only CUDA has.
DRIVER = """
#include "runtime.cpp"
static int retained;
extern "C" {
int cuDriverGetVersion(int* version) { return *version = 12040, 0; }
int cuDeviceGet(int* device, int index) { return *device = index, 0; }
int cuDeviceGetName(char* text, int size, int) { return std::snprintf(text, size, "a double"), 0; }
int cuDeviceGetAttribute(int* value, int which, int) {
  return *value = which == 75 ? 9 : which == 8 ? 49152 : 0, 0;
}
int cuDevicePrimaryCtxRetain(void** context, int) { return ++retained, *context = &retained, 0; }
int cuDevicePrimaryCtxRelease_v2(int) { return retained-- > 0 ? 0 : 201; }
int cuCtxSetCurrent(void* context) { return context == &retained && retained ? 0 : 201; }
int cuGetErrorName(int status, const char** name) { return *name = "CUDA_ERROR_OUT_OF_MEMORY", status != 2; }
}
"""


@pytest.mark.parametrize(
    ("source", "names", "threads"),
    [(encoder.SOURCE, encoder.KERNELS, 256), (test_launches.SOURCE, test_launches.NAMES, 1024)],
    ids=["encoder", "launches"],
)
def test_nvrtc_builds_the_suite_and_agrees_on_every_parameter(host, source, names, threads):
    program = compile_for_nvidia(
        KernelSource.of(source, names, "-ffp-contract=off -mwavefrontsize64"), "sm_90"
    )
    assert program.image.startswith(b"\x7fELF")
    for nvidia, kernel in zip(program.kernels, host.compile(source, names), strict=True):
        assert [p.size for p in nvidia.parameters] == [p.size for p in kernel.signature.parameters]
        assert nvidia.max_threads == threads


def test_nvrtc_errors_show_the_log():
    with pytest.raises(CompileError, match=r'kernel\.hip\(1\): error: identifier "oops"'):
        compile_for_nvidia(KernelSource.of("__global__ void a() { oops; }", ["a"]), "sm_90")


def test_no_driver(monkeypatch, tmp_path):
    monkeypatch.setattr(gpus, "CUDA_DRIVER", str(tmp_path / "libcuda.so.1"))
    with pytest.raises(DeviceUnavailable, match=r"libcuda\.so\.1 cannot be loaded"):
        RocmDevice.find("cuda")


def test_the_cuda_column_of_the_table_takes_the_encoder_through_the_protocol(
    host, suite, tmp_path, monkeypatch
):
    twins = [call for name, call in CALLS.items() if call.hip and call.cuda and name != "device_attribute"]
    flags = [*(f"-D{call.hip}={call.cuda}" for call in twins), f"-I{NATIVE / 'host'}", "-shared", "-fPIC"]
    monkeypatch.setattr(
        gpus, "CUDA_DRIVER", str(compile_cpp(tmp_path, DRIVER, *flags, "-fvisibility-inlines-hidden"))
    )
    monkeypatch.setattr(rtc, "compile_for_nvidia", lambda source, _: host._runtime.compile(source))
    info = RocmDevice.find("CUDA")
    assert str(info).startswith("rocm:cuda:0 (stand-in): HIP source on a double, not an AMD GPU, CUDA 12.4")
    assert (info.card, info.shared) == (pci_card(0, 0, 0), False)
    with closing(RocmDevice(info)) as gpu:
        assert gpu.architecture == "sm_90"
        check(gpu, encoder.launcher(gpu), inputs=encoder.inputs, **encoder.judged())
        with pytest.raises(CallFailed, match="cuMemAlloc_v2 returned CUDA_ERROR_OUT_OF_MEMORY"):
            gpu._runtime.get("allocate", 2**60)
    with pytest.raises(DeviceUnavailable, match="no NVIDIA GPU 1: the driver sees 1"):
        RocmDevice.find("cuda:1")
    suite.write("""
        @pytest.mark.rocm
        def test_it(hw):
            assert hw.architecture == "sm_90"
    """)
    suite.run("--hw-device=rocm:cuda").assert_outcomes(passed=1)
    suite.run("--hw-device=rocm:cuda", "--hw-require=rocm").assert_outcomes(errors=1)
