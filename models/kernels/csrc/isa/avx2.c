/* The kernels for x86-64 with AVX2, FMA and F16C. Only this file is compiled for them. */
#include "../kernels.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "x86.h"

static bool usable(void) { return cpu_has(YMM_SAVED, bit_AVX2, 0); }

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c")
#endif

#define LANES 8
#define VECTORS 2
#define TILE_ROWS 6 /* 12 sums, 2 vectors of weights, an input and a mask fill the 16 registers */
#define SHARING_ROWS 4
#define SUM_LANES 8
#define SIGN_BIAS 0
#include "../simd.h"

INLINE vec multiply_add(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec larger(vec a, vec b) { return _mm256_max_ps(a, b); }

INLINE vec load_first(const float *from, idx count, float fill) {
    const ivec wanted = (ivec){0, 1, 2, 3, 4, 5, 6, 7} < (int)count;
    return _mm256_blendv_ps(splat(fill), _mm256_maskload_ps(from, (__m256i)wanted), (vec)wanted);
}

INLINE void transpose(vec square[LANES]) {
    vec pairs[LANES], quads[LANES];
    EACH(i, 4) {
        pairs[2 * i] = _mm256_unpacklo_ps(square[2 * i], square[2 * i + 1]);
        pairs[2 * i + 1] = _mm256_unpackhi_ps(square[2 * i], square[2 * i + 1]);
    }
    EACH(i, 4) {
        const int from = i / 2 * 4 + i % 2;
        quads[2 * i] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0x44);
        quads[2 * i + 1] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0xee);
    }
    EACH(i, 4) {
        square[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        square[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}

INLINE vec widen_float16(const void *values) { return _mm256_cvtph_ps(_mm_loadu_si128(values)); }
INLINE void narrow_float16(void *to, vec v) { _mm_storeu_si128(to, _mm256_cvtps_ph(v, 0)); }

INLINE vec widen_int8(const void *values) {
    return to_float((ivec)_mm256_cvtepi8_epi32(_mm_loadl_epi64(values)));
}

INLINE ivec widen_int8_pairs(const void *values) {
    return (ivec)_mm256_cvtepi8_epi16(_mm_loadu_si128(values));
}

INLINE ivec add_pair_dots(ivec sums, ivec a, ivec b) {
    return sums + (ivec)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

/* Below 8 bits, a partial sum is two halves of 16 bits. They may wrap around on the way, but codes
 * that are centred on zero leave a group's total within their range. */
INLINE int32_t start_dots(int first, int second, int bits) {
    return bits == 8 ? first + second : (int32_t)((uint16_t)first | (uint32_t)second << 16);
}

INLINE ivec widen_halves(__m256i halves) {
    return (ivec)_mm256_madd_epi16(halves, _mm256_set1_epi16(1));
}

INLINE ivec add_dots(ivec partial, uvec codes, ivec inputs, int bits) {
    const __m256i a = (__m256i)codes, b = (__m256i)inputs;
    if (bits == 8) /* the first factor must be unsigned, so its sign moves to the second */
        partial += widen_halves(_mm256_maddubs_epi16(_mm256_abs_epi8(a), _mm256_sign_epi8(b, a)));
    else partial = (ivec)_mm256_add_epi16((__m256i)partial, _mm256_maddubs_epi16(a, b));
    __asm__("" : "+x"(partial)); /* or gcc puts all the additions last, and spills their terms */
    return partial;
}

INLINE ivec complete_dots(ivec partial, int bits) {
    return bits == 8 ? partial : widen_halves((__m256i)partial);
}

INLINE uvec look_up(const int8_t table[16], uvec codes) {
    const __m256i tables = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));
    return (uvec)_mm256_shuffle_epi8(tables, (__m256i)codes);
}

#include "../rowwise.h"
#include "../recurrent.h"
#include "../products/experts.h"
#include "../attention/attend.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const InstructionSet isa_avx2 = {"avx2", usable, KERNELS};
#endif
