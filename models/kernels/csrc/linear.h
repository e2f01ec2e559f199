/* Norm, matrix product and what follows it. Compiled once for each instruction set; see simd.h.
 *
 * A tile is a few rows times one panel, summed in registers. Weights are widened as they are
 * read and serve every row of the tile, so up to TILE_ROWS beams cost one pass over memory. */

#define BLOCK_BYTES (256 * 1024) /* of inputs: they stay in the L2 cache while the panels pass */
#define PREFETCH_BYTES 2048

typedef struct {
    Linear op; /* its x is normed */
    idx panels, panel_bytes, block_rows;
    idx groups;           /* for int8 weights, x is quantised too: */
    int16_t *integers;    /* [rows, groups, GROUP] */
    float *input_scales;  /* [rows, groups] */
} Product;

/* Memory to ask for while computing, as a number: it may lie past the weights' end. */
typedef struct {
    uintptr_t at;
    idx stride;
} Prefetch;

INLINE void prefetch(Prefetch *ahead) {
    __builtin_prefetch((const void *)ahead->at);
    ahead->at += ahead->stride;
}

INLINE void load_weights(vec weights[VECTORS], const char *from, Format format) {
    UNROLL for (int v = 0; v < VECTORS; v++) {
        if (format == FLOAT32) weights[v] = load(from + v * LANES * 4);
        if (format == FLOAT16) weights[v] = widen_float16(from + v * LANES * 2);
        if (format == BFLOAT16) { /* a bfloat16 is a float's high half: shift or mask */
            uvec words = (uvec)load(from + v % (VECTORS / 2) * LANES * 4);
            weights[v] = (vec)(v < VECTORS / 2 ? words << 16 : words & 0xffff0000);
        }
    }
}

INLINE void float_tile(vec out[][VECTORS], const Product *p, idx row, idx panel, Prefetch ahead,
                       idx rows, Format format) {
    const idx inputs = p->op.inputs, step = PANEL * (format == FLOAT32 ? 4 : 2);
    const float *x = p->op.x + row * inputs;
    const char *from = p->op.panels + panel * p->panel_bytes;
    vec sums[TILE_ROWS][VECTORS], weights[VECTORS];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < VECTORS; v++) sums[r][v] = (vec){0};
    _Pragma("GCC unroll 2") for (idx k = 0; k < inputs; k++, from += step) {
        prefetch(&ahead);
        load_weights(weights, from, format);
        UNROLL for (int r = 0; r < rows; r++) {
            vec input = splat(x[r * inputs + k]);
            UNROLL for (int v = 0; v < VECTORS; v++)
                sums[r][v] = multiply_add(input, weights[v], sums[r][v]);
        }
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < VECTORS; v++) out[r][v] = sums[r][v];
}

/* Two inputs at a time: int8 weights times int16 inputs, summed exactly within a group. */
INLINE void integer_tile(vec out[][VECTORS], const Product *p, idx row, idx panel, Prefetch ahead,
                         idx rows) {
    const idx inputs = p->groups * GROUP;
    const int16_t *x = p->integers + row * inputs;
    const char *from = p->op.panels + panel * p->panel_bytes;
    memset(out, 0, rows * sizeof *out);
    for (idx group = 0; group < p->groups; group++) {
        const float *scales = p->op.scales + (panel * p->groups + group) * PANEL;
        __builtin_prefetch(scales);
        ivec sums[TILE_ROWS][VECTORS], weights[VECTORS];
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < VECTORS; v++) sums[r][v] = (ivec){0};
        _Pragma("GCC unroll 1") for (idx k = 0; k < GROUP; k += 2, x += 2, from += 2 * PANEL) {
            prefetch(&ahead);
            UNROLL for (int v = 0; v < VECTORS; v++)
                weights[v] = widen_int8_pairs(from + v * LANES * 2);
            UNROLL for (int r = 0; r < rows; r++) {
                int32_t pair;
                memcpy(&pair, x + r * inputs, sizeof pair);
                UNROLL for (int v = 0; v < VECTORS; v++)
                    sums[r][v] += dot_pairs(pair + (ivec){0}, weights[v]);
            }
        }
        UNROLL for (int r = 0; r < rows; r++) {
            float input_scale = p->input_scales[(row + r) * p->groups + group];
            UNROLL for (int v = 0; v < VECTORS; v++)
                out[r][v] = multiply_add(__builtin_convertvector(sums[r][v], vec),
                                         load(scales + v * LANES) * input_scale, out[r][v]);
        }
    }
}

static void tile(vec out[][VECTORS], const Product *p, idx row, idx panel, Prefetch ahead,
                 idx rows) {
#define TILE(n)                                                                           \
    switch (p->op.format) {                                                               \
    case FLOAT32: float_tile(out, p, row, panel, ahead, n, FLOAT32); break;               \
    case FLOAT16: float_tile(out, p, row, panel, ahead, n, FLOAT16); break;               \
    case BFLOAT16: float_tile(out, p, row, panel, ahead, n, BFLOAT16); break;             \
    case INT8: integer_tile(out, p, row, panel, ahead, n); break;                         \
    }
    WITH_CONSTANT_ROWS(rows, TILE)
#undef TILE
}

/* Both activations are x times a sigmoid: of x, or of twice the cubic in GELU's tanh form. */
INLINE vec activate(vec x, Epilogue epilogue) {
    vec slope = epilogue == GATE_SILU ? x : 1.5957691216f * (x + 0.044715f * x * x * x);
    return x / (1 + exponential(-slope));
}

INLINE void finish_row(const Linear *op, vec sums[VECTORS], idx row, idx panel) {
    const bool gated = op->epilogue >= GATE_SILU;
    const idx width = gated ? HALF : PANEL, left = op->outputs - panel * width;
    float *out = op->out + row * op->outputs + panel * width;
    if (op->bias)
        for (int v = 0; v < VECTORS; v++) sums[v] += load(op->bias + panel * PANEL + v * LANES);
    for (idx v = 0, at = 0; at < least(width, left); v++, at += LANES) {
        vec value = sums[v];
        if (gated) value = activate(value, op->epilogue) * sums[v + VECTORS / 2];
        if (op->epilogue == ACCUMULATE) value += load_some(out + at, left - at, 0);
        store_some(out + at, value, left - at);
    }
}

/* One panel times one block of rows. */
static void multiply_panel(const void *context, idx task, int thread) {
    (void)thread;
    const Product *p = context;
    const idx panel = task % p->panels, first = task / p->panels * p->block_rows;
    const idx end = least(first + p->block_rows, p->op.rows);
    /* One tile streams its own panel. Several share out the fetching of the next one, so that
     * memory is read at an even pace while they compute. */
    const idx tiles = ceil_div(end - first, TILE_ROWS);
    const idx step = PANEL * (p->op.format == FLOAT32 ? 4 : 2);
    Prefetch ahead = {(uintptr_t)p->op.panels + panel * p->panel_bytes, ceil_div(step, tiles)};
    ahead.at += tiles == 1 ? PREFETCH_BYTES : p->panel_bytes;
    for (idx row = first, rows; row < end; row += rows, ahead.at += p->panel_bytes / tiles) {
        vec sums[TILE_ROWS][VECTORS];
        rows = next_tile(end - row);
        tile(sums, p, row, panel, ahead, rows);
        for (idx r = 0; r < rows; r++) finish_row(&p->op, sums[r], row + r, panel);
    }
}

static void quantize_rows(const void *context, idx task, int thread) {
    (void)thread;
    const Product *p = context;
    const idx end = least(p->op.rows, (task + 1) * ROWS_PER_TASK) * p->groups;
    for (idx group = task * ROWS_PER_TASK * p->groups; group < end; group++) {
        const idx start = group % p->groups * GROUP;
        const float *from = p->op.x + group / p->groups * p->op.inputs + start;
        float x[GROUP] = {0};
        memcpy(x, from, least(GROUP, p->op.inputs - start) * sizeof *x);
        vec peaks = splat(1e-30f);
        for (idx k = 0; k < GROUP; k += LANES)
            peaks = larger(peaks, larger(load(x + k), -load(x + k)));
        const float scale = p->input_scales[group] = max_of(peaks) / INT16_MAX;
        for (idx k = 0; k < GROUP; k++) {
            float rounded = x[k] * (1 / scale) + 0x1.8p23f; /* the integer is in the low bits */
            int32_t bits;
            memcpy(&bits, &rounded, sizeof bits);
            p->integers[group * GROUP + k] = (int16_t)bits;
        }
    }
}

static bool linear(const Linear *op, int threads) {
    Product p = {.op = *op};
    p.panels = ceil_div(op->outputs, op->epilogue >= GATE_SILU ? HALF : PANEL);
    p.groups = op->format == INT8 ? ceil_div(op->inputs, GROUP) : 0;
    p.panel_bytes = PANEL * (p.groups ? p.groups * GROUP : op->inputs * (op->format ? 2 : 4));
    const idx tiles_per_block = most(4, BLOCK_BYTES / (op->inputs * 4 * TILE_ROWS));
    const idx blocks = ceil_div(op->rows, tiles_per_block * TILE_ROWS);
    p.block_rows = ceil_div(op->rows, blocks * TILE_ROWS) * TILE_ROWS;

    const idx normed = op->norm.weight ? op->rows * op->inputs : 0, groups = op->rows * p.groups;
    float *scratch = allocate((normed + groups) * 4 + groups * GROUP * 2);
    if (!scratch) return false;
    if (normed) {
        norm(scratch, op->x, op->rows, op->inputs, op->norm, threads);
        p.op.x = scratch;
    }
    if (groups) {
        p.input_scales = scratch + normed;
        p.integers = (int16_t *)(p.input_scales + groups);
        parallel_for(ceil_div(op->rows, ROWS_PER_TASK), quantize_rows, &p, threads);
    }
    parallel_for(ceil_div(op->rows, p.block_rows) * p.panels, multiply_panel, &p, threads);
    free(scratch);
    return true;
}
