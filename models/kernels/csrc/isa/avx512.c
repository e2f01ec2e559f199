/* The kernels for x86-64 with AVX-512 and VNNI. Their results equal AVX2's to the bit. */
#include "../kernels.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "x86.h"

static bool usable(void) {
    return cpu_has(ZMM_SAVED, bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL, bit_AVX512VNNI);
}

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512bw,avx512dq,avx512vl,avx512vnni,fma"))), \
                             apply_to = function)
#else
#pragma GCC target("avx512bw,avx512dq,avx512vl,avx512vnni,fma")
#endif

#define LANES 16
#define VECTORS 2
#define TILE_ROWS 8
#define SHARING_ROWS TILE_ROWS
#define SUM_LANES 8
#define SIGN_BIAS 128 /* VNNI's first factor is unsigned */
#include "../simd.h"

INLINE vec multiply_add(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec larger(vec a, vec b) { return _mm512_max_ps(a, b); }

INLINE vec load_first(const float *from, idx count, float fill) {
    return _mm512_mask_loadu_ps(splat(fill), (1u << most(count, 0)) - 1, from);
}

/* Zipping the first half of the rows with the second, four times over. */
INLINE void transpose(vec square[LANES]) {
    const ivec low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    EACH(round, 4) {
        vec zipped[LANES];
        EACH(i, LANES) zipped[i] = _mm512_permutex2var_ps(square[i / 2], (__m512i)(low + i % 2 * 8),
                                                          square[i / 2 + 8]);
        EACH(i, LANES) square[i] = zipped[i];
    }
}

INLINE vec widen_float16(const void *values) { return _mm512_cvtph_ps(_mm256_loadu_si256(values)); }
INLINE void narrow_float16(void *to, vec v) { _mm256_storeu_si256(to, _mm512_cvtps_ph(v, 0)); }

INLINE vec widen_int8(const void *values) {
    return to_float((ivec)_mm512_cvtepi8_epi32(_mm_loadu_si128(values)));
}

INLINE ivec widen_int8_pairs(const void *values) {
    return (ivec)_mm512_cvtepi8_epi16(_mm256_loadu_si256(values));
}

/* In assembly, since gcc copies the sums of the intrinsics from register to register. */
INLINE ivec add_pair_dots(ivec sums, ivec a, ivec b) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

INLINE ivec add_dots(ivec partial, uvec codes, ivec inputs, UNUSED int bits) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(partial) : "v"(codes), "v"(inputs));
    return partial;
}

INLINE int32_t start_dots(int first, int second, UNUSED int bits) { return first + second; }
INLINE ivec complete_dots(ivec partial, UNUSED int bits) { return partial; }

INLINE uvec look_up(const int8_t table[16], uvec codes) {
    const __m512i tables = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table));
    return (uvec)_mm512_shuffle_epi8(tables, (__m512i)codes);
}

#include "../rowwise.h"
#include "../recurrent.h"
#include "../products/experts.h"
#include "../attention/attend.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const InstructionSet isa_avx512 = {"avx512", usable, KERNELS};
#endif
