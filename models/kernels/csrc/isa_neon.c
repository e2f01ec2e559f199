/* The kernels for 64-bit Arm, where NEON is always there. */
#include "kernels.h"

#ifdef __aarch64__
#include <arm_neon.h>

#define LANES 4
#define TILE_ROWS 5 /* 20 sums, 4 vectors of weights and 5 inputs fit the 32 registers */
#include "simd.h"

INLINE vec multiply_add(vec a, vec b, vec c) {
    return (vec)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

INLINE vec larger(vec a, vec b) { return (vec)vmaxq_f32((float32x4_t)a, (float32x4_t)b); }

INLINE vec widen_float16(const void *values) {
    return (vec)vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(values)));
}

INLINE ivec widen_int8_pairs(const void *values) { return (ivec)vmovl_s8(vld1_s8(values)); }

INLINE ivec dot_pairs(ivec a, ivec b) {
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return (ivec)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}

#include "rowwise.h"
#include "linear.h"
#include "attention.h"

static bool usable(void) { return true; }

const InstructionSet isa_neon = {"neon", usable, linear, attend, norm, log_sum_exp};
#endif
