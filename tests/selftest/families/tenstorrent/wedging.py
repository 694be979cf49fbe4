"""Kernels that wedge a device. Never run them on a card that others use."""

import ttnn

SPIN_IF_TOLD = "volatile uint32_t told = get_arg_val<uint32_t>(0); while (told) {}"
BAD_NOC_ADDRESS = "noc_async_write(0x20000, get_noc_addr(1, 2, 0xfff000), 64); noc_async_write_barrier();"


def launch(body, tensor, argument=0):
    core, runtime_args = ttnn.CoreCoord(0, 0), ttnn.RuntimeArgs()
    runtime_args[0][0] = [int(argument)]
    kernel = ttnn.KernelDescriptor(
        kernel_source=f'#include "api/dataflow/dataflow_api.h"\nvoid kernel_main() {{ {body} }}',
        source_type=ttnn.KernelDescriptor.SourceType.SOURCE_CODE,
        core_ranges=ttnn.CoreRangeSet([ttnn.CoreRange(core, core)]),
        compile_time_args=[],
        runtime_args=runtime_args,
        config=ttnn.WriterConfigDescriptor(),
    )
    output = ttnn.allocate_tensor_on_device(tensor.spec, tensor.device())
    return ttnn.generic_op([tensor, output], ttnn.ProgramDescriptor(kernels=[kernel], semaphores=[], cbs=[]))
