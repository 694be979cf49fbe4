// Drains one tile of each output in turn: hi, lo, and main if there is one.
#include "api/dataflow/dataflow_api.h"

constexpr uint32_t output_count = get_compile_time_arg_val(0);
constexpr uint32_t cb_first_output = 16;

void kernel_main() {
    const uint32_t first_tile = get_arg_val<uint32_t>(0);
    const uint32_t tile_count = get_arg_val<uint32_t>(1);
    constexpr auto placement = TensorAccessorArgs<1>();

    for (uint32_t tile = first_tile; tile < first_tile + tile_count; ++tile) {
        for (uint32_t output = 0; output < output_count; ++output) {
            const uint32_t cb = cb_first_output + output;
            const uint32_t tile_bytes = get_tile_size(cb);
            const auto target = TensorAccessor(placement, get_arg_val<uint32_t>(2 + output), tile_bytes);
            cb_wait_front(cb, 1);
            noc_async_write(get_read_ptr(cb), target.get_noc_addr(tile), tile_bytes);
            noc_async_write_barrier();
            cb_pop_front(cb, 1);
        }
    }
}
