/* Lays a checkpoint's rows of weights out as panels, once, at load: see kernels.h for the layout.
 * Compiled for each instruction set. */

/* Write out `count` items of each column's row, from byte `at` on, as [count][PANEL].
 * Returns their end. */
INLINE char *interleave(char *restrict out, const idx rows[PANEL], const char *source,
                        idx row_bytes, idx at, idx count, idx item_bytes) {
    const idx line = 64 / item_bytes;
    for (idx first = 0; first < count; first += line)
        for (idx column = 0; column < PANEL; column++) {
            const char *from = source + rows[column] * row_bytes + at;
            if (count >= 4) __builtin_prefetch(from + 256); /* too many streams for the hardware */
            for (idx k = first; k < least(first + line, count); k++)
                memcpy(out + (k * PANEL + column) * item_bytes, from + k * item_bytes, item_bytes);
        }
    return out + count * PANEL * item_bytes;
}

/* The same for words, a square at a time. */
static void interleave_words(uvec out[][VECTORS], const idx rows[PANEL], const char *source,
                             idx row_bytes, idx at, idx count) {
    idx done = 0;
    for (; done + LANES <= count; done += LANES) EACH(v, VECTORS) {
        vec square[LANES];
        EACH(lane, LANES) {
            const char *from = source + rows[v * LANES + lane] * row_bytes + at + done * 4;
            __builtin_prefetch(from + 256);
            square[lane] = load(from);
        }
        transpose(square);
        EACH(k, LANES) out[done + k][v] = (uvec)square[k];
    }
    interleave((char *)(out + done), rows, source, row_bytes, at + done * 4, count - done, 4);
}

/* One plane of all the quads of a block, added to `codes` above their lower bits. */
static void read_plane(uvec codes[][VECTORS], uvec words[][VECTORS], int quads, BitPlane plane,
                       int below) {
    if (plane.run == 1) { /* one bit for each weight, in order: spread a nibble over four bytes */
        for (int quad = 0; quad < quads; quad++) EACH(v, VECTORS) {
            const uvec nibble = words[quad / 8][v] >> quad % 8 * 4 & 15;
            const uvec pair = nibble | nibble << 7;
            codes[quad][v] |= ((pair | pair << 14) & 0x01010101) << below;
        }
        return;
    }
    const uint32_t mask = 0x01010101u * ((1 << plane.bits) - 1);
    for (int quad = 0; quad < quads; words += plane.run / 4)
        for (int shift = 0; shift < 8; shift += plane.bits)
            for (int word = 0; word < plane.run / 4; word++, quad++)
                EACH(v, VECTORS) codes[quad][v] |= (words[word][v] >> shift & mask) << below;
}

/* Write `bits` of a chunk's codes, from bit `below` on. Returns their end. */
static char *write_plane(char *out, uvec codes[][VECTORS], int below, int bits) {
    const uint32_t mask = 0x01010101u * ((1 << bits) - 1);
    for (int word = 0; word < bits; word++, out += PANEL * 4) {
        uvec packed[VECTORS] = {0};
        for (int shift = 0; shift < 8; shift += bits, codes++)
            EACH(v, VECTORS) packed[v] |= ((*codes)[v] >> below & mask) << shift;
        memcpy(out, packed, sizeof packed);
    }
    return out;
}

/* As `load_six_bits` reads them. */
static char *write_six_bits(char *out, uvec codes[][VECTORS]) {
    for (int first = 0; first < CHUNK / 4; first += 4) EACH(i, 3) EACH(v, VECTORS) {
        const uvec word = codes[first + i][v] | (codes[first + 3][v] << (6 - 2 * i) & 0xc0c0c0c0);
        memcpy(out, &word, sizeof word);
        out += sizeof word;
    }
    return out;
}

static char *pack_block(char *out, const idx rows[PANEL], const Packing *p, idx block) {
    const Coding c = p->matrix.coding;
    const idx blocks = p->inputs / c.block, group = group_of(c.bits), groups = p->inputs / group;
    if (scale_bytes(c.codebook) == 1)
        out = interleave(out, rows, p->scales[0], blocks, block, 1, 1);
    else
        for (int kind = 0; kind <= c.offsets; kind++)
            out = interleave(out, rows, p->scales[kind], blocks * 2, block * 2, 1, 2);

    uvec words[MAX_BLOCK / 4][VECTORS], codes[MAX_BLOCK / 4][VECTORS];
    memset(codes, 0, c.block / 4 * sizeof *codes);
    for (int i = 0; i < 2 && p->planes[i].bits; i++) {
        const idx at = block * (p->row_bytes / blocks) + p->planes[i].start;
        const idx count = c.block * p->planes[i].bits / 32;
        interleave_words(words, rows, p->values, p->row_bytes, at, count);
        read_plane(codes, words, c.block / 4, p->planes[i], i * p->planes[0].bits);
    }
    char multipliers[2][MAX_BLOCK / 16][PANEL];
    const idx each = c.block / group;
    for (int kind = 0; c.multipliers && kind <= c.offsets; kind++)
        interleave((char *)multipliers[kind], rows, p->multipliers[kind], groups, block * each,
                   each, 1);
    for (idx input = 0, next = 0; input < c.block; input += CHUNK) {
        for (idx done = 0; c.multipliers && done < CHUNK; done += group, next++)
            for (int kind = 0; kind <= c.offsets; kind++, out += PANEL)
                memcpy(out, multipliers[kind][next], PANEL);
        uvec(*chunk)[VECTORS] = codes + input / 4;
        const int low = low_bits(c.bits);
        out = c.bits == 6 ? write_six_bits(out, chunk)
                          : write_plane(write_plane(out, chunk, 0, low), chunk, low, c.bits - low);
    }
    return out;
}

static void pack_panel(const Packing *p, idx panel) {
    const Matrix *m = &p->matrix;
    char *out = p->panels + panel * PANEL * column_bytes(m, p->inputs);
    idx rows[PANEL]; /* each column's source. Past the end any will do: its sums are dropped */
    for (idx at = 0; at < PANEL; at++) {
        const idx column = m->storage == BFLOAT16 ? at / 2 + at % 2 * PANEL / 2 : at;
        rows[at] = least(panel * PANEL + column, m->outputs - 1);
    }
    switch (m->storage) {
    case FLOAT32: interleave(out, rows, p->values, p->row_bytes, 0, p->inputs, 4); break;
    case FLOAT16:
    case BFLOAT16: interleave(out, rows, p->values, p->row_bytes, 0, p->inputs, 2); break;
    case INT8:
        for (idx groups = p->row_bytes / INT8_GROUP, i = 0; i < groups; i++) {
            out = interleave(out, rows, p->scales[0], groups * 4, i * 4, 1, 4);
            out = interleave(out, rows, p->values, p->row_bytes, i * INT8_GROUP, INT8_GROUP / 2, 2);
        }
        break;
    case BLOCKS:
        for (idx block = 0; block < p->inputs / m->coding.block; block++)
            out = pack_block(out, rows, p, block);
    }
}

static void pack(const Packing *p) {
    for (idx panel = 0; panel * PANEL < p->matrix.outputs; panel++) pack_panel(p, panel);
}
