/* Inputs as integers, and their product with int8 weights. Compiled for each instruction set.
 *
 * The inputs are quantised too, with a scale for every few, since small models have some very large
 * activations. Within such a group the sum is exact; groups are then scaled and added as floats. */

static const int8_t IQ4[16] = {-127, -104, -83, -65, -49, -35, -22, -10, /* as in formats.py */
                               1,    13,   25,  38,  53,  69,  89,  113};
/* Twice FP4's values, plus a zero that makes them unsigned: they then multiply like five bits. */
#define FP4_ZERO 12
static const int8_t FP4[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

/* A tile's inputs lie as [chunks or groups, rows], so that it reads them straight through. */
typedef struct {
    int8_t integers[CHUNK];
    float scale;
    int32_t starts[2]; /* for each group: a partial sum that takes the codes' centre off */
    float totals[2];   /* for each group: the sum of its inputs, which an offset multiplies */
} Chunk;

typedef struct {
    int16_t integers[INT8_GROUP];
    float scale;
} Int8Group;

typedef struct {
    vec (*out)[VECTORS]; /* [rows] */
    const void *x;
    const char *panel;
    idx inputs;
    Prefetch ahead;
} Int8Tile;

/* The largest magnitude, or NaN. Compared as integers, the loop vectorises. */
INLINE float peak_of(const float *x, int count) {
    int32_t peak = 0x0da24260; /* 1e-30 */
    _Pragma("GCC unroll 1") for (int k = 0; k < count; k++) {
        int32_t bits;
        memcpy(&bits, x + k, sizeof bits);
        peak = (bits & INT32_MAX) > peak ? bits & INT32_MAX : peak;
    }
    float value;
    memcpy(&value, &peak, sizeof value);
    return value;
}

INLINE int32_t nearest(float x) {
    const float shifted = x + 0x1.8p23f; /* the integer is now in the low bits */
    uint32_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    return (int32_t)(bits - 0x4b400000);
}

INLINE int code_bits(Coding c) { return c.codebook == IQ4_CODES ? 8 : c.bits; }

INLINE int zero_of(Coding c) {
    return code_bits(c) == 8 ? SIGN_BIAS : c.codebook == FP4_CODES ? FP4_ZERO : c.zero;
}

/* Five bits and an offset would overflow `add_dots`, so half their range moves into the offset. */
INLINE int recentring(Coding c) { return c.bits == 5 && c.offsets ? 16 : 0; }

/* Of 16 integers: the sum of each quad's first two in the low 16 bits, and of its last two above. */
INLINE uint32_t biased_pair_sums(const int8_t *integers) {
    uint64_t sums = 0;
    EACH(i, 2) {
        uint64_t bytes;
        memcpy(&bytes, integers + 8 * i, sizeof bytes);
        bytes ^= 0x8080808080808080;
        sums += (bytes & 0x00ff00ff00ff00ff) + (bytes >> 8 & 0x00ff00ff00ff00ff);
    }
    return (uint32_t)(sums + (sums >> 32));
}

static void quantize_chunks(Chunk *restrict out, idx stride, const float *restrict x, idx inputs,
                            Coding c) {
    const int centre = zero_of(c) + recentring(c), group = group_of(c.bits);
    for (const float *end = x + inputs; x < end; x += CHUNK, out += stride) {
        const float scale = out->scale = peak_of(x, CHUNK) / INT8_MAX, inverse = 1 / scale;
        _Pragma("GCC unroll 1") for (int k = 0; k < CHUNK; k++)
            out->integers[k] = (int8_t)nearest(x[k] * inverse);
        uint32_t sums[2] = {biased_pair_sums(out->integers), biased_pair_sums(out->integers + 16)};
        if (group == CHUNK) sums[0] += sums[1];
        for (int i = 0; i < CHUNK / group; i++) {
            const int first = (int)(sums[i] & 0xffff) - 64 * group;
            const int second = (int)(sums[i] >> 16) - 64 * group;
            out->starts[i] = start_dots(-centre * first, -centre * second, code_bits(c));
            out->totals[i] = scale * (first + second);
        }
    }
}

static void quantize_int8_groups(Int8Group *out, idx stride, const float *row, idx inputs) {
    for (idx start = 0; start < inputs; start += INT8_GROUP, out += stride) {
        float x[INT8_GROUP] = {0};
        memcpy(x, row + start, least(INT8_GROUP, inputs - start) * sizeof *x);
        const float scale = out->scale = peak_of(x, INT8_GROUP) / INT16_MAX;
        for (idx k = 0; k < INT8_GROUP; k++) out->integers[k] = nearest(x[k] * (1 / scale));
    }
}

/* Two inputs at a time: int8 weights times int16 inputs. */
INLINE void int8_tile_of(Int8Tile t, int rows) {
    const Int8Group *x = t.x;
    const char *from = t.panel;
    memset(t.out, 0, rows * sizeof *t.out);
    for (idx start = 0; start < t.inputs; start += INT8_GROUP, x += rows) {
        const float *scales = (const float *)from;
        from += PANEL * sizeof *scales;
        ivec sums[TILE_ROWS][VECTORS], weights[VECTORS];
        EACH(r, rows) EACH(v, VECTORS) sums[r][v] = (ivec){0};
        _Pragma("GCC unroll 1") for (idx k = 0; k < INT8_GROUP; k += 2, from += 2 * PANEL) {
            prefetch(&t.ahead, 1);
            EACH(v, VECTORS) weights[v] = widen_int8_pairs(from + v * LANES * 2);
            EACH(r, rows) EACH(v, VECTORS)
                sums[r][v] = add_pair_dots(sums[r][v], splat_word(x[r].integers + k), weights[v]);
        }
        EACH(r, rows) EACH(v, VECTORS) t.out[r][v] =
            multiply_add(to_float(sums[r][v]), load(scales + v * LANES) * x[r].scale, t.out[r][v]);
    }
}

static void int8_tile(const Int8Tile *t, idx rows) {
#define TILE(n) int8_tile_of(*t, n)
    WITH_CONSTANT_ROWS(rows, TILE)
#undef TILE
}

static void unpack_int8(float *out, const char *panel, idx inputs, idx column) {
    for (idx k = 0; k < inputs; k++) {
        const char *group = panel + k / INT8_GROUP * (4 + INT8_GROUP) * PANEL;
        const int8_t *pairs = (const int8_t *)group + 4 * PANEL + k % INT8_GROUP / 2 * 2 * PANEL;
        out[k] = pairs[2 * column + k % 2] * ((const float *)group)[column];
    }
}
