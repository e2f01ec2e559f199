/* Norm, matrix product and what follows it. Compiled for each instruction set.
 *
 * A task is one panel of weights times a block of rows, a tile at a time. */
#include "floats.h"
#include "integers.h"
#include "pack.h"

#define BLOCK_BYTES (256 * 1024) /* of inputs: they stay in the L2 cache while the panels pass */
#define PREFETCH_BYTES 8192

typedef struct {
    const Matrix *matrix;
    idx panel_bytes;
    idx first_panel, first_output; /* among those of all parts */
    char *x;                       /* the inputs, in the form that its tiles take */
    idx row_bytes;                 /* of those */
    bool quantizes;                /* into x; a part like the one before shares that one's */
} Part;

typedef struct {
    const Linear *op;
    float *normed; /* NULL if there is no norm */
    Part parts[MAX_PARTS];
    idx panels, tiles, blocks;
} Product;

INLINE bool is_gated(const Linear *op) { return op->epilogue >= GATE_SILU; }

static void prepare_tile(const void *context, idx tile, UNUSED int thread) {
    const Product *p = context;
    const Linear *op = p->op;
    const idx first = tile_start(tile, op->rows), rows = tile_start(tile + 1, op->rows) - first;
    for (idx r = 0; r < rows; r++) {
        const idx offset = (first + r) * op->inputs;
        if (p->normed) norm_row(p->normed + offset, op->x + offset, op->inputs, op->norm);
        const float *x = (p->normed ? p->normed : op->x) + offset;
        for (const Part *part = p->parts; part < p->parts + op->part_count; part++) {
            if (!part->quantizes) continue;
            void *out = part->x + first * part->row_bytes;
            if (part->matrix->storage == INT8)
                quantize_int8_groups((Int8Group *)out + r, rows, x, op->inputs);
            else quantize_chunks((Chunk *)out + r, rows, x, op->inputs, part->matrix->coding);
        }
    }
}

/* A panel's outputs for some rows: tile `index` of the `tiles` that take their turns on it. */
static void multiply(vec out[][VECTORS], const Part *part, idx inputs, idx panel, idx row, idx rows,
                     idx index, idx tiles) {
    const Matrix *m = part->matrix;
    const char *weights = m->panels + panel * part->panel_bytes;
    const void *x = part->x + row * part->row_bytes;
    /* One tile streams its own panel. Several share out the fetching of the next one, so that
     * memory is read at an even pace while they compute. */
    const idx steps = m->storage == BLOCKS ? inputs / CHUNK
                      : m->storage == INT8 ? round_up(inputs, INT8_GROUP) / 2
                                           : inputs;
    const idx lead = tiles == 1 ? PREFETCH_BYTES : part->panel_bytes * (tiles + index) / tiles;
    const Prefetch ahead = {(uintptr_t)weights + lead, ceil_div(part->panel_bytes, steps * tiles)};

    const IntegerTile integers = {out, x, weights, inputs, ahead};
    const FloatTile floats = {(float *)out, x, weights, PANEL, inputs, inputs, false, ahead};
    if (m->storage == BLOCKS) block_tile(&integers, m->coding, rows);
    else if (m->storage == INT8) int8_tile(&integers, rows);
    else float_tile(&floats, rows, m->storage);

    if (m->bias)
        for (idx v = 0, at = panel * PANEL; v < VECTORS && at < m->outputs; v++, at += LANES)
            for (idx r = 0; r < rows; r++) out[r][v] += load_some(m->bias + at, m->outputs - at, 0);
}

/* Both activations are x times a sigmoid: of x, or of twice the cubic in GELU's tanh form. */
INLINE vec activate(vec x, Epilogue epilogue) {
    vec slope = epilogue == GATE_SILU ? x : 1.5957691216f * (x + 0.044715f * x * x * x);
    return x / (1 + exponential(-slope));
}

static void multiply_panel(const void *context, idx task, UNUSED int thread) {
    const Product *p = context;
    const Linear *op = p->op;
    const Part *part = p->parts + (is_gated(op) ? 0 : op->part_count - 1);
    while (part->first_panel > task % p->panels) part--;
    const idx panel = task % p->panels - part->first_panel, block = task / p->panels;
    const idx columns = least(PANEL, part->matrix->outputs - panel * PANEL);
    const idx first = block * p->tiles / p->blocks;
    const idx tiles = (block + 1) * p->tiles / p->blocks - first;

    for (idx tile = 0; tile < tiles; tile++) {
        const idx row = tile_start(first + tile, op->rows);
        const idx rows = tile_start(first + tile + 1, op->rows) - row;
        vec sums[TILE_ROWS][VECTORS], values[TILE_ROWS][VECTORS];
        multiply(sums, part, op->inputs, panel, row, rows, tile, tiles);
        if (is_gated(op)) multiply(values, part + 1, op->inputs, panel, row, rows, tile, tiles);
        for (idx r = 0; r < rows; r++) {
            float *out = op->out + (row + r) * op->outputs + part->first_output + panel * PANEL;
            for (idx v = 0, at = 0; at < columns; v++, at += LANES) {
                vec value = sums[r][v];
                if (is_gated(op)) value = activate(value, op->epilogue) * values[r][v];
                if (op->epilogue == ACCUMULATE) value += load_some(out + at, columns - at, 0);
                store_some(out + at, value, columns - at);
            }
        }
    }
}

static idx input_bytes(Storage storage, idx inputs) {
    return storage == BLOCKS ? inputs / CHUNK * (idx)sizeof(Chunk)
           : storage == INT8 ? ceil_div(inputs, INT8_GROUP) * (idx)sizeof(Int8Group)
                             : inputs * (idx)sizeof(float);
}

static bool takes_same_inputs(const Matrix *a, const Matrix *b) {
    return a->storage == b->storage && !memcmp(&a->coding, &b->coding, sizeof a->coding);
}

static bool linear(const Linear *op, int threads) {
    Product p = {.op = op, .tiles = ceil_div(op->rows, TILE_ROWS)};
    const idx normed_bytes = op->norm.weight ? op->rows * op->inputs * (idx)sizeof(float) : 0;
    idx bytes = normed_bytes, outputs = 0;
    for (int i = 0; i < op->part_count; i++) {
        const Matrix *m = op->parts + i;
        p.parts[i] = (Part){m, PANEL * column_bytes(m, op->inputs), p.panels, outputs, NULL,
                            input_bytes(m->storage, op->inputs),
                            m->storage >= INT8 && !(i && takes_same_inputs(m, m - 1))};
        if (p.parts[i].quantizes) bytes += op->rows * p.parts[i].row_bytes;
        if (!i || !is_gated(op)) p.panels += ceil_div(m->outputs, PANEL);
        outputs += m->outputs;
    }
    char *scratch = allocate(bytes), *unused = scratch + normed_bytes;
    if (!scratch) return false;
    p.normed = normed_bytes ? (float *)scratch : NULL;
    for (Part *part = p.parts; part < p.parts + op->part_count; part++) {
        if (part->matrix->storage < INT8) part->x = p.normed ? scratch : (char *)op->x;
        else part->x = part->quantizes ? unused : part[-1].x;
        if (part->quantizes) unused += op->rows * part->row_bytes;
    }
    p.blocks = ceil_div(p.tiles, most(4, BLOCK_BYTES / (p.parts->row_bytes * TILE_ROWS)));

    if (bytes) parallel_for(p.tiles, prepare_tile, &p, threads);
    parallel_for(p.blocks * p.panels, multiply_panel, &p, threads);
    free(scratch);
    return true;
}

/* An embedding is picked out of the panels, so that a tied head needs no second copy. */
static void embed(float *out, const Matrix *m, idx inputs, idx token) {
    const char *panel = m->panels + token / PANEL * PANEL * column_bytes(m, inputs);
    const idx column = token % PANEL;
    if (m->storage == BLOCKS) unpack_blocks(out, panel, m->coding, inputs, column);
    else if (m->storage == INT8) unpack_int8(out, panel, inputs, column);
    else
        for (idx k = 0; k < inputs; k++) {
            vec weights[VECTORS] = {0};
            load_floats(weights, panel + k * PANEL * column_bytes(m, 1), m->storage);
            out[k] = weights[column / LANES][column % LANES];
        }
}
