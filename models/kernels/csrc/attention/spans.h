/* Attention's two products, over a span of keys. Compiled for each instruction set.
 *
 * Each key and value is read once for all of a span's queries, a run at a time, into panels that
 * floats.h multiplies. The lanes hold keys for the scores and dimensions for the values, so they
 * are as full for one query as for many. */

#define BUNDLE 32 /* queries at most: their scores stay in the L2 cache */
#define RUN 32    /* keys or values at a time */
#define AHEAD 64  /* how many are being fetched */
_Static_assert(RUN % PANEL == 0, "a run of keys is whole panels");

/* Keys and values in one buffer, and the queries that have a score for each. */
typedef struct {
    const Segment *segment;
    idx first_slot;
    const int32_t *slots; /* [count], counted from that one; NULL for the first `count` */
    idx count;
    idx column;     /* of its first score */
    idx first, end; /* queries */
} Span;

/* A bundle under way. */
typedef struct {
    const Attention *op;
    idx head, row_bytes, columns;
    idx strips, width; /* of a head; of a strip, in whole panels */
    const Token *tokens[BUNDLE];
    float *queries, *sums; /* [strips, BUNDLE, width] */
    float *scores;         /* [BUNDLE, columns] */
    float *panels;         /* RUN * width */
    float totals[BUNDLE];
    int32_t *tail_slots;
    uint32_t *viewers; /* for each of those, a bit for each query that sees it */
    Span spans[BUNDLE * (MAX_SEGMENTS + 1) + 1];
    idx span_count;
} Work;

/* Where a span's keys (kind 0) or values (kind 1) begin, for one strip of the bundle's head. */
INLINE const char *span_rows(const Work *w, const Span *span, idx strip, int kind) {
    return strip_rows(w->op, span->segment, w->head * w->strips + strip, kind) +
           span->first_slot * w->row_bytes;
}

/* The row of key or value `index` of a span. Past its end any will do: the result is dropped. */
INLINE const char *kv_row(const Work *w, const Span *span, const char *rows, idx index) {
    index = least(index, span->count - 1);
    return rows + (span->slots ? span->slots[index] : index) * w->row_bytes;
}

/* Keys `start` and on, as the panels [RUN / PANEL, width, PANEL]. */
INLINE void gather_keys(const Work *w, const Span *span, const char *keys, idx start, idx dim,
                        Storage storage) {
    for (idx key = 0; key < least(RUN, round_up(span->count - start, PANEL)); key += LANES) {
        const char *rows[LANES];
        EACH(lane, LANES) rows[lane] = kv_row(w, span, keys, start + key + lane);
        float *panel = w->panels + key / PANEL * w->width * PANEL + key % PANEL;
        for (idx k = 0; k < dim; k += LANES) {
            vec square[LANES];
            EACH(lane, LANES) square[lane] = load_kv(rows[lane], k, dim, storage);
            transpose(square);
            EACH(lane, LANES) store(panel + (k + lane) * PANEL, square[lane]);
        }
    }
}

/* Values `start` and on, as the panels [width / PANEL, RUN, PANEL]. */
INLINE void gather_values(const Work *w, const Span *span, const char *values, idx start, idx dim,
                          Storage storage) {
    for (idx key = 0; key < least(RUN, span->count - start); key++) {
        const char *row = kv_row(w, span, values, start + key);
        for (idx k = 0; k < dim; k += PANEL)
            EACH(v, VECTORS) store(w->panels + k * RUN + key * PANEL + v * LANES,
                                   load_kv(row, k + v * LANES, dim, storage));
    }
}

/* Multiply one panel by all the queries of a span. Meanwhile, fetch a panel's worth of `ahead`. */
static void multiply_span(const Span *span, FloatTile tile, const char *ahead, idx bytes) {
    const idx count = span->end - span->first, tiles = ceil_div(count, TILE_ROWS);
    tile.ahead = (Prefetch){(uintptr_t)ahead, bytes / (tiles * tile.depth)};
    tile.out += span->first * tile.out_stride;
    tile.x += span->first * tile.x_stride;
    for (idx index = 0; index < tiles; index++) {
        const idx rows = tile_start(index + 1, count) - tile_start(index, count);
        float_tile(&tile, rows, FLOAT32);
        tile.out += rows * tile.out_stride;
        tile.x += rows * tile.x_stride;
        tile.ahead.at += bytes / tiles;
    }
}

/* Later runs are fetched while earlier ones are multiplied. The first are asked for all at once. */
static void fetch_start(const Work *w, const Span *span, const char *rows) {
    for (idx index = 0; index < least(AHEAD, span->count); index++) {
        Prefetch row = {(uintptr_t)kv_row(w, span, rows, index), 64};
        for (idx at = 0; at < w->row_bytes; at += 64) prefetch(&row, 1);
    }
}

static void score_strip(Work *w, const Span *span, idx strip) {
    const idx dim = w->op->strip;
    const char *keys = span_rows(w, span, strip, 0), *values = span_rows(w, span, strip, 1);
    fetch_start(w, span, keys);
    fetch_start(w, span, values);
    for (idx start = 0; start < span->count; start += RUN) {
        if (w->op->storage == FLOAT16) gather_keys(w, span, keys, start, dim, FLOAT16);
        else gather_keys(w, span, keys, start, dim, FLOAT32);
        for (idx key = start; key < least(start + RUN, span->count); key += PANEL) {
            const FloatTile tile = {w->scores + span->column + key,
                                    w->queries + strip * BUNDLE * w->width,
                                    w->panels + (key - start) * w->width,
                                    w->columns, w->width, dim, strip > 0, {0}};
            const idx next = key + AHEAD; /* after the keys come the values */
            const char *ahead = next < span->count ? kv_row(w, span, keys, next)
                                                   : kv_row(w, span, values, next - span->count);
            multiply_span(span, tile, ahead, PANEL * w->row_bytes);
        }
    }
}

/* Add a span to the bundle, and score its keys. Returns the column after its last. */
static idx score(Work *w, Span span) {
    if (span.count) w->spans[w->span_count++] = span;
    for (idx strip = 0; strip < w->strips; strip++) score_strip(w, &span, strip);
    return span.column + span.count;
}

static void weigh_strip(Work *w, const Span *span, idx strip) {
    const idx dim = w->op->strip, bytes = RUN * w->row_bytes / (w->width / PANEL);
    const char *values = span_rows(w, span, strip, 1);
    for (idx start = 0; start < span->count; start += RUN) {
        if (w->op->storage == FLOAT16) gather_values(w, span, values, start, dim, FLOAT16);
        else gather_values(w, span, values, start, dim, FLOAT32);
        const char *ahead = kv_row(w, span, values, start + AHEAD);
        for (idx k = 0; k < dim; k += PANEL) {
            const FloatTile tile = {w->sums + strip * BUNDLE * w->width + k,
                                    w->scores + span->column + start,
                                    w->panels + k * RUN, w->width, w->columns,
                                    least(RUN, span->count - start), true, {0}};
            multiply_span(span, tile, (const char *)((uintptr_t)ahead + k / PANEL * bytes), bytes);
        }
    }
}

/* Add a span's values to its queries' sums, and their weights to the totals. */
static void weigh(Work *w, const Span *span) {
    for (idx strip = 0; strip < w->strips; strip++) weigh_strip(w, span, strip);
    /* In the keys' order, so one sum can't use lanes. Several side by side hide its latency. */
    for (idx query = span->first; query < span->end; query += 8) {
        const float *weights[8];
        float totals[8];
        EACH(i, 8) {
            weights[i] = w->scores + least(query + i, span->end - 1) * w->columns + span->column;
            totals[i] = w->totals[least(query + i, span->end - 1)];
        }
        for (idx key = 0; key < span->count; key++) EACH(i, 8) totals[i] += weights[i][key];
        EACH(i, 8) w->totals[least(query + i, span->end - 1)] = totals[i];
    }
}
