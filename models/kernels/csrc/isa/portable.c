/* The kernels in plain vector C, for any processor. */
#define LANES 4
#define VECTORS 4
#define TILE_ROWS 3
#define SHARING_ROWS TILE_ROWS
#define SUM_LANES 4
#define SIGN_BIAS 0
#include "../simd.h"

typedef int16_t pairs __attribute__((vector_size(LANES * 4)));
typedef uint16_t upairs __attribute__((vector_size(LANES * 4)));

INLINE vec multiply_add(vec a, vec b, vec c) { return a * b + c; }

INLINE vec larger(vec a, vec b) {
    ivec first = a > b;
    return (vec)(((ivec)a & first) | ((ivec)b & ~first));
}

INLINE vec load_first(const float *from, idx count, float fill) {
    return load_lane_by_lane(from, count, fill);
}

INLINE void transpose(vec square[LANES]) {
    const vec a = square[0], b = square[1], c = square[2], d = square[3];
    EACH(i, LANES) square[i] = (vec){a[i], b[i], c[i], d[i]};
}

/* Moved into a float's place, a half's bits are the value times 2^-112, subnormals included. */
INLINE vec widen_float16(const void *values) {
    const uint16_t *halves = values;
    uvec bits = {halves[0], halves[1], halves[2], halves[3]};
    vec magnitude = (vec)((bits & 0x7fff) << 13) * 0x1p112f;
    uvec not_finite = (uvec)((bits & 0x7c00) == 0x7c00) & 0x7f800000;
    return (vec)((uvec)magnitude | not_finite | (bits & 0x8000) << 16);
}

/* Adding a power of two that is 2^13 times a half's last place makes the hardware round it. */
INLINE void narrow_float16(void *to, vec v) {
    const uvec bits = (uvec)v & 0x7fffffff;
    const vec power = larger((vec)(bits & 0x7f800000), splat(0x1p-14f)) * 0x1p13f;
    const uvec halves = (uvec)(((vec)bits + power - power) * 0x1p-112f) >> 13;
    EACH(lane, LANES)
        ((uint16_t *)to)[lane] = least(halves[lane], 0x7c00) | ((uvec)v)[lane] >> 31 << 15;
}

INLINE vec widen_int8(const void *values) {
    const int8_t *bytes = values;
    return (vec){bytes[0], bytes[1], bytes[2], bytes[3]};
}

INLINE ivec widen_int8_pairs(const void *values) {
    int16_t wide[2 * LANES];
    for (int i = 0; i < 2 * LANES; i++) wide[i] = ((const int8_t *)values)[i];
    return (ivec)load(wide);
}

INLINE ivec low_half(ivec v) { return (ivec)((uvec)v << 16) >> 16; }
INLINE pairs low_byte(pairs v) { return (pairs)((upairs)v << 8) >> 8; }

INLINE ivec add_pair_dots(ivec sums, ivec a, ivec b) {
    return sums + low_half(a) * low_half(b) + (a >> 16) * (b >> 16);
}

INLINE ivec add_dots(ivec partial, uvec codes, ivec inputs, UNUSED int bits) {
    const pairs a = (pairs)codes, b = (pairs)inputs;
    const ivec halves = (ivec)(low_byte(a) * low_byte(b) + (a >> 8) * (b >> 8));
    return partial + low_half(halves) + (halves >> 16);
}

INLINE int32_t start_dots(int first, int second, UNUSED int bits) { return first + second; }
INLINE ivec complete_dots(ivec partial, UNUSED int bits) { return partial; }

static __attribute__((noinline)) uvec look_up_bytes(const int8_t table[16], uvec codes) {
    uint8_t bytes[sizeof codes];
    memcpy(bytes, &codes, sizeof codes);
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = table[bytes[i]];
    return (uvec)load(bytes);
}

INLINE uvec look_up(const int8_t table[16], uvec codes) { return look_up_bytes(table, codes); }

#include "../rowwise.h"
#include "../recurrent.h"
#include "../products/experts.h"
#include "../attention/attend.h"

static bool usable(void) { return true; }

const InstructionSet isa_portable = {"portable", usable, KERNELS};
