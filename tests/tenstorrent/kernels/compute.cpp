// Folds the operands from left to right in float32, then splits the value into hi and lo.
#include "api/compute/common.h"
#include "api/compute/eltwise_binary_sfpu.h"
#include "api/compute/eltwise_unary/eltwise_unary.h"
#include "api/compute/eltwise_unary/typecast.h"
#include "api/compute/reconfig_data_format.h"
#include "api/compute/tile_move_copy.h"

constexpr uint32_t operand_count = get_compile_time_arg_val(0);
constexpr bool multiplies = get_compile_time_arg_val(1);
constexpr bool writes_main = get_compile_time_arg_val(2);

constexpr uint32_t cb_operands = 0, cb_hi = 16, cb_lo = 17, cb_main = 18;
// Tiles of the destination register.
constexpr uint32_t value = 0, operand = 1, hi = 2, lo = 3;

ALWI void load_next(uint32_t target) {
    cb_wait_front(cb_operands, 1);
    copy_tile(cb_operands, 0, target);
    cb_pop_front(cb_operands, 1);
}

ALWI void fold_into(uint32_t target) {
    if constexpr (multiplies) {
        mul_binary_tile_init();
        mul_binary_tile(value, operand, target);
    } else {
        add_binary_tile_init();
        add_binary_tile(value, operand, target);
    }
}

ALWI void round_to_bfloat16(uint32_t target) {
    constexpr auto from = static_cast<uint32_t>(DataFormat::Float32);
    constexpr auto to = static_cast<uint32_t>(DataFormat::Float16_b);
    typecast_tile_init<from, to>();
    typecast_tile<from, to>(target);
}

ALWI void emit(uint32_t source, uint32_t cb) {
    cb_reserve_back(cb, 1);
    pack_reconfig_data_format(cb);
    pack_tile(source, cb);
    cb_push_back(cb, 1);
}

void kernel_main() {
    const uint32_t tile_count = get_arg_val<uint32_t>(1);
    compute_kernel_hw_startup(cb_operands, cb_lo);

    for (uint32_t tile = 0; tile < tile_count; ++tile) {
        tile_regs_acquire();
        copy_init(cb_operands);
        load_next(value);
        for (uint32_t folded = 1; folded < operand_count; ++folded) {
            load_next(operand);
            if (folded == operand_count - 1) {
                fold_into(hi);  // rounding works in place, so it needs a copy of its own
            }
            fold_into(value);
        }
        round_to_bfloat16(hi);
        sub_binary_tile_init();
        sub_binary_tile(value, hi, lo);
        tile_regs_commit();

        tile_regs_wait();
        emit(hi, cb_hi);
        emit(lo, cb_lo);
        if constexpr (writes_main) {
            emit(value, cb_main);
        }
        tile_regs_release();
    }
}
