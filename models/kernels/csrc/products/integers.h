/* The products in integers. Compiled for each instruction set.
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
} IntegerTile;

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
INLINE int recentring(Coding c, int bits) { return bits == 5 && c.offsets ? 16 : 0; }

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
    const int centre = zero_of(c) + recentring(c, c.bits), group = group_of(c.bits);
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
INLINE void int8_tile_of(IntegerTile t, int rows) {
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

static void int8_tile(const IntegerTile *t, idx rows) {
#define TILE(n) int8_tile_of(*t, n)
    WITH_CONSTANT_ROWS(rows, TILE)
#undef TILE
}

/* One plane of a quad's codes, moved up to bit `below`. */
INLINE uvec load_plane(const char *words, int quad, int bits, int below) {
    const int shift = quad * bits % 8 - below;
    const uvec word = (uvec)load(words + quad * bits / 8 * PANEL * 4);
    return (shift < 0 ? word << -shift : word >> shift) & 0x01010101u * ((1 << bits) - 1) << below;
}

/* A quad of a chunk, for one vector's columns, as `add_dots` takes it. */
INLINE uvec load_codes(const char *words, int quad, int bits, int codebook) {
    const int low = low_bits(bits);
    uvec codes = load_plane(words, quad, low, 0);
    if (bits > low) codes |= load_plane(words + low * PANEL * 4, quad, bits - low, low);
    if (codebook) codes = look_up(codebook == IQ4_CODES ? IQ4 : FP4, codes);
    return codebook == IQ4_CODES || bits == 8 ? codes ^ 0x01010101u * SIGN_BIAS : codes;
}

/* Where the parts of a panel's current chunk lie. */
typedef struct {
    const char *scales, *multipliers, *words;
    idx left; /* inputs, of the block */
} Cursor;

INLINE Cursor before_panel(const char *panel, int bits) {
    return (Cursor){panel, panel, (const char *)((uintptr_t)panel - bits * PANEL * 4), 0};
}

INLINE void next_chunk(Cursor *at, Coding c, int bits) {
    const char *next = (const char *)((uintptr_t)at->words + bits * PANEL * 4);
    if (!at->left) {
        at->scales = next;
        at->left = c.block;
        next += (1 + c.offsets) * PANEL * scale_bytes(c.codebook);
    }
    at->left -= CHUNK;
    at->multipliers = next;
    at->words = next + (c.multipliers ? CHUNK / group_of(bits) * (1 + c.offsets) * PANEL : 0);
}

/* A group's scales (kind 0) or offsets (kind 1), for one vector's columns. */
INLINE vec load_scales(const Cursor *at, Coding c, int group, int kind, int v) {
    if (c.codebook == FP4_CODES) { /* halved, for the table's doubled values */
        const ivec exponents = __builtin_convertvector(widen_int8(at->scales + v * LANES), ivec);
        return (vec)((exponents & 0xff) << 23) * 0.5f;
    }
    const vec of_block = widen_float16(at->scales + (kind * PANEL + v * LANES) * 2);
    if (!c.multipliers) return of_block;
    const char *multipliers = at->multipliers + (group * (1 + c.offsets) + kind) * PANEL;
    return of_block * widen_int8(multipliers + v * LANES);
}

/* Scale a group's sums, and add them to the tile's. */
INLINE void add_group(vec out[][VECTORS], ivec sums[][VECTORS], const Chunk *x, const Cursor *at,
                      Coding c, int group, int rows, int bits, bool has_offsets) {
    vec scales[VECTORS], offsets[VECTORS];
    EACH(v, VECTORS) {
        scales[v] = load_scales(at, c, group, 0, v);
        offsets[v] = has_offsets ? load_scales(at, c, group, 1, v) : (vec){0};
        if (has_offsets && recentring(c, bits))
            offsets[v] += (float)recentring(c, bits) * scales[v];
    }
    EACH(r, rows) {
        const vec scale = splat(x[r].scale), total = splat(x[r].totals[group]);
        EACH(v, VECTORS) {
            const vec before = has_offsets ? multiply_add(offsets[v], total, out[r][v]) : out[r][v];
            const vec sum = to_float(complete_dots(sums[r][v], bits));
            out[r][v] = multiply_add(sum, scales[v] * scale, before);
        }
    }
}

INLINE void block_tile_of(IntegerTile t, Coding c, int rows, int bits, int codebook) {
    const int quads = group_of(bits) / 4, width = codebook == IQ4_CODES ? 8 : bits;
    c.codebook = codebook; /* as it was, but now a constant */
    const Chunk *x = t.x;
    Cursor at = before_panel(t.panel, bits);
    vec out[TILE_ROWS][VECTORS];
    EACH(r, rows) EACH(v, VECTORS) out[r][v] = (vec){0};
    for (idx k = 0; k < t.inputs; k += CHUNK, x += rows) {
        next_chunk(&at, c, bits);
        prefetch(&t.ahead, ceil_div((bits + 1) * PANEL * 4, 64));
        EACH(group, CHUNK / 4 / quads) {
            ivec sums[TILE_ROWS][VECTORS];
            EACH(r, rows) EACH(v, VECTORS) sums[r][v] = splat_word(x[r].starts + group);
            EACH(step, quads) {
                const int quad = group * quads + step;
                uvec codes[VECTORS];
                EACH(v, VECTORS)
                    codes[v] = load_codes(at.words + v * LANES * 4, quad, bits, codebook);
                EACH(r, rows) {
                    const ivec inputs = splat_word(x[r].integers + 4 * quad);
                    EACH(v, VECTORS) sums[r][v] = add_dots(sums[r][v], codes[v], inputs, width);
                }
            }
            if (c.offsets) add_group(out, sums, x, &at, c, group, rows, width, true);
            else add_group(out, sums, x, &at, c, group, rows, width, false);
        }
    }
    EACH(r, rows) EACH(v, VECTORS) t.out[r][v] = out[r][v];
}

static void block_tile(const IntegerTile *t, Coding c, idx rows) {
#define TILE(n)                                                     \
    switch (c.codebook ? -c.codebook : c.bits) {                    \
    case -IQ4_CODES: block_tile_of(*t, c, n, 4, IQ4_CODES); break;  \
    case -FP4_CODES: block_tile_of(*t, c, n, 4, FP4_CODES); break;  \
    case 2: block_tile_of(*t, c, n, 2, EVENLY_SPACED); break;       \
    case 3: block_tile_of(*t, c, n, 3, EVENLY_SPACED); break;       \
    case 4: block_tile_of(*t, c, n, 4, EVENLY_SPACED); break;       \
    case 5: block_tile_of(*t, c, n, 5, EVENLY_SPACED); break;       \
    case 6: block_tile_of(*t, c, n, 6, EVENLY_SPACED); break;       \
    case 8: block_tile_of(*t, c, n, 8, EVENLY_SPACED); break;       \
    }
    WITH_CONSTANT_ROWS(rows, TILE)
#undef TILE
}

/* One column of a panel, as floats. */
static void unpack_blocks(float *out, const char *panel, Coding c, idx inputs, idx column) {
    const int v = column / LANES, lane = column % LANES, quads = group_of(c.bits) / 4;
    Cursor at = before_panel(panel, c.bits);
    for (idx k = 0; k < inputs; k += CHUNK) {
        next_chunk(&at, c, c.bits);
        for (int quad = 0; quad < CHUNK / 4; quad++) {
            const char *words = at.words + v * LANES * 4;
            const uint32_t codes = load_codes(words, quad, c.bits, c.codebook)[lane];
            const float scale = load_scales(&at, c, quad / quads, 0, v)[lane];
            const float offset = c.offsets ? load_scales(&at, c, quad / quads, 1, v)[lane] : 0;
            EACH(byte, 4) *out++ = scale * (int8_t)((codes >> 8 * byte) - zero_of(c)) + offset;
        }
    }
}

static void unpack_int8(float *out, const char *panel, idx inputs, idx column) {
    for (idx k = 0; k < inputs; k++) {
        const char *group = panel + k / INT8_GROUP * (4 + INT8_GROUP) * PANEL;
        const int8_t *pairs = (const int8_t *)group + 4 * PANEL + k % INT8_GROUP / 2 * 2 * PANEL;
        out[k] = pairs[2 * column + k % 2] * ((const float *)group)[column];
    }
}
