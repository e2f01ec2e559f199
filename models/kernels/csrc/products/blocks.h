/* The products with weights in block formats. Compiled for each instruction set.
 *
 * A tile unpacks a panel's codes and scales as it goes. Several tiles take the panel a slice at a
 * time, so that the first can keep what it unpacks in the L1 cache, for the others. */
#include "integers.h"

#define SLICE 16 /* chunks */

/* One plane of a quad's codes, moved up to bit `below`. */
INLINE uvec load_plane(const char *words, int quad, int bits, int below) {
    const int shift = quad * bits % 8 - below;
    const uvec word = (uvec)load(words + quad * bits / 8 * PANEL * 4);
    return (shift < 0 ? word << -shift : word >> shift) & 0x01010101u * ((1 << bits) - 1) << below;
}

/* Three words hold a quad each in their bytes' low six bits, and a fourth quad in the rest. */
INLINE uvec load_six_bits(const char *words, int quad) {
    words += quad / 4 * 3 * PANEL * 4;
    if (quad % 4 < 3) return (uvec)load(words + quad % 4 * PANEL * 4) & 0x3f3f3f3f;
    uvec codes = {0};
    EACH(i, 3) codes |= ((uvec)load(words + i * PANEL * 4) & 0xc0c0c0c0) >> (6 - 2 * i);
    return codes;
}

/* Where the parts of a panel's current chunk lie. */
typedef struct {
    const char *scales, *multipliers, *words;
    idx left; /* inputs, of the block */
} Cursor;

INLINE Cursor before_panel(const char *panel, Coding c) {
    return (Cursor){panel, panel, (const char *)((uintptr_t)panel - c.bits * PANEL * 4), 0};
}

INLINE void next_chunk(Cursor *at, Coding c) {
    const char *next = (const char *)((uintptr_t)at->words + c.bits * PANEL * 4);
    if (!at->left) {
        at->scales = next;
        at->left = c.block;
        next += (1 + c.offsets) * PANEL * scale_bytes(c.codebook);
    }
    at->left -= CHUNK;
    at->multipliers = next;
    at->words = next + (c.multipliers ? CHUNK / group_of(c.bits) * (1 + c.offsets) * PANEL : 0);
}

/* A quad of the chunk, for one vector's columns, as `add_dots` takes it. */
INLINE uvec load_codes(const Cursor *at, Coding c, int quad, int v) {
    const int low = low_bits(c.bits);
    const char *words = at->words + v * LANES * 4;
    if (c.bits == 6) return load_six_bits(words, quad);
    uvec codes = load_plane(words, quad, low, 0);
    if (c.bits > low) codes |= load_plane(words + low * PANEL * 4, quad, c.bits - low, low);
    if (c.codebook) codes = look_up(c.codebook == IQ4_CODES ? IQ4 : FP4, codes);
    return code_bits(c) == 8 ? codes ^ 0x01010101u * SIGN_BIAS : codes;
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

INLINE vec load_offsets(const Cursor *at, Coding c, int group, int v) {
    const vec offsets = load_scales(at, c, group, 1, v);
    if (!recentring(c)) return offsets;
    return offsets + (float)recentring(c) * load_scales(at, c, group, 0, v);
}

/* A group's codes and scales, as the multiplications take them. */
typedef struct {
    uvec codes[CHUNK / 4][VECTORS];
    vec scales[VECTORS], offsets[VECTORS];
} Unpacked;

typedef enum { STREAM, KEEP, REUSE } Unpacking; /* what a tile does about `kept` */

typedef struct {
    vec (*out)[VECTORS]; /* [rows], which it adds to */
    const Chunk *x;      /* [chunks, rows] */
    idx chunks;
    Cursor at;
    Unpacked *kept; /* [groups] */
    Prefetch ahead;
} BlockTile;

#define UNPACK(kept, unpacked) \
    (unpacking == REUSE ? (kept) : unpacking == KEEP ? (kept) = (unpacked) : (unpacked))

INLINE void block_tile_of(BlockTile *tile, Coding c, int rows, Unpacking unpacking) {
    const int quads = group_of(c.bits) / 4, bits = code_bits(c);
    const bool starts_at_zero = c.offsets && !recentring(c);
    BlockTile t = *tile;
    for (idx chunk = 0; chunk < t.chunks; chunk++, t.x += rows) {
        if (unpacking != REUSE) next_chunk(&t.at, c);
        prefetch(&t.ahead, ceil_div((c.bits + 1) * PANEL * 4, unpacking == STREAM ? 64 : 128));
        EACH(group, CHUNK / 4 / quads) {
            __asm__ volatile("" ::: "memory"); /* or `out` would crowd the sums out of registers */
            ivec sums[TILE_ROWS][VECTORS];
            EACH(r, rows) EACH(v, VECTORS)
                sums[r][v] = starts_at_zero ? (ivec){0} : splat_word(t.x[r].starts + group);
            EACH(step, quads) {
                const int quad = group * quads + step;
                uvec codes[VECTORS];
                EACH(v, VECTORS)
                    codes[v] = UNPACK(t.kept->codes[step][v], load_codes(&t.at, c, quad, v));
                EACH(r, rows) {
                    const ivec inputs = splat_word(t.x[r].integers + 4 * quad);
                    EACH(v, VECTORS) sums[r][v] = add_dots(sums[r][v], codes[v], inputs, bits);
                }
            }
            vec scales[VECTORS], offsets[VECTORS] = {0};
            EACH(v, VECTORS) {
                scales[v] = UNPACK(t.kept->scales[v], load_scales(&t.at, c, group, 0, v));
                if (!c.offsets) continue;
                offsets[v] = UNPACK(t.kept->offsets[v], load_offsets(&t.at, c, group, v));
            }
            if (unpacking != STREAM) t.kept++;
            EACH(r, rows) {
                const vec scale = splat(t.x[r].scale), total = splat(t.x[r].totals[group]);
                EACH(v, VECTORS) {
                    vec out = t.out[r][v];
                    if (c.offsets) out = multiply_add(offsets[v], total, out);
                    const vec sum = to_float(complete_dots(sums[r][v], bits));
                    t.out[r][v] = multiply_add(sum, scales[v] * scale, out);
                }
            }
        }
    }
    tile->at = t.at, tile->ahead = t.ahead;
}

INLINE void block_tile_with(BlockTile *t, Coding c, idx rows, Unpacking unpacking) {
#define TILE(n) block_tile_of(t, c, n, STREAM)
    if (unpacking == KEEP) block_tile_of(t, c, SHARING_ROWS, KEEP);
    else if (unpacking == REUSE) block_tile_of(t, c, SHARING_ROWS, REUSE);
    else WITH_CONSTANT_ROWS(rows, TILE)
#undef TILE
}

/* With as much of the coding a constant as the loops need. The cases are those of `is_known`. */
static void block_tile(BlockTile *t, Coding c, idx rows, Unpacking unpacking) {
#define CODING(BITS, OFFSETS, CODEBOOK)                                                       \
    if (c.bits == BITS && c.offsets == OFFSETS && c.codebook == CODEBOOK)                     \
        block_tile_with(t, (Coding){BITS, c.zero, c.block, OFFSETS, c.multipliers, CODEBOOK}, \
                        rows, unpacking)
    CODING(4, true, EVENLY_SPACED);
    else CODING(6, false, EVENLY_SPACED);
    else CODING(4, false, EVENLY_SPACED);
    else CODING(8, false, EVENLY_SPACED);
    else CODING(5, false, EVENLY_SPACED);
    else CODING(5, true, EVENLY_SPACED);
    else CODING(3, false, EVENLY_SPACED);
    else CODING(2, true, EVENLY_SPACED);
    else CODING(4, false, IQ4_CODES);
    else CODING(4, false, FP4_CODES);
#undef CODING
}

/* A panel times consecutive tiles, the first of which `out` and `x` begin with. */
static void block_tiles(vec out[][VECTORS], const Chunk *x, const idx *first_rows, idx tiles,
                        const char *panel, Coding c, idx inputs, Prefetch ahead) {
    memset(out, 0, (first_rows[tiles] - *first_rows) * sizeof *out);
    Unpacked kept[SLICE * CHUNK / 16];
    BlockTile t = {.at = before_panel(panel, c), .kept = kept, .ahead = ahead};
    for (idx done = 0, all = inputs / CHUNK; done < all; done += t.chunks) {
        t.chunks = tiles == 1 ? all : least(SLICE, all - done);
        const Cursor start = t.at;
        Unpacking next = tiles == 1 ? STREAM : KEEP;
        for (const idx *row = first_rows; row < first_rows + tiles; row++) {
            const idx before = *row - *first_rows, rows = row[1] - row[0];
            const Unpacking unpacking = rows == SHARING_ROWS ? next : STREAM;
            t.out = out + before, t.x = x + before * all + done * rows;
            if (unpacking != REUSE) t.at = start;
            block_tile(&t, c, rows, unpacking);
            if (unpacking == KEEP) next = REUSE;
        }
    }
}

/* One column of a panel, as floats. */
static void unpack_blocks(float *out, const char *panel, Coding c, idx inputs, idx column) {
    const int v = column / LANES, lane = column % LANES, quads = group_of(c.bits) / 4;
    Cursor at = before_panel(panel, c);
    for (idx k = 0; k < inputs; k += CHUNK) {
        next_chunk(&at, c);
        for (int quad = 0; quad < CHUNK / 4; quad++) {
            const uint32_t codes = load_codes(&at, c, quad, v)[lane];
            const float scale = load_scales(&at, c, quad / quads, 0, v)[lane];
            const float offset = c.offsets ? load_scales(&at, c, quad / quads, 1, v)[lane] : 0;
            EACH(byte, 4) *out++ = scale * (int8_t)((codes >> 8 * byte) - zero_of(c)) + offset;
        }
    }
}
