/* RoPE, the cache write and attention. Compiled for each instruction set.
 *
 * A bundle is some queries of one key head that begin with the same keys: those of different beams,
 * of grouped heads, and of searches that share a prefix. Each key and value is read once for all of
 * them, a run at a time, into a panel that floats.h multiplies. The lanes hold keys for the scores
 * and dimensions for the values, so they are as full for one query as for many. */

#define BUNDLE 32       /* queries at most: their scores stay in the L2 cache */
#define RUN 32          /* keys or values at a time */
#define MAX_OVERHANG 32 /* keys of a shared segment that only some of a bundle's caches see */
_Static_assert(RUN % PANEL == 0, "a run of keys is whole panels");

typedef struct {
    idx head;         /* of the keys */
    idx first, count; /* of the queries, numbered row * group size + head within the group */
} Bundle;

typedef struct {
    const Attention *op;
    Bundle *bundles;
    idx bundle_count;
    _Atomic idx *next_bundle;
    idx columns, tail_keys; /* the most scores for a query, and tail slots in a bundle */
    float *scratch;
    idx scratch_per_thread;
} Attending;

/* Keys and values in one buffer, and the queries that have a score for each. */
typedef struct {
    const char *keys, *values; /* [slots, head_dim] */
    const int32_t *slots;      /* [count]; NULL for the first `count` */
    idx count;
    idx column;     /* of its first score */
    idx first, end; /* queries */
} Span;

/* A bundle under way. */
typedef struct {
    const Attention *op;
    idx head, row_bytes, width, columns; /* `width` is head_dim, in whole panels */
    const Token *tokens[BUNDLE];
    float *queries, *sums; /* [BUNDLE, width] */
    float *scores;         /* [BUNDLE, columns] */
    float *panels;         /* RUN * width */
    float totals[BUNDLE];
    int32_t *tail_slots;
    uint32_t *viewers; /* for each of those, a bit for each query that sees it */
    Span spans[BUNDLE * MAX_SEGMENTS + 1];
    idx span_count;
} Work;

INLINE idx kv_row_bytes(const Attention *op) {
    return op->head_dim * (op->storage == FLOAT16 ? 2 : 4);
}

static void rotate(float *head, const float *cos, const float *sin, idx pairs) {
    for (idx k = 0; k < pairs; k++) {
        float a = head[k], b = head[k + pairs];
        head[k] = a * cos[k] - b * sin[k];
        head[k + pairs] = b * cos[k] + a * sin[k];
    }
}

static void store_kv(char *to, const float *from, idx count, Storage storage) {
    if (storage == FLOAT32) memcpy(to, from, count * 4);
    else
        for (idx k = 0; k < count; k += LANES) {
            uint16_t halves[LANES];
            narrow_float16(halves, load_some(from + k, count - k, 0));
            if (count - k >= LANES) memcpy(to + k * 2, halves, sizeof halves);
            else memcpy(to + k * 2, halves, (count - k) * 2);
        }
}

static __attribute__((noinline, cold)) vec widen_first(const char *from, idx count) {
    uint16_t halves[LANES] = {0};
    if (count > 0) memcpy(halves, from, count * 2);
    return widen_float16(halves);
}

/* Dimensions k and on of a key or a value, padded with zeros. */
INLINE vec load_kv(const char *row, idx k, idx dim, Storage storage) {
    if (storage == FLOAT32) return load_some((const float *)row + k, dim - k, 0);
    return dim - k >= LANES ? widen_float16(row + k * 2) : widen_first(row + k * 2, dim - k);
}

static void rotate_and_store(const void *context, idx task, int thread) {
    (void)thread;
    const Attention *op = context;
    const idx dim = op->head_dim;
    for (idx row = task * ROWS_PER_TASK; row < least(op->rows, (task + 1) * ROWS_PER_TASK); row++) {
        float *queries = op->qkv + row * (op->heads + 2 * op->kv_heads) * dim;
        for (idx h = 0; h < op->heads + op->kv_heads; h++) {
            float *head = queries + h * dim;
            Norm by = h < op->heads ? op->query_norm : op->key_norm;
            if (by.weight) norm_row(head, head, dim, by);
            rotate(head, op->cos + row * op->pairs, op->sin + row * op->pairs, op->pairs);
        }
        const Token *token = op->tokens + row;
        const idx slot = token->depth ? token->tail[token->depth - 1] : token->trunk - 1;
        const float *keys = queries + op->heads * dim, *values = keys + op->kv_heads * dim;
        for (idx h = 0; h < op->kv_heads; h++) {
            const idx offset = (h * token->own->slots + slot) * kv_row_bytes(op);
            store_kv(token->own->keys + offset, keys + h * dim, dim, op->storage);
            store_kv(token->own->values + offset, values + h * dim, dim, op->storage);
        }
    }
}

/* The row of key or value `index` of a span. Past its end any will do: the result is dropped. */
INLINE const char *kv_row(const Work *w, const Span *span, const char *rows, idx index) {
    index = least(index, span->count - 1);
    return rows + (span->slots ? span->slots[index] : index) * w->row_bytes;
}

/* Keys `start` and on, as the panels [RUN / PANEL, width, PANEL]. */
INLINE void gather_keys(const Work *w, const Span *span, idx start, idx dim, Storage storage) {
    for (idx key = 0; key < least(RUN, round_up(span->count - start, PANEL)); key += LANES) {
        const char *rows[LANES];
        EACH(lane, LANES) rows[lane] = kv_row(w, span, span->keys, start + key + lane);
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
INLINE void gather_values(const Work *w, const Span *span, idx start, idx dim, Storage storage) {
    for (idx key = 0; key < least(RUN, span->count - start); key++) {
        const char *row = kv_row(w, span, span->values, start + key);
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

/* Add a span to the bundle, and score its keys. Returns the column after its last. */
static idx score(Work *w, Span span) {
    const idx dim = w->op->head_dim;
    if (span.count) w->spans[w->span_count++] = span;
    for (idx start = 0; start < span.count; start += RUN) {
        if (w->op->storage == FLOAT16) gather_keys(w, &span, start, dim, FLOAT16);
        else gather_keys(w, &span, start, dim, FLOAT32);
        for (idx key = start; key < least(start + RUN, span.count); key += PANEL) {
            const FloatTile tile = {w->scores + span.column + key, w->queries,
                                    w->panels + (key - start) * w->width,
                                    w->columns, w->width, dim, false, {0}};
            const idx next = key + 2 * RUN; /* after the keys come the values */
            const char *ahead = next < span.count ? kv_row(w, &span, span.keys, next)
                                                  : kv_row(w, &span, span.values, next - span.count);
            multiply_span(&span, tile, ahead, PANEL * w->row_bytes);
        }
    }
    return span.column + span.count;
}

/* Add a span's values to its queries' sums, and their weights to the totals. */
static void weigh(Work *w, const Span *span) {
    const idx dim = w->op->head_dim, bytes = RUN * w->row_bytes / (w->width / PANEL);
    for (idx start = 0; start < span->count; start += RUN) {
        if (w->op->storage == FLOAT16) gather_values(w, span, start, dim, FLOAT16);
        else gather_values(w, span, start, dim, FLOAT32);
        const char *ahead = kv_row(w, span, span->values, start + 2 * RUN);
        for (idx k = 0; k < dim; k += PANEL) {
            const FloatTile tile = {w->sums + k, w->scores + span->column + start,
                                    w->panels + k * RUN, w->width, w->columns,
                                    least(RUN, span->count - start), true, {0}};
            multiply_span(span, tile, (const char *)((uintptr_t)ahead + k / PANEL * bytes), bytes);
        }
    }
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

/* The first position that a token sees. */
INLINE idx first_seen(const Attention *op, const Token *token) {
    const idx length = token->own->start + token->trunk + token->depth;
    return op->window ? most(0, length - op->window) : 0;
}

/* Where what a token sees of its segment `index` ends, its tail aside. */
INLINE idx end_seen(const Token *token, idx index) {
    return token->shared + index == token->own ? token->trunk : token->shared[index].count;
}

/* Score segment `index` of some queries, for which that is one buffer. */
static idx score_segment(Work *w, idx index, idx first, idx end, idx column) {
    const Segment *segment = w->tokens[first]->shared + index;
    idx starts[BUNDLE], ends[BUNDLE], low = PTRDIFF_MAX, high = 0;
    for (idx q = first; q < end; q++) {
        ends[q] = end_seen(w->tokens[q], index);
        starts[q] = least(most(first_seen(w->op, w->tokens[q]) - segment->start, 0), ends[q]);
        low = least(low, starts[q]);
        high = most(high, ends[q]);
    }
    const idx offset = (w->head * segment->slots + low) * w->row_bytes;
    const idx next = score(w, (Span){segment->keys + offset, segment->values + offset, NULL,
                                     high - low, column, first, end});
    for (idx q = first; q < end; q++) {
        float *scores = w->scores + q * w->columns + column;
        for (idx slot = low; slot < starts[q]; slot++) scores[slot - low] = -INFINITY;
        for (idx slot = ends[q]; slot < high; slot++) scores[slot - low] = -INFINITY;
    }
    return next;
}

/* Score the tail slots that any of one cache's queries sees, each once, by position. */
static idx score_tails(Work *w, idx first, idx end, idx column) {
    int32_t *slots = w->tail_slots;
    idx count = 0, deepest = 0, skipped[BUNDLE];
    for (idx q = first; q < end; q++) {
        const Token *token = w->tokens[q];
        deepest = most(deepest, token->depth);
        skipped[q] = first_seen(w->op, token) - token->own->start - token->trunk;
    }
    for (idx depth = 0, level = 0; depth < deepest; depth++, level = count)
        for (idx q = first; q < end; q++) {
            if (depth >= w->tokens[q]->depth || depth < skipped[q]) continue;
            const int32_t slot = w->tokens[q]->tail[depth];
            idx at = count - 1; /* the query before most often has the same */
            while (at >= level && slots[at] != slot) at--;
            if (at < level) {
                slots[at = count++] = slot;
                w->viewers[at] = 0;
            }
            w->viewers[at] |= 1u << q;
        }
    w->tail_slots += count;
    const Segment *own = w->tokens[first]->own;
    const idx offset = w->head * own->slots * w->row_bytes;
    score(w, (Span){own->keys + offset, own->values + offset, slots, count, column, first, end});
    for (idx q = first; q < end; q++) {
        float *restrict scores = w->scores + q * w->columns + column;
        const uint32_t *restrict viewers = w->viewers;
        for (idx key = 0; key < count; key++) {
            const float score = scores[key];
            scores[key] = viewers[key] >> q & 1 ? score : -INFINITY;
        }
    }
    return column + count;
}

/* The softmax's numerators, in place. */
static void exponentiate(float *scores, idx count) {
    store(scores + count, splat(-INFINITY));
    vec peaks = splat(-INFINITY);
    for (idx key = 0; key < count; key += LANES) peaks = larger(peaks, load(scores + key));
    const float peak = max_of(peaks);
    _Pragma("GCC unroll 4") for (idx key = 0; key < count; key += LANES)
        store(scores + key, exponential(load(scores + key) - peak));
}

static void attend_bundle(const Attending *job, Bundle bundle, int thread) {
    const Attention *op = job->op;
    const idx dim = op->head_dim, width = round_up(dim, PANEL), group = op->heads / op->kv_heads;
    Work w;
    w.op = op, w.head = bundle.head, w.row_bytes = kv_row_bytes(op), w.span_count = 0;
    w.width = width, w.columns = job->columns;
    w.queries = job->scratch + thread * job->scratch_per_thread;
    w.sums = w.queries + BUNDLE * width;
    w.panels = w.sums + BUNDLE * width;
    w.scores = w.panels + RUN * width;
    w.viewers = (uint32_t *)(w.scores + BUNDLE * w.columns);
    w.tail_slots = (int32_t *)w.viewers + job->tail_keys;

    float *outs[BUNDLE];
    memset(w.sums, 0, bundle.count * width * sizeof *w.sums);
    for (idx q = 0; q < bundle.count; q++) {
        const idx row = (bundle.first + q) / group, h = w.head * group + (bundle.first + q) % group;
        const float *query = op->qkv + (row * (op->heads + 2 * op->kv_heads) + h) * dim;
        for (idx k = 0; k < dim; k++) w.queries[q * width + k] = query[k] * op->scale;
        outs[q] = op->out + (row * op->heads + h) * dim;
        w.tokens[q] = op->tokens + row;
        w.totals[q] = 0;
    }
    const idx in_common = score_segment(&w, 0, 0, bundle.count, 0);
    for (idx first = 0, end; first < bundle.count; first = end) { /* each cache's queries */
        const Token *token = w.tokens[first];
        for (end = first; end < bundle.count && w.tokens[end]->own == token->own;) end++;
        idx column = in_common;
        for (idx index = 1; index <= token->own - token->shared; index++)
            column = score_segment(&w, index, first, end, column);
        column = score_tails(&w, first, end, column);
        for (idx q = first; q < end; q++) exponentiate(w.scores + q * w.columns, column);
    }
    for (idx span = 0; span < w.span_count; span++) weigh(&w, w.spans + span);
    for (idx q = 0; q < bundle.count; q++) {
        const float share = 1 / w.totals[q];
        for (idx k = 0; k < dim; k++) outs[q][k] = w.sums[q * width + k] * share;
    }
}

/* Bundles differ in cost, so they are taken one by one, in order, rather than dealt in shares. */
static void attend_bundles(const void *context, idx task, int thread) {
    (void)task;
    const Attending *job = context;
    for (idx next; (next = (*job->next_bundle)++) < job->bundle_count;)
        attend_bundle(job, job->bundles[next], thread);
}

static bool begin_alike(const Token *a, const Token *b) {
    return a->own == b->own || (a->shared->keys == b->shared->keys &&
                                labs(end_seen(a, 0) - end_seen(b, 0)) <= MAX_OVERHANG);
}

/* Deal the queries into bundles, and find how much room the largest needs. */
static void bundle_queries(Attending *job) {
    const Attention *op = job->op;
    const idx group = op->heads / op->kv_heads;
    idx deepest = 0, longest = 0, overhang = 0;
    for (idx first = 0, end; first < op->rows; first = end) {
        for (end = first; end < op->rows && begin_alike(op->tokens + first, op->tokens + end); end++) {
            const Token *token = op->tokens + end;
            deepest = most(deepest, token->depth);
            longest = most(longest, token->own->start + token->trunk);
            overhang = most(overhang, 2 * labs(end_seen(token, 0) - end_seen(op->tokens + first, 0)));
        }
        /* A head's bundles follow each other, while its keys are still in the CPU's caches. */
        const idx queries = (end - first) * group, count = ceil_div(queries, BUNDLE);
        for (idx head = 0; head < op->kv_heads; head++)
            for (idx at = 0, start = 0, stop; at < count; at++, start = stop) {
                stop = (at + 1) * queries / count;
                job->bundles[job->bundle_count++] = (Bundle){head, first * group + start, stop - start};
            }
    }
    job->tail_keys = least(BUNDLE, op->rows) * deepest;
    /* An odd number of cache lines, or the queries' rows would compete for the same few sets. */
    job->columns = round_up(longest + overhang + job->tail_keys + PANEL, 32) + 16;
}

/* A step has few bundles. If the last of them would leave half the threads idle, halve those. */
static void split_last_round(Attending *job, int threads) {
    const idx whole = job->bundle_count, last = whole % threads;
    for (idx at = whole - last; 2 * last <= threads && at < whole; at++) {
        Bundle *bundle = job->bundles + at;
        if (bundle->count < 8) continue; /* reading the keys twice would cost more */
        const idx half = bundle->count / 2;
        bundle->count -= half;
        job->bundles[job->bundle_count++] = (Bundle){bundle->head, bundle->first + bundle->count, half};
    }
}

static bool attend(const Attention *op, int threads) {
    Bundle *bundles = allocate(op->rows * op->heads * sizeof *bundles);
    if (!bundles) return false;
    _Atomic idx next_bundle = 0;
    Attending job = {.op = op, .bundles = bundles, .next_bundle = &next_bundle};
    bundle_queries(&job);
    split_last_round(&job, threads);
    const idx floats = (2 * BUNDLE + RUN) * round_up(op->head_dim, PANEL) + BUNDLE * job.columns;
    job.scratch_per_thread = round_up(floats + 2 * job.tail_keys, 16);
    job.scratch = allocate(threads * job.scratch_per_thread * sizeof(float));
    const bool allocated = job.scratch != NULL;
    if (allocated) {
        parallel_for(ceil_div(op->rows, ROWS_PER_TASK), rotate_and_store, op, threads);
        parallel_for(least(job.bundle_count, threads), attend_bundles, &job, threads);
    }
    free(job.scratch);
    free(bundles);
    return allocated;
}
