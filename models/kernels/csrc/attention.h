/* RoPE, the cache write and attention. Compiled once for each instruction set; see simd.h.
 *
 * The vector lanes hold queries: up to 16 that share a cache and a key head, from different
 * beams and grouped heads. Each key and value is then read once for all of them, straight from
 * its row in the cache, and the softmax runs down the lanes with no sums across them. */

#define KEYS_PER_RUN 48 /* the values of a run stay in the L1 cache */

typedef struct {
    idx head;         /* of the keys */
    idx first, count; /* of the queries, numbered row * group size + head within the group */
} Bundle;

typedef struct {
    const Attention *op;
    Bundle *bundles;
    idx bundle_count;
    _Atomic idx *next_bundle;
    idx most_keys, most_tail_keys; /* of any bundle */
    float *scratch;
    idx scratch_per_thread;
} Attending;

static void rotate(float *head, const float *cos, const float *sin, idx half) {
    for (idx k = 0; k < half; k++) {
        float a = head[k], b = head[k + half];
        head[k] = a * cos[k] - b * sin[k];
        head[k + half] = b * cos[k] + a * sin[k];
    }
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
            rotate(head, op->cos + row * dim / 2, op->sin + row * dim / 2, dim / 2);
        }
        const Token *token = op->tokens + row;
        const idx slot = token->depth ? token->tail[token->depth - 1] : token->trunk - 1;
        const float *keys = queries + op->heads * dim, *values = keys + op->kv_heads * dim;
        for (idx h = 0; h < op->kv_heads; h++) {
            memcpy(token->keys + (h * token->slots + slot) * dim, keys + h * dim, dim * 4);
            memcpy(token->values + (h * token->slots + slot) * dim, values + h * dim, dim * 4);
        }
    }
}

/* out[r] += the sum over k of a[r][k] * b[k], where a's entries are scalars and b's are lanes. */
typedef struct {
    float *out; /* [rows, PANEL] */
    const float *a;
    idx row_stride, k_stride;
    const float *b; /* [depth, PANEL] */
    idx depth;
    bool from_zero;
    Prefetch ahead;
} Mix;

INLINE void mix_tile(Mix *m, idx row, idx rows, int vectors) {
    float *out = m->out + row * PANEL;
    const float *a = m->a + row * m->row_stride, *b = m->b;
    Prefetch ahead = m->ahead;
    vec sums[TILE_ROWS][VECTORS];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++)
            sums[r][v] = m->from_zero ? (vec){0} : load(out + r * PANEL + v * LANES);
    for (idx k = 0; k < m->depth; k++, a += m->k_stride, b += PANEL) {
        prefetch(&ahead);
        UNROLL for (int r = 0; r < rows; r++) {
            vec scalar = splat(a[r * m->row_stride]);
            UNROLL for (int v = 0; v < vectors; v++)
                sums[r][v] = multiply_add(scalar, load(b + v * LANES), sums[r][v]);
        }
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) store(out + r * PANEL + v * LANES, sums[r][v]);
    m->ahead = ahead;
}

static void mix(Mix m, idx count, int vectors) {
    for (idx row = 0, rows; row < count; row += rows) {
        rows = next_tile(count - row);
#define TILE(n) vectors == VECTORS ? mix_tile(&m, row, n, VECTORS) : mix_tile(&m, row, n, VECTORS / 2)
        WITH_CONSTANT_ROWS(rows, TILE)
#undef TILE
    }
}

/* Keys and values that lie one after another, and each lane's score for them. */
typedef struct {
    const float *keys, *values; /* [count, head_dim] */
    float *scores;              /* [count, PANEL] */
    idx count;
} Span;

static void score(Span span, const float *queries, idx dim, int vectors) {
    Prefetch ahead = {(uintptr_t)span.keys + 2 * PREFETCH_BYTES, TILE_ROWS * 4};
    mix((Mix){span.scores, span.keys, dim, 1, queries, dim, true, ahead}, span.count, vectors);
}

/* Add the span's values to `sums` [head_dim, PANEL], and their weights to `totals`. */
static void weigh(Span span, float *sums, vec totals[], const vec peaks[], idx dim, int vectors) {
    for (idx start = 0; start < span.count; start += KEYS_PER_RUN) {
        const idx count = least(KEYS_PER_RUN, span.count - start);
        float *weights = span.scores + start * PANEL;
        for (int v = 0; v < vectors; v++) {
            vec total = totals[v];
            for (float *at = weights + v * LANES; at < weights + count * PANEL; at += PANEL) {
                store(at, exponential(load(at) - peaks[v]));
                total += load(at);
            }
            totals[v] = total;
        }
        const float *values = span.values + start * dim;
        Prefetch ahead = {(uintptr_t)(values + count * dim), TILE_ROWS * 4};
        mix((Mix){sums, values, 1, dim, weights, count, false, ahead}, dim, vectors);
    }
}

INLINE idx first_seen(const Attention *op, const Token *token) {
    return op->window ? most(0, token->trunk + token->depth - op->window) : 0;
}

/* Copy out the tail tokens that any lane sees, each once and in the order of their positions,
 * noting in `viewers` a bit for each lane that sees it. Returns how many there are. */
static idx gather_tails(const Attention *op, const Token *const lanes[], idx count, idx head,
                        float *keys, float *values, uint32_t *viewers) {
    const idx dim = op->head_dim;
    idx gathered = 0, deepest = 0;
    for (idx lane = 0; lane < count; lane++) deepest = most(deepest, lanes[lane]->depth);
    for (idx depth = 0; depth < deepest; depth++) {
        int32_t slots[PANEL];
        idx distinct = 0;
        for (idx lane = 0; lane < count; lane++) {
            const Token *token = lanes[lane];
            if (depth >= token->depth || token->trunk + depth < first_seen(op, token)) continue;
            idx at = 0;
            while (at < distinct && slots[at] != token->tail[depth]) at++;
            if (at == distinct) {
                const idx from = (head * token->slots + token->tail[depth]) * dim;
                memcpy(keys + (gathered + at) * dim, token->keys + from, dim * 4);
                memcpy(values + (gathered + at) * dim, token->values + from, dim * 4);
                slots[distinct++] = token->tail[depth];
                viewers[gathered + at] = 0;
            }
            viewers[gathered + at] |= 1u << lane;
        }
        gathered += distinct;
    }
    return gathered;
}

static void attend_bundle(const Attending *job, Bundle bundle, int thread) {
    const Attention *op = job->op;
    const idx head = bundle.head, dim = op->head_dim, group = op->heads / op->kv_heads;
    const int vectors = bundle.count > HALF ? VECTORS : VECTORS / 2;

    float *queries = job->scratch + thread * job->scratch_per_thread; /* [dim, PANEL] */
    float *sums = queries + dim * PANEL;                              /* [dim, PANEL] */
    float *scores = sums + dim * PANEL;
    float *tail_keys = scores + job->most_keys * PANEL;
    float *tail_values = tail_keys + job->most_tail_keys * dim;
    uint32_t *viewers = (uint32_t *)(tail_values + job->most_tail_keys * dim);
    memset(queries, 0, 2 * dim * PANEL * sizeof *queries);

    const Token *lanes[PANEL];
    float *outs[PANEL];
    idx start = PTRDIFF_MAX, end = 0; /* the part of the trunk that any lane sees */
    for (idx lane = 0; lane < bundle.count; lane++) {
        const idx row = (bundle.first + lane) / group;
        const idx h = head * group + (bundle.first + lane) % group;
        const float *query = op->qkv + (row * (op->heads + 2 * op->kv_heads) + h) * dim;
        for (idx k = 0; k < dim; k++) queries[k * PANEL + lane] = query[k] * op->scale;
        outs[lane] = op->out + (row * op->heads + h) * dim;
        lanes[lane] = op->tokens + row;
        start = least(start, least(first_seen(op, lanes[lane]), lanes[lane]->trunk));
        end = most(end, lanes[lane]->trunk);
    }
    const Token *any = op->tokens + bundle.first / group;
    const idx offset = (head * any->slots + start) * dim;
    Span trunk = {any->keys + offset, any->values + offset, scores, end - start};
    Span tails = {tail_keys, tail_values, scores + trunk.count * PANEL,
                  gather_tails(op, lanes, bundle.count, head, tail_keys, tail_values, viewers)};
    score(trunk, queries, dim, vectors);
    score(tails, queries, dim, vectors);

    for (idx lane = 0; lane < bundle.count; lane++) {
        for (idx slot = start; slot < least(first_seen(op, lanes[lane]), end); slot++)
            scores[(slot - start) * PANEL + lane] = -INFINITY;
        for (idx slot = lanes[lane]->trunk; slot < end; slot++)
            scores[(slot - start) * PANEL + lane] = -INFINITY;
        for (idx key = 0; key < tails.count; key++)
            if (!(viewers[key] >> lane & 1)) tails.scores[key * PANEL + lane] = -INFINITY;
    }

    vec peaks[VECTORS], totals[VECTORS] = {0};
    for (int v = 0; v < vectors; v++) {
        vec peak = splat(-INFINITY);
        for (idx key = 0; key < trunk.count + tails.count; key++)
            peak = larger(peak, load(scores + key * PANEL + v * LANES));
        peaks[v] = peak;
    }
    weigh(trunk, sums, totals, peaks, dim, vectors);
    weigh(tails, sums, totals, peaks, dim, vectors);
    for (idx lane = 0; lane < bundle.count; lane++) {
        const float share = 1 / totals[lane / LANES][lane % LANES];
        for (idx k = 0; k < dim; k++) outs[lane][k] = sums[k * PANEL + lane] * share;
    }
}

/* Bundles differ in cost, so they are taken one by one, in order, rather than dealt in shares. */
static void attend_bundles(const void *context, idx task, int thread) {
    (void)task;
    const Attending *job = context;
    for (idx next; (next = (*job->next_bundle)++) < job->bundle_count;)
        attend_bundle(job, job->bundles[next], thread);
}

/* Deal the queries into bundles, and find how much room the largest needs. */
static void bundle_queries(Attending *job) {
    const Attention *op = job->op;
    const idx group = op->heads / op->kv_heads;
    for (idx query = 0; query < op->rows * group;) {
        const float *cache = op->tokens[query / group].keys;
        idx count = 0, trunk = 0, tail_keys = 0;
        for (; count < PANEL && query < op->rows * group; count++, query++) {
            const Token *token = op->tokens + query / group;
            if (token->keys != cache) break;
            trunk = most(trunk, token->trunk);
            if (count == 0 || query % group == 0) tail_keys += token->depth;
        }
        for (idx head = 0; head < op->kv_heads; head++)
            job->bundles[job->bundle_count++] = (Bundle){head, query - count, count};
        job->most_keys = most(job->most_keys, trunk + tail_keys);
        job->most_tail_keys = most(job->most_tail_keys, tail_keys);
    }
}

/* A step has few bundles. If the last of them would leave half the threads idle, halve those. */
static void split_last_round(Attending *job, int threads) {
    const idx whole = job->bundle_count, last = whole % threads;
    for (idx at = whole - last; 2 * last <= threads && at < whole; at++) {
        Bundle *bundle = job->bundles + at;
        if (bundle->count <= HALF) continue;
        job->bundles[job->bundle_count++] =
            (Bundle){bundle->head, bundle->first + HALF, bundle->count - HALF};
        bundle->count = HALF;
    }
}

static bool attend(const Attention *op, int threads) {
    Bundle *bundles = allocate(op->rows * op->heads * sizeof *bundles);
    if (!bundles) return false;
    _Atomic idx next_bundle = 0;
    Attending job = {.op = op, .bundles = bundles, .next_bundle = &next_bundle};
    bundle_queries(&job);
    split_last_round(&job, threads);
    const idx floats = (2 * op->head_dim + job.most_keys) * PANEL +
                       (2 * op->head_dim + 1) * job.most_tail_keys;
    job.scratch_per_thread = ceil_div(floats, PANEL) * PANEL;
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
