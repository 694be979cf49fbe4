// Streams one tile of each operand in turn. One operand is a single row, which is spread over its tile.
#include "api/dataflow/dataflow_api.h"

constexpr uint32_t operand_count = get_compile_time_arg_val(0);
constexpr uint32_t row_operand = get_compile_time_arg_val(1);
constexpr uint32_t cb_operands = 0;

// A tile is four 16x16 faces: top left, top right, bottom left, bottom right.
constexpr uint32_t face_side = 16;
constexpr uint32_t face_words = face_side * face_side;

void spread_first_row(uint32_t l1_address) {
    auto* tile = reinterpret_cast<volatile tt_l1_ptr uint32_t*>(l1_address);
    for (uint32_t column = 0; column < 2 * face_side; ++column) {
        auto* top = tile + column / face_side * face_words + column % face_side;
        const uint32_t value = *top;
#pragma GCC unroll 16
        for (uint32_t row = 0; row < face_side; ++row) {
            top[row * face_side] = value;
            top[row * face_side + 2 * face_words] = value;
        }
    }
}

void kernel_main() {
    const uint32_t first_tile = get_arg_val<uint32_t>(0);
    const uint32_t tile_count = get_arg_val<uint32_t>(1);
    const uint32_t tiles_across = get_arg_val<uint32_t>(2);
    constexpr auto placement = TensorAccessorArgs<2>();
    const uint32_t tile_bytes = get_tile_size(cb_operands);

    for (uint32_t tile = first_tile; tile < first_tile + tile_count; ++tile) {
        for (uint32_t operand = 0; operand < operand_count; ++operand) {
            const auto source = TensorAccessor(placement, get_arg_val<uint32_t>(3 + operand), tile_bytes);
            const uint32_t page = operand == row_operand ? tile % tiles_across : tile;
            cb_reserve_back(cb_operands, 1);
            const uint32_t slot = get_write_ptr(cb_operands);
            noc_async_read(source.get_noc_addr(page), slot, tile_bytes);
            noc_async_read_barrier();
            if (operand == row_operand) {
                spread_first_row(slot);
            }
            cb_push_back(cb_operands, 1);
        }
    }
}
