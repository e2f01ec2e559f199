/* A mixture of experts. Compiled for each instruction set.
 *
 * A row has a slot with each expert that it chooses, and the slots are sorted by expert. The two
 * products then run over the slots, and read each expert once however many rows chose it. */
#include "linear.h"

typedef struct {
    idx expert, slot;
    float weight;
} Choice;

typedef struct {
    const Mixture *op;
    Choice *choices;      /* [rows, chosen], the best first */
    idx *first_slots;     /* [experts + 1] */
    idx *rows;            /* [slots] */
    float *wide, *hidden; /* [slots, width] for inputs and then outputs; [slots, inner] */
    Product once, up;     /* the inputs as they are prepared: by row, and copied to the slots */
} Mixing;

/* Of equal scores the first wins. NaN leaves the choices valid, and spoils their weights. */
static void choose(const Mixture *op, Choice *best, const float *scores) {
    for (idx expert = 0; expert < op->experts; expert++) {
        idx at = least(expert, op->chosen);
        for (; at && !(scores[expert] <= scores[best[at - 1].expert]); at--)
            if (at < op->chosen) best[at] = best[at - 1];
        if (at < op->chosen) best[at].expert = expert;
    }
    const float peak = scores[best->expert];
    float total = 0;
    for (idx i = 0; i < (op->renormalize ? op->chosen : op->experts); i++)
        total += expf(scores[op->renormalize ? best[i].expert : i] - peak);
    for (Choice *c = best; c < best + op->chosen; c++) {
        c->weight = expf(scores[c->expert] - peak) / total;
        if (op->scales) c->weight *= op->scales[c->expert];
    }
}

static void route_rows(const void *context, idx task, int thread) {
    const Mixing *m = context;
    const Mixture *op = m->op;
    for (idx row = task * ROWS_PER_TASK; row < task_end(task, op->up.rows); row++) {
        choose(op, m->choices + row * op->chosen, op->scores + row * op->experts);
        prepare_tile(&m->once, row, thread);
    }
}

static void sort_by_expert(const Mixing *m, idx slots) {
    idx *first = memset(m->first_slots, 0, (m->op->experts + 1) * sizeof *first);
    for (idx i = 0; i < slots; i++) first[m->choices[i].expert]++;
    for (idx expert = 0; expert < m->op->experts; expert++) first[expert + 1] += first[expert];
    for (idx i = slots; i--;) {
        m->choices[i].slot = --first[m->choices[i].expert];
        m->rows[m->choices[i].slot] = i / m->op->chosen;
    }
}

/* Copy one row's `bytes` of items to their places in a tile of `rows`. */
INLINE void deal(char *to, idx rows, const char *from, idx bytes, idx item) {
    for (idx at = 0; at < bytes; at += item) memcpy(to + at * rows, from + at, item);
}

static void fill_tile(const void *context, idx tile, UNUSED int thread) {
    const Mixing *m = context;
    const idx first = m->up.first_rows[tile], rows = m->up.first_rows[tile + 1] - first;
    for (int i = 0; i < 2; i++) {
        const Part *part = m->up.parts + i;
        if (i && part->x == part[-1].x) continue;
        const idx bytes = part->row_bytes, chunk = sizeof(Chunk), group = sizeof(Int8Group);
        char *to = part->x + first * bytes;
        for (idx r = 0; r < rows; r++) {
            const char *from = m->once.parts[i].x + m->rows[first + r] * bytes;
            if (part->matrix->storage == BLOCKS) deal(to + r * chunk, rows, from, bytes, chunk);
            else if (part->matrix->storage == INT8) deal(to + r * group, rows, from, bytes, group);
            else memcpy(to + r * bytes, from, bytes);
        }
    }
}

static void add_choices(const void *context, idx task, UNUSED int thread) {
    const Mixing *m = context;
    const Mixture *op = m->op;
    const idx width = op->up.inputs;
    for (idx row = task * ROWS_PER_TASK; row < task_end(task, op->up.rows); row++) {
        const Choice *first = m->choices + row * op->chosen;
        float *out = op->out + row * width;
        for (idx k = 0; k < width; k += LANES) {
            vec sum = {0};
            for (const Choice *c = first; c < first + op->chosen; c++)
                sum += c->weight * load_some(m->wide + c->slot * width + k, width - k, 0);
            if (op->accumulate) sum = sum * op->scale + load_some(out + k, width - k, 0);
            store_some(out + k, sum, width - k);
        }
    }
}

static bool mix_experts(const Mixture *op, int threads) {
    const idx rows = op->up.rows, width = op->up.inputs, inner = op->up.outputs;
    const idx slots = rows * op->chosen, tasks = ceil_div(rows, ROWS_PER_TASK);
    Mixing m = {.op = op,
                .choices = allocate(slots * sizeof(Choice)),
                .first_slots = allocate((op->experts + 1 + slots) * sizeof(idx)),
                .wide = allocate(slots * (width + inner) * sizeof(float))};
    Linear up = op->up;
    bool fits = m.choices && m.first_slots && m.wide &&
                plan(&m.once, &op->up, (Groups){1, (idx[]){0, rows}}, 1);
    const Groups experts = {op->experts, m.first_slots};
    if (fits) {
        m.rows = m.first_slots + op->experts + 1, m.hidden = m.wide + slots * width;
        parallel_for(tasks, route_rows, &m, threads);
        sort_by_expert(&m, slots);
        up.out = m.hidden, up.x = m.wide, up.rows = slots, up.norm.weight = NULL;
        fits = plan(&m.up, &up, experts, TILE_ROWS);
    }
    if (fits) {
        parallel_for(m.up.tile_count, fill_tile, &m, threads);
        parallel_for(m.up.block_count * m.up.panels, multiply_panel, &m.up, threads);
        const Linear down = {m.wide, m.hidden, slots, inner, width,
                             .parts = {op->down}, .part_count = 1, .epilogue = STORE};
        fits = grouped_linear(&down, experts, threads);
    }
    if (fits) parallel_for(tasks, add_choices, &m, threads);
    free(m.up.scratch);
    free(m.once.scratch);
    free(m.wide);
    free(m.first_slots);
    free(m.choices);
    return fits;
}
