/* Vectors of LANES floats, and the arithmetic that every instruction set spells alike.
 *
 * A file in isa/ defines the sizes below, includes this, defines the primitives, and then includes
 * the kernels, which are thus written once and compiled for each.
 *
 *   LANES         floats in a vector
 *   VECTORS       vectors in the width of a panel of weights
 *   TILE_ROWS     rows whose sums for one panel fit the registers
 *   SHARING_ROWS  rows in each of the tiles that share one unpacking of a panel
 *   SUM_LANES     partial sums that run along a row. Sets that agree in this agree to the bit
 *   SIGN_BIAS     what `add_dots` wants added to signed codes */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "pool.h"

#define PANEL (VECTORS * LANES)
_Static_assert(VECTORS % 2 == 0 && TILE_ROWS <= 8 && SUM_LANES <= LANES,
               "the kernels can't be built with these sizes");

#ifdef SMALL_BUILD /* for the tests' own builds, in which the unrolled copies would take minutes */
#define INLINE static inline
#define UNROLL
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#endif
#define UNUSED __attribute__((unused))
#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)

typedef float vec __attribute__((vector_size(LANES * 4)));
typedef int32_t ivec __attribute__((vector_size(LANES * 4)));
typedef uint32_t uvec __attribute__((vector_size(LANES * 4)));

INLINE vec multiply_add(vec a, vec b, vec c);
INLINE vec larger(vec a, vec b);
INLINE vec load_first(const float *from, idx count, float fill); /* fewer than LANES */
INLINE void transpose(vec square[LANES]);
INLINE vec widen_float16(const void *values);
INLINE void narrow_float16(void *to, vec values);
INLINE vec widen_int8(const void *values);
/* Each lane is a pair of int16 values. */
INLINE ivec widen_int8_pairs(const void *values);
INLINE ivec add_pair_dots(ivec sums, ivec a, ivec b);
/* Each lane is a quad of bytes. Codes are signed if they have 8 bits; inputs always are. A partial
 * sum has whatever form suits the instruction set until it is completed. It starts from two
 * numbers: one that goes with the first two bytes of each quad, and one with the last two. */
INLINE int32_t start_dots(int first, int second, int bits);
INLINE ivec add_dots(ivec partial, uvec codes, ivec inputs, int bits);
INLINE ivec complete_dots(ivec partial, int bits);
INLINE uvec look_up(const int8_t table[16], uvec codes);

INLINE vec splat(float value) { return value - (vec){0}; }
INLINE vec to_float(ivec v) { return __builtin_convertvector(v, vec); }

INLINE ivec splat_word(const void *from) {
    int32_t word;
    memcpy(&word, from, sizeof word);
    return word + (ivec){0};
}

INLINE vec load(const void *from) {
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void store(float *to, vec v) { memcpy(to, &v, sizeof v); }

/* The next LANES of `count` values, padded with `fill`. */
INLINE vec load_some(const float *from, idx count, float fill) {
    return count >= LANES ? load(from) : load_first(from, count, fill);
}

/* `load_first`, for instruction sets without masked loads. */
INLINE vec load_lane_by_lane(const float *from, idx count, float fill) {
    vec v = splat(fill);
    for (idx lane = 0; lane < count; lane++) v[lane] = from[lane];
    return v;
}

INLINE void store_some(float *to, vec v, idx count) {
    if (count >= LANES) store(to, v);
    else for (idx lane = 0; lane < count; lane++) to[lane] = v[lane];
}

INLINE float sum_of(vec v) {
    float sum = 0;
    for (int lane = 0; lane < LANES; lane++) sum += v[lane];
    return sum;
}

INLINE float max_of(vec v) {
    float max = v[0];
    for (int lane = 1; lane < LANES; lane++) max = v[lane] > max ? v[lane] : max;
    return max;
}

/* e^x = 2^n e^r with |r| <= ln(2) / 2. Exactly 0 below -64, so that masked scores add nothing
 * and no product is slowed by being subnormal. */
INLINE vec exponential(vec x) {
    const float to_integer = 0x1.8p23f; /* adding this leaves a rounded value in the low bits */
    ivec negligible = x < splat(-64);
    x = -larger(splat(-64), -larger(splat(-64), x));
    vec shifted = multiply_add(x, splat((float)M_LOG2E), splat(to_integer));
    vec n = shifted - to_integer;
    vec r = multiply_add(n, splat(-0.693359375f), x); /* ln 2 in two parts; the first is exact */
    r = multiply_add(n, splat((float)(0.693359375 - M_LN2)), r);
    const float taylor[] = {1 / 720.f, 1 / 120.f, 1 / 24.f, 1 / 6.f, 1 / 2.f, 1, 1};
    vec power = splat(1 / 5040.f);
    UNROLL for (int term = 0; term < 7; term++) power = multiply_add(power, r, splat(taylor[term]));
    return (vec)(((uvec)power + ((uvec)shifted << 23)) & ~(uvec)negligible);
}

/* Run `call(n)` with n a constant equal to `count`, so that its loops unroll into registers. */
#define ROWS_CASE(n, call) case n: if (n <= TILE_ROWS) { call(n); } break;
#define WITH_CONSTANT_ROWS(count, call)                                             \
    switch (count) {                                                                \
        ROWS_CASE(1, call) ROWS_CASE(2, call) ROWS_CASE(3, call) ROWS_CASE(4, call) \
        ROWS_CASE(5, call) ROWS_CASE(6, call) ROWS_CASE(7, call) ROWS_CASE(8, call) \
    }

/* The first row of a tile. Even tiles beat full ones and a thin rest. */
INLINE idx tile_start(idx tile, idx rows) { return tile * rows / ceil_div(rows, TILE_ROWS); }

/* Memory to ask for while computing, as a number: it may lie past an array's end. It goes to the
 * L2 cache, which can wait for more lines at once than the L1. */
typedef struct {
    uintptr_t at;
    idx stride;
} Prefetch;

INLINE void prefetch(Prefetch *ahead, int lines) {
    EACH(line, lines) __builtin_prefetch((const void *)(ahead->at + line * 64), 0, 2);
    ahead->at += ahead->stride;
}

#ifdef _WIN32 /* whose own free() can't take aligned memory back */
#define aligned_alloc(alignment, bytes) _aligned_malloc(bytes, alignment)
#define free _aligned_free
#endif
static inline void *allocate(idx bytes) { return aligned_alloc(64, round_up(bytes + 1, 64)); }

/* For the end of an instruction set's file. */
#define KERNELS \
    PANEL, pack, linear, mix_experts, embed, attend, convolve, delta_rule, map_rows, log_sum_exp
