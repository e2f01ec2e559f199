/* Norm, matrix product and what follows it. Compiled for each instruction set.
 *
 * A task is one panel of weights times a block of rows, a tile at a time. */
#include "floats.h"
#include "blocks.h"
#include "pack.h"

#define BLOCK_BYTES (256 * 1024) /* of inputs: they stay in the L2 cache while the panels pass */
#define BLOCK_ROWS 96            /* at most, since their sums lie on the stack */
#define PREFETCH_BYTES 8192

typedef struct {
    const Matrix *matrix;
    idx panel_bytes;
    idx first_panel, first_output; /* among those of all parts */
    char *x;                       /* the inputs, in the form that its tiles take */
    idx row_bytes;                 /* of those */
    bool quantizes;                /* into x; a part like the one before shares that one's */
} Part;

/* Consecutive rows for each matrix of a stack. A plain matrix is a stack of one. */
typedef struct {
    idx count;
    const idx *first_rows; /* [count + 1] */
} Groups;

typedef struct {
    idx group, first_tile, tiles;
} Block;

typedef struct {
    const Linear *op;
    void *scratch; /* holds all the arrays */
    float *normed; /* NULL if there is no norm */
    Part parts[MAX_PARTS];
    idx *first_rows; /* [tile_count + 1] */
    Block *blocks;
    idx panels, tile_count, block_count;
} Product;

INLINE bool is_gated(const Linear *op) { return op->epilogue >= GATE_SILU; }

static void prepare_tile(const void *context, idx tile, UNUSED int thread) {
    const Product *p = context;
    const Linear *op = p->op;
    const idx first = p->first_rows[tile], rows = p->first_rows[tile + 1] - first;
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

INLINE const char *panel_of(const Part *part, const Block *block, idx panel) {
    const idx panels = ceil_div(part->matrix->outputs, PANEL);
    return part->matrix->panels + (block->group * panels + panel) * part->panel_bytes;
}

/* A panel's outputs for all the rows of a block. */
static void multiply(vec out[][VECTORS], const Product *p, const Part *part, const Block *block,
                     idx panel) {
    const Matrix *m = part->matrix;
    const idx *first = p->first_rows + block->first_tile;
    const idx inputs = p->op->inputs, tiles = block->tiles;
    const char *weights = panel_of(part, block, panel), *x = part->x + *first * part->row_bytes;
    /* One tile streams its own panel. Several share out the fetching of the next one, so that
     * memory is read at an even pace while they compute. The next block's may lie anywhere. */
    const bool jumps = (panel + 1) * PANEL >= m->outputs && block + 1 < p->blocks + p->block_count;
    const char *next = jumps ? panel_of(part, block + 1, 0) : weights + part->panel_bytes;
    const idx steps = m->storage == BLOCKS ? inputs / CHUNK
                      : m->storage == INT8 ? round_up(inputs, INT8_GROUP) / 2
                                           : inputs;
    Prefetch ahead = {tiles == 1 && !jumps ? (uintptr_t)weights + PREFETCH_BYTES : (uintptr_t)next,
                      ceil_div(part->panel_bytes, steps * tiles)};

    if (m->storage == BLOCKS)
        block_tiles(out, (const Chunk *)x, first, tiles, weights, m->coding, inputs, ahead);
    else
        for (const idx *row = first; row < first + tiles; row++) {
            const idx before = *row - *first, rows = row[1] - row[0];
            const void *own = x + before * part->row_bytes;
            const Int8Tile integers = {out + before, own, weights, inputs, ahead};
            const FloatTile floats = {(float *)out[before], own, weights, PANEL, inputs, inputs,
                                      .ahead = ahead};
            if (m->storage == INT8) int8_tile(&integers, rows);
            else float_tile(&floats, rows, m->storage);
            ahead.at += part->panel_bytes / tiles;
        }

    if (!m->bias) return;
    const float *bias = m->bias + block->group * m->outputs;
    for (idx v = 0, at = panel * PANEL; v < VECTORS && at < m->outputs; v++, at += LANES)
        for (idx r = 0; r < first[tiles] - *first; r++)
            out[r][v] += load_some(bias + at, m->outputs - at, 0);
}

INLINE vec gate(const Linear *op, vec gates, vec values) {
    if (op->epilogue != GATE_CLAMPED) return activate(gates, op->epilogue) * values;
    const vec lowest = splat(-op->limit);
    gates = -larger(lowest, -gates);
    values = -larger(lowest, -larger(lowest, values));
    return gates * activate(gates * op->slope, GATE_SIGMOID) * (values + 1);
}

static void multiply_panel(const void *context, idx task, UNUSED int thread) {
    const Product *p = context;
    const Linear *op = p->op;
    const Part *part = p->parts + (is_gated(op) ? 0 : op->part_count - 1);
    while (part->first_panel > task % p->panels) part--;
    const Block *block = p->blocks + task / p->panels;
    const idx panel = task % p->panels - part->first_panel;
    const idx columns = least(PANEL, part->matrix->outputs - panel * PANEL);

    const idx *first = p->first_rows + block->first_tile;
    vec sums[BLOCK_ROWS][VECTORS], values[BLOCK_ROWS][VECTORS];
    multiply(sums, p, part, block, panel);
    if (is_gated(op)) multiply(values, p, part + 1, block, panel);
    for (idx r = 0; r < first[block->tiles] - *first; r++) {
        float *out = op->out + (*first + r) * op->outputs + part->first_output + panel * PANEL;
        for (idx v = 0, at = 0; at < columns; v++, at += LANES) {
            vec value = sums[r][v];
            if (is_gated(op)) value = gate(op, value, values[r][v]);
            if (op->epilogue == ACCUMULATE)
                value = value * op->scale + load_some(out + at, columns - at, 0);
            store_some(out + at, value, columns - at);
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

/* Cut each group's rows into tiles, and those into even blocks. Tiles are even too, unless they
 * can share their unpacking. */
static void cut_rows(Product *p, Groups groups, idx tile_rows) {
    const idx fitting = least(BLOCK_BYTES / p->parts->row_bytes, BLOCK_ROWS);
    for (idx group = 0; group < groups.count; group++) {
        const idx first = groups.first_rows[group], rows = groups.first_rows[group + 1] - first;
        if (!rows) continue;
        const bool shares = p->parts->matrix->storage == BLOCKS && tile_rows > 1 &&
                            rows >= 2 * SHARING_ROWS;
        const idx size = shares ? SHARING_ROWS : tile_rows, tiles = ceil_div(rows, size);
        const idx blocks = ceil_div(tiles, most(fitting, 4 * TILE_ROWS) / size);
        for (idx i = 0; i < blocks; i++) {
            const idx start = i * tiles / blocks, end = (i + 1) * tiles / blocks;
            p->blocks[p->block_count++] = (Block){group, p->tile_count + start, end - start};
        }
        for (idx i = 0; i < tiles; i++)
            p->first_rows[p->tile_count++] = first + (shares ? i * size : i * rows / tiles);
    }
    p->first_rows[p->tile_count] = p->op->rows;
}

/* Find room for a product's inputs, and divide its work. The caller frees `scratch`. */
static bool plan(Product *p, const Linear *op, Groups groups, idx tile_rows) {
    *p = (Product){.op = op};
    const idx list_bytes = round_up(op->rows * sizeof(Block) + (op->rows + 1) * sizeof(idx), 64);
    const idx normed_bytes = op->norm.weight ? op->rows * op->inputs * (idx)sizeof(float) : 0;
    idx bytes = list_bytes + normed_bytes, outputs = 0;
    for (int i = 0; i < op->part_count; i++) {
        const Matrix *m = op->parts + i;
        p->parts[i] = (Part){m, PANEL * column_bytes(m, op->inputs), p->panels, outputs, NULL,
                             input_bytes(m->storage, op->inputs),
                             m->storage >= INT8 && !(i && takes_same_inputs(m, m - 1))};
        if (p->parts[i].quantizes) bytes += op->rows * p->parts[i].row_bytes;
        if (!i || !is_gated(op)) p->panels += ceil_div(m->outputs, PANEL);
        outputs += m->outputs;
    }
    if (!(p->blocks = p->scratch = allocate(bytes))) return false;
    p->first_rows = (idx *)(p->blocks + op->rows);
    char *unused = (char *)p->scratch + list_bytes;
    p->normed = normed_bytes ? (float *)unused : NULL;
    unused += normed_bytes;
    for (Part *part = p->parts; part < p->parts + op->part_count; part++) {
        if (part->matrix->storage < INT8) part->x = (char *)(p->normed ? p->normed : op->x);
        else part->x = part->quantizes ? unused : part[-1].x;
        if (part->quantizes) unused += op->rows * part->row_bytes;
    }
    cut_rows(p, groups, tile_rows);
    return true;
}

static bool grouped_linear(const Linear *op, Groups groups, int threads) {
    Product p;
    if (!plan(&p, op, groups, TILE_ROWS)) return false;
    parallel_for(p.tile_count, prepare_tile, &p, threads);
    parallel_for(p.block_count * p.panels, multiply_panel, &p, threads);
    free(p.scratch);
    return true;
}

static bool linear(const Linear *op, int threads) {
    return grouped_linear(op, (Groups){1, (idx[]){0, op->rows}}, threads);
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
