/* The primitives that all 64-bit Arm processors have. The including file adds `add_dots`. */
#define LANES 4
#define VECTORS 4
#define TILE_ROWS 5 /* 20 sums, 4 vectors of weights and 5 inputs fit the 32 registers */
#define SHARING_ROWS TILE_ROWS
#define SUM_LANES 4
#define SIGN_BIAS 0
#include "../simd.h"

INLINE vec multiply_add(vec a, vec b, vec c) {
    return (vec)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

INLINE vec larger(vec a, vec b) { return (vec)vmaxq_f32((float32x4_t)a, (float32x4_t)b); }

INLINE vec load_first(const float *from, idx count, float fill) {
    return load_lane_by_lane(from, count, fill);
}

INLINE void transpose(vec square[LANES]) {
    const float32x4x4_t columns = vld4q_f32((const float *)square);
    EACH(i, LANES) square[i] = (vec)columns.val[i];
}

INLINE vec widen_float16(const void *values) {
    return (vec)vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(values)));
}

INLINE void narrow_float16(void *to, vec v) {
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32((float32x4_t)v)));
}

INLINE vec widen_int8(const void *values) {
    const int16x8_t wide = vmovl_s8(vget_low_s8((int8x16_t)splat_word(values)));
    return to_float((ivec)vmovl_s16(vget_low_s16(wide)));
}

INLINE ivec widen_int8_pairs(const void *values) { return (ivec)vmovl_s8(vld1_s8(values)); }

INLINE ivec add_pair_dots(ivec sums, ivec a, ivec b) {
    const int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    const int32x4_t low = vmull_s16(vget_low_s16(x), vget_low_s16(y));
    return sums + (ivec)vpaddq_s32(low, vmull_high_s16(x, y));
}

INLINE int32_t start_dots(int first, int second, UNUSED int bits) { return first + second; }
INLINE ivec complete_dots(ivec partial, UNUSED int bits) { return partial; }

INLINE uvec look_up(const int8_t table[16], uvec codes) {
    return (uvec)vqtbl1q_s8(vld1q_s8(table), (uint8x16_t)codes);
}

#include "../rowwise.h"
#include "../recurrent.h"
#include "../products/experts.h"
#include "../attention/attend.h"
