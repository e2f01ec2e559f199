/* The kernels for x86-64 with AVX2, FMA and F16C. Only this file is compiled for them. */
#include "kernels.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool usable(void) {
    unsigned a, b, features, d;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &a, &b, &features, &d) && features & bit_F16C;
}

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c")
#endif

#define LANES 8
#define TILE_ROWS 6 /* 12 sums, 2 vectors of weights, an input and a mask fill the 16 registers */
#include "simd.h"

INLINE vec multiply_add(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec larger(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec widen_float16(const void *values) { return _mm256_cvtph_ps(_mm_loadu_si128(values)); }
INLINE ivec dot_pairs(ivec a, ivec b) { return (ivec)_mm256_madd_epi16((__m256i)a, (__m256i)b); }
INLINE ivec widen_int8_pairs(const void *values) {
    return (ivec)_mm256_cvtepi8_epi16(_mm_loadu_si128(values));
}

#include "rowwise.h"
#include "linear.h"
#include "attention.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const InstructionSet isa_avx2 = {"avx2", usable, linear, attend, norm, log_sum_exp};
#endif
