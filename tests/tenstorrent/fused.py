"""The kernel under test: the whole EPI-split epilogue as one program, launched with `ttnn.generic_op`."""

import math
from pathlib import Path

import ttnn

KERNELS = Path(__file__).with_name("kernels")
TILE = 32
# The circular buffers, as the kernels number them.
CB_OPERANDS, CB_FIRST_OUTPUT = 0, 16
CB_COUNT = 64
OUTPUT_FORMATS = {"hi": ttnn.bfloat16, "lo": ttnn.float32, "main": ttnn.float32}


def proj(parts, bias, residual=None):
    operands = [*parts, bias] if residual is None else [*parts, bias, residual]
    return _launch(operands, row=len(parts), multiplies=False, names=["hi", "lo", "main"])


def gate(value, row):
    return _launch([value, row], row=1, multiplies=True, names=["hi", "lo"])


def _launch(operands, *, row, multiplies, names):
    _require_supported(operands, row)
    first, device = operands[0], operands[0].device()
    outputs = [
        ttnn.allocate_tensor_on_device(
            first.shape, OUTPUT_FORMATS[name], ttnn.TILE_LAYOUT, device, ttnn.DRAM_MEMORY_CONFIG
        )
        for name in names
    ]
    grid = device.compute_with_storage_grid_size()
    shares = _shares(grid, math.prod(first.padded_shape) // TILE**2)
    cores = ttnn.num_cores_to_corerangeset(len(shares), grid, row_wise=True)

    def kernel(name, config, constants, arguments=()):
        # Addresses are runtime arguments, so that a cached program can run on other buffers.
        runtime_args = ttnn.RuntimeArgs()
        for core, share in shares:
            runtime_args[core.x][core.y] = [*share, *arguments]
        return ttnn.KernelDescriptor(
            kernel_source=(KERNELS / name).read_text(),
            source_type=ttnn.KernelDescriptor.SourceType.SOURCE_CODE,
            core_ranges=cores,
            compile_time_args=constants,
            runtime_args=runtime_args,
            config=config,
        )

    in_dram = ttnn.TensorAccessorArgs(first).get_compile_time_args()
    sources = [first.padded_shape[-1] // TILE, *(tensor.buffer_address() for tensor in operands)]
    targets = [tensor.buffer_address() for tensor in outputs]
    kernels = [
        kernel("reader.cpp", ttnn.ReaderConfigDescriptor(), [len(operands), row, *in_dram], sources),
        kernel("compute.cpp", _exact_float32(), [len(operands), int(multiplies), int("main" in names)]),
        kernel("writer.cpp", ttnn.WriterConfigDescriptor(), [len(outputs), *in_dram], targets),
    ]
    buffers = [_circular_buffer(CB_OPERANDS, ttnn.float32, cores)]
    buffers += [_circular_buffer(CB_FIRST_OUTPUT + n, out.dtype, cores) for n, out in enumerate(outputs)]
    ttnn.generic_op(
        [*operands, *outputs], ttnn.ProgramDescriptor(kernels=kernels, semaphores=[], cbs=buffers)
    )
    return dict(zip(names, outputs, strict=True))


def _require_supported(operands, row):
    full = tuple(operands[0].shape)
    for position, tensor in enumerate(operands):
        shape = (1, 1, 1, full[-1]) if position == row else full
        wanted = (shape, ttnn.float32, ttnn.TILE_LAYOUT, ttnn.DRAM_MEMORY_CONFIG)
        if (tuple(tensor.shape), tensor.dtype, tensor.layout, tensor.memory_config()) != wanted:
            raise ValueError(f"operand {position} must be a tiled float32 tensor of shape {shape} in DRAM")


def _shares(grid, tiles):
    """Each core that has work, with its first tile and its number of tiles."""
    count = min(tiles, grid.x * grid.y)
    edges = [tiles * n // count for n in range(count + 1)]
    return [
        (ttnn.CoreCoord(n % grid.x, n // grid.x), (edges[n], edges[n + 1] - edges[n])) for n in range(count)
    ]


def _exact_float32():
    """By default operands pass through 19-bit registers, and lose their low bits."""
    config = ttnn.ComputeConfigDescriptor(fp32_dest_acc_en=True)
    modes = [ttnn.UnpackToDestMode.Default] * CB_COUNT
    modes[CB_OPERANDS] = ttnn.UnpackToDestMode.UnpackToDestFp32
    config.unpack_to_dest_mode = modes
    return config


def _circular_buffer(index, dtype, cores):
    tile_bytes = ttnn.tile_size(dtype)
    page = ttnn.CBFormatDescriptor(buffer_index=index, data_format=dtype, page_size=tile_bytes)
    return ttnn.CBDescriptor(total_size=2 * tile_bytes, core_ranges=cores, format_descriptors=[page])
