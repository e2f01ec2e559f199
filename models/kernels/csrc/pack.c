/* Lays a checkpoint's rows of weights out as panels, once, at load. See kernels.h for the layout. */
#include <string.h>

#include "pool.h"

#define INLINE static inline __attribute__((always_inline))

/* The panel that is being written. */
typedef struct {
    char *out;
    idx width;
    idx rows[MAX_PANEL]; /* each column's source. Past the end any will do: its sums are dropped */
} Panel;

/* Write out `count` items of each column's row, from byte `at` on, as [count][width]. */
INLINE void transpose(Panel *panel, const char *source, idx row_bytes, idx at, idx count,
                      idx item_bytes) {
    char *restrict out = panel->out;
    const idx width = panel->width, tile = 64 / item_bytes;
    for (idx first = 0; first < count; first += tile)
        for (idx column = 0; column < width; column++) {
            const char *from = source + panel->rows[column] * row_bytes + at;
            for (idx k = first; k < least(first + tile, count); k++)
                memcpy(out + (k * width + column) * item_bytes, from + k * item_bytes, item_bytes);
        }
    panel->out += count * width * item_bytes;
}

/* Put one bit plane of a block's quad, for every column, into `codes` above their lower bits. */
INLINE void read_quad(uint32_t *restrict codes, const uint32_t *restrict words, idx width,
                      BitPlane plane, int below, idx quad) {
    if (plane.run == 1) { /* one bit for each weight, in order: spread a nibble over four bytes */
        words += quad / 8 * width;
        for (idx column = 0; column < width; column++) {
            const uint32_t nibble = words[column] >> quad % 8 * 4 & 15, pair = nibble | nibble << 7;
            codes[column] |= ((pair | pair << 14) & 0x01010101) << below;
        }
        return;
    }
    const int run = plane.run / 4, quads = run * 8 / plane.bits; /* in a run of words */
    const int shift = quad % quads / run * plane.bits;
    const uint32_t mask = 0x01010101u * ((1 << plane.bits) - 1);
    words += (quad / quads * run + quad % run) * width;
    for (idx column = 0; column < width; column++)
        codes[column] |= (words[column] >> shift & mask) << below;
}

/* Write `bits` of a chunk's codes, from bit `below` on. */
INLINE void write_plane(Panel *panel, uint32_t codes[][MAX_PANEL], int below, int bits) {
    const uint32_t mask = 0x01010101u * ((1 << bits) - 1);
    for (int word = 0; word < bits; word++, panel->out += panel->width * 4) {
        uint32_t packed[MAX_PANEL] = {0};
        for (int shift = 0; shift < 8; shift += bits, codes++)
            for (idx column = 0; column < MAX_PANEL; column++)
                packed[column] |= ((*codes)[column] >> below & mask) << shift;
        memcpy(panel->out, packed, panel->width * 4);
    }
}

static void pack_block(Panel *panel, const Packing *p, idx block) {
    const Coding c = p->matrix.coding;
    const idx blocks = p->inputs / c.block, group = group_of(c.bits), low = low_bits(c.bits);
    for (int kind = 0; kind <= c.offsets; kind++)
        transpose(panel, p->scales[kind], blocks * 2, block * 2, 1, 2);

    uint32_t words[2][MAX_BLOCK / 4 * MAX_PANEL];
    for (int plane = 0; plane < 2; plane++) {
        Panel source = *panel;
        source.out = (char *)words[plane];
        const idx at = block * (p->row_bytes / blocks) + p->planes[plane].start;
        transpose(&source, p->values, p->row_bytes, at, c.block * p->planes[plane].bits / 32, 4);
    }
    for (idx input = 0; input < c.block; input += CHUNK) {
        for (idx k = block * c.block + input, n = 0; c.multipliers && n < CHUNK; n += group)
            for (int kind = 0; kind <= c.offsets; kind++)
                transpose(panel, p->multipliers[kind], p->inputs / group, (k + n) / group, 1, 1);
        uint32_t codes[CHUNK / 4][MAX_PANEL] = {0};
        for (int plane = 0; plane < 2 && p->planes[plane].bits; plane++)
            for (idx quad = 0; quad < CHUNK / 4; quad++)
                read_quad(codes[quad], words[plane], panel->width, p->planes[plane],
                          plane * p->planes[0].bits, input / 4 + quad);
        write_plane(panel, codes, 0, low);
        write_plane(panel, codes, low, c.bits - low);
    }
}

static void pack_panel(const void *context, idx index, int thread) {
    (void)thread;
    const Packing *p = context;
    const Matrix *m = &p->matrix;
    Panel panel = {p->panels + index * p->panel * column_bytes(m, p->inputs), p->panel, {0}};
    for (idx at = 0; at < p->panel; at++) {
        const idx column = m->storage == BFLOAT16 ? at / 2 + at % 2 * p->panel / 2 : at;
        panel.rows[at] = least(index * p->panel + column, m->outputs - 1);
    }
    switch (m->storage) {
    case FLOAT32: transpose(&panel, p->values, p->row_bytes, 0, p->inputs, 4); break;
    case FLOAT16:
    case BFLOAT16: transpose(&panel, p->values, p->row_bytes, 0, p->inputs, 2); break;
    case INT8:
        for (idx groups = p->row_bytes / INT8_GROUP, group = 0; group < groups; group++) {
            transpose(&panel, p->scales[0], groups * 4, group * 4, 1, 4);
            transpose(&panel, p->values, p->row_bytes, group * INT8_GROUP, INT8_GROUP / 2, 2);
        }
        break;
    case BLOCKS:
        for (idx block = 0; block < p->inputs / m->coding.block; block++)
            pack_block(&panel, p, block);
    }
}

void pack(const Packing *p, int threads) {
    parallel_for(ceil_div(p->matrix.outputs, p->panel), pack_panel, p, threads);
}
