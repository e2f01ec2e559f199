/* Lays a checkpoint's rows of weights out as panels, once, at load. */
#include <string.h>

#include "pool.h"

/* The weights of one of a panel's columns. Past the end any row will do: its sums are dropped. */
static const char *source_row(const Packing *p, idx panel, idx column) {
    idx row = p->second ? panel * HALF + column % HALF : panel * PANEL + column;
    const char *matrix = p->second && column >= HALF ? p->second : p->first;
    return matrix + least(row, p->outputs - 1) * p->inputs * p->item_size;
}

static inline void transpose(char *restrict out, const char *const rows[restrict PANEL], idx inputs,
                             idx item_size) {
    for (idx k = 0; k < inputs; k++)
        for (idx lane = 0; lane < PANEL; lane++)
            memcpy(out + (k * PANEL + lane) * item_size, rows[lane] + k * item_size, item_size);
}

static void pack_panel(const void *context, idx panel, int thread) {
    (void)thread;
    const Packing *p = context;
    const char *rows[PANEL];
    for (idx lane = 0; lane < PANEL; lane++)
        rows[lane] = source_row(p, panel, p->interleave ? lane / 2 + lane % 2 * HALF : lane);
    char *out = p->panels + panel * p->inputs * PANEL * p->item_size;
    if (p->item_size == 2) transpose(out, rows, p->inputs, 2);
    else transpose(out, rows, p->inputs, 4);
}

void pack(const Packing *p, idx panels, int threads) {
    parallel_for(panels, pack_panel, p, threads);
}
