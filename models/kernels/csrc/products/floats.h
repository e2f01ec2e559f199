/* The product in floats, for weights and for attention. Compiled for each instruction set.
 *
 * A tile is a few rows times one panel, summed in registers. The panel is widened as it is read
 * and serves every row of the tile, so up to TILE_ROWS beams cost one pass over memory. */

typedef struct {
    float *out;        /* [rows, PANEL] */
    const float *x;    /* [rows, depth] */
    const void *panel; /* [depth, PANEL] */
    idx out_stride, x_stride, depth;
    bool accumulate;
    Prefetch ahead;
} FloatTile;

INLINE void load_floats(vec out[VECTORS], const char *from, Storage storage) {
    EACH(v, VECTORS) {
        if (storage == FLOAT32) out[v] = load(from + v * LANES * 4);
        if (storage == FLOAT16) out[v] = widen_float16(from + v * LANES * 2);
        if (storage == BFLOAT16) { /* a bfloat16 is a float's high half: shift or mask */
            uvec words = (uvec)load(from + v % (VECTORS / 2) * LANES * 4);
            out[v] = (vec)(v < VECTORS / 2 ? words << 16 : words & 0xffff0000);
        }
    }
}

INLINE void float_tile_of(FloatTile t, int rows, Storage storage) {
    const char *from = t.panel;
    vec sums[TILE_ROWS][VECTORS], weights[VECTORS];
    EACH(r, rows) EACH(v, VECTORS)
        sums[r][v] = t.accumulate ? load(t.out + r * t.out_stride + v * LANES) : (vec){0};
    _Pragma("GCC unroll 2") for (idx k = 0; k < t.depth; k++) {
        prefetch(&t.ahead, 1);
        load_floats(weights, from, storage);
        from += PANEL * (storage == FLOAT32 ? 4 : 2);
        EACH(r, rows) {
            vec input = splat(t.x[r * t.x_stride + k]);
            EACH(v, VECTORS) sums[r][v] = multiply_add(input, weights[v], sums[r][v]);
        }
    }
    EACH(r, rows) EACH(v, VECTORS) store(t.out + r * t.out_stride + v * LANES, sums[r][v]);
}

static void float_tile(const FloatTile *t, idx rows, Storage storage) {
#define TILE(n)                                                      \
    if (storage == FLOAT32) float_tile_of(*t, n, FLOAT32);           \
    else if (storage == FLOAT16) float_tile_of(*t, n, FLOAT16);      \
    else float_tile_of(*t, n, BFLOAT16)
    WITH_CONSTANT_ROWS(rows, TILE)
#undef TILE
}
