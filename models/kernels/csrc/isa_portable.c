/* The kernels in plain vector C, for any processor. */
#define LANES 4
#define TILE_ROWS 3
#include "simd.h"

INLINE vec multiply_add(vec a, vec b, vec c) { return a * b + c; }

INLINE vec larger(vec a, vec b) {
    ivec first = a > b;
    return (vec)(((ivec)a & first) | ((ivec)b & ~first));
}

/* Moved into a float's place, a half's bits are the value times 2^-112, subnormals included. */
INLINE vec widen_float16(const void *values) {
    const uint16_t *halves = values;
    uvec bits = {halves[0], halves[1], halves[2], halves[3]};
    vec magnitude = (vec)((bits & 0x7fff) << 13) * 0x1p112f;
    return (vec)((uvec)magnitude | (bits & 0x8000) << 16);
}

INLINE ivec widen_int8_pairs(const void *values) {
    int16_t wide[2 * LANES];
    for (int i = 0; i < 2 * LANES; i++) wide[i] = ((const int8_t *)values)[i];
    return (ivec)load(wide);
}

INLINE ivec low_half(ivec pairs) { return (ivec)((uvec)pairs << 16) >> 16; }
INLINE ivec dot_pairs(ivec a, ivec b) { return low_half(a) * low_half(b) + (a >> 16) * (b >> 16); }

#include "rowwise.h"
#include "linear.h"
#include "attention.h"

static bool usable(void) { return true; }

const InstructionSet isa_portable = {"portable", usable, linear, attend, norm, log_sum_exp};
