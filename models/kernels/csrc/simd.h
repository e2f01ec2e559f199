/* Vectors of LANES floats, and the arithmetic that every instruction set spells alike.
 *
 * An isa_*.c file defines LANES and TILE_ROWS, includes this, defines the five primitives below,
 * and then includes the kernels, which are thus written once and compiled for each. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "pool.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define VECTORS (PANEL / LANES) /* in a panel's width */

typedef float vec __attribute__((vector_size(LANES * 4)));
typedef int32_t ivec __attribute__((vector_size(LANES * 4)));
typedef uint32_t uvec __attribute__((vector_size(LANES * 4)));

INLINE vec multiply_add(vec a, vec b, vec c);
INLINE vec larger(vec a, vec b);
INLINE vec widen_float16(const void *values);
/* A lane of a pair vector is two int16 values. */
INLINE ivec widen_int8_pairs(const void *values);
INLINE ivec dot_pairs(ivec a, ivec b);

INLINE vec splat(float value) { return value - (vec){0}; }

INLINE vec load(const void *from) {
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void store(float *to, vec v) { memcpy(to, &v, sizeof v); }

/* The next LANES of `count` values, padded with `fill`. */
INLINE vec load_some(const float *from, idx count, float fill) {
    if (count >= LANES) return load(from);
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
#define WITH_CONSTANT_ROWS(count, call)             \
    switch (count) {                                \
    case 1: call(1); break;                         \
    case 2: call(2); break;                         \
    case 3: call(3); break;                         \
    case 4: call(least(4, TILE_ROWS)); break;       \
    case 5: call(least(5, TILE_ROWS)); break;       \
    default: call(TILE_ROWS);                       \
    }

/* How many of the `left` rows the next tile takes. Even tiles beat full ones and a thin rest. */
INLINE idx next_tile(idx left) {
    return left >= 2 * TILE_ROWS ? TILE_ROWS : left > TILE_ROWS ? (left + 1) / 2 : left;
}

static inline void *allocate(idx bytes) { return aligned_alloc(64, ceil_div(bytes + 1, 64) * 64); }
