/* The primitives of isa/avx512.c in plain C, so that any x86 CPU can run the kernels at its sizes,
 * which the test passes in. */
#include <immintrin.h>

#include "simd.h"

#define LANEWISE(type, value)                          \
    type out;                                          \
    for (int i = 0; i < LANES; i++) out[i] = (value); \
    return out

INLINE vec multiply_add(vec a, vec b, vec c) { LANEWISE(vec, fmaf(a[i], b[i], c[i])); }
INLINE vec larger(vec a, vec b) { LANEWISE(vec, a[i] > b[i] ? a[i] : b[i]); }
INLINE vec widen_float16(const void *from) { LANEWISE(vec, _cvtsh_ss(((uint16_t *)from)[i])); }
INLINE vec widen_int8(const void *from) { LANEWISE(vec, ((int8_t *)from)[i]); }

INLINE vec load_first(const float *from, idx count, float fill) {
    return load_lane_by_lane(from, count, fill);
}

INLINE void transpose(vec square[LANES]) {
    vec old[LANES];
    memcpy(old, square, sizeof old);
    EACH(i, LANES) EACH(j, LANES) square[i][j] = old[j][i];
}

INLINE void narrow_float16(void *to, vec v) {
    EACH(i, LANES) ((uint16_t *)to)[i] = _cvtss_sh(v[i], 0);
}

INLINE ivec widen_int8_pairs(const void *from) {
    int16_t wide[2 * LANES];
    EACH(i, 2 * LANES) wide[i] = ((int8_t *)from)[i];
    return (ivec)load(wide);
}

INLINE ivec add_pair_dots(ivec sums, ivec a, ivec b) {
    LANEWISE(ivec, sums[i] + (int16_t)a[i] * (int16_t)b[i] + (a[i] >> 16) * (b[i] >> 16));
}

INLINE ivec add_dots(ivec partial, uvec codes, ivec inputs, UNUSED int bits) {
    EACH(i, LANES) EACH(byte, 4)
        partial[i] += (uint8_t)(codes[i] >> 8 * byte) * (int8_t)(inputs[i] >> 8 * byte);
    return partial;
}

INLINE int32_t start_dots(int first, int second, UNUSED int bits) { return first + second; }
INLINE ivec complete_dots(ivec partial, UNUSED int bits) { return partial; }

INLINE uvec look_up(const int8_t table[16], uvec codes) {
    uint8_t bytes[sizeof codes];
    memcpy(bytes, &codes, sizeof codes);
    EACH(i, 4 * LANES) bytes[i] = table[bytes[i]];
    return (uvec)load(bytes);
}

#include "rowwise.h"
#include "recurrent.h"
#include "products/experts.h"
#include "attention/attend.h"

const InstructionSet isa_avx512 = {"avx512", NULL, KERNELS};
