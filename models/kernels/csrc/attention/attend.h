/* Who attends to what. Compiled for each instruction set.
 *
 * A bundle is some queries of one key head that begin with the same keys: those of different beams,
 * of grouped heads, and of searches that share a prefix. */
#include "rows.h"
#include "spans.h"

#define MAX_OVERHANG 32 /* keys of a shared segment that only some of a bundle's caches see */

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

INLINE idx position_of(const Token *token) {
    return token->own->start + token->trunk + token->depth - 1;
}

/* The first position that a token sees. */
INLINE idx first_seen(const Attention *op, const Token *token) {
    return op->window ? most(0, position_of(token) + 1 - op->window) : 0;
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
    const idx next = score(w, (Span){segment, low, NULL, high - low, column, first, end});
    for (idx q = first; q < end; q++) {
        float *scores = w->scores + q * w->columns + column;
        for (idx slot = low; slot < starts[q]; slot++) scores[slot - low] = -INFINITY;
        for (idx slot = ends[q]; slot < high; slot++) scores[slot - low] = -INFINITY;
    }
    return next;
}

/* How much of its tail lies before a token's window. */
INLINE idx skipped_by(const Attention *op, const Token *token) {
    return first_seen(op, token) - token->own->start - token->trunk;
}

/* To what depth some tokens' tails are scored together. Beams part late, but samples soon do, and
 * beyond that point a query would only waste its time on the others' keys. */
static idx joint_depth(const Work *w, idx first, idx end) {
    idx joint = 0, deepest = 0;
    for (idx q = first; q < end; q++) {
        const Token *a = w->tokens[q];
        deepest = most(deepest, a->depth);
        for (const Token *b = w->tokens[first]; b < a; b++)
            while (joint < least(a->depth, b->depth) && a->tail[joint] == b->tail[joint]) joint++;
    }
    return deepest - joint < PANEL ? deepest : joint;
}

/* Score the tail slots that any of one cache's queries sees, each once, by position. */
static idx score_joint_tails(Work *w, idx first, idx end, idx deepest, idx column) {
    int32_t *slots = w->tail_slots;
    idx count = 0, skipped[BUNDLE];
    for (idx q = first; q < end; q++) skipped[q] = skipped_by(w->op, w->tokens[q]);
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
    score(w, (Span){w->tokens[first]->own, 0, slots, count, column, first, end});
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

/* The softmax's numerators, in place. Returns the sink's. */
static float exponentiate(float *scores, idx count, float sink) {
    store(scores + count, splat(-INFINITY));
    vec peaks = splat(sink);
    for (idx key = 0; key < count; key += LANES) peaks = larger(peaks, load(scores + key));
    const float peak = max_of(peaks);
    _Pragma("GCC unroll 4") for (idx key = 0; key < count; key += LANES)
        store(scores + key, exponential(load(scores + key) - peak));
    return exponential(splat(sink - peak))[0];
}

static void attend_bundle(const Attending *pass, Bundle bundle, int thread) {
    const Attention *op = pass->op;
    const idx dim = op->strip, width = round_up(dim, PANEL), group = op->heads / op->kv_heads;
    Work w;
    w.op = op, w.head = bundle.head, w.row_bytes = kv_row_bytes(op), w.span_count = 0;
    w.strips = op->head_dim / dim, w.width = width, w.columns = pass->columns;
    w.queries = pass->scratch + thread * pass->scratch_per_thread;
    w.sums = w.queries + w.strips * BUNDLE * width;
    w.panels = w.sums + w.strips * BUNDLE * width;
    w.scores = w.panels + RUN * width;
    w.viewers = (uint32_t *)(w.scores + BUNDLE * w.columns);
    w.tail_slots = (int32_t *)w.viewers + pass->tail_keys;

    float *outs[BUNDLE], sinks[BUNDLE];
    for (idx q = 0; q < bundle.count; q++) {
        const idx row = (bundle.first + q) / group, h = w.head * group + (bundle.first + q) % group;
        w.tokens[q] = op->tokens + row;
        const float *query = queries_of(op, row) + h * op->head_dim;
        float scale = op->scale;
        if (op->growth) scale *= 1 + op->growth * log1pf(position_of(w.tokens[q]) / op->period);
        for (idx strip = 0; strip < w.strips; strip++, query += dim) {
            const idx at = (strip * BUNDLE + q) * width;
            for (idx k = 0; k < dim; k++) w.queries[at + k] = query[k] * scale;
            memset(w.sums + at, 0, width * sizeof *w.sums);
        }
        outs[q] = op->out + (row * op->heads + h) * op->head_dim;
        sinks[q] = op->sinks ? op->sinks[h] : -INFINITY;
    }
    const idx in_common = score_segment(&w, 0, 0, bundle.count, 0);
    for (idx first = 0, end; first < bundle.count; first = end) { /* each cache's queries */
        const Token *token = w.tokens[first];
        for (end = first; end < bundle.count && w.tokens[end]->own == token->own;) end++;
        idx column = in_common;
        for (idx index = 1; index <= token->own - token->shared; index++)
            column = score_segment(&w, index, first, end, column);
        const idx joint = joint_depth(&w, first, end);
        column = score_joint_tails(&w, first, end, joint, column);
        for (idx q = first, next; q < end; q = next) { /* each token's queries */
            token = w.tokens[q];
            for (next = q; next < end && w.tokens[next] == token;) next++;
            const idx from = least(most(joint, skipped_by(op, token)), token->depth);
            const idx rest = token->depth - from;
            if (rest) score(&w, (Span){token->own, 0, token->tail + from, rest, column, q, next});
            for (; q < next; q++)
                w.totals[q] = exponentiate(w.scores + q * w.columns, column + rest, sinks[q]);
        }
    }
    for (idx span = 0; span < w.span_count; span++) weigh(&w, w.spans + span);
    for (idx q = 0; q < bundle.count; q++) {
        const float share = 1 / w.totals[q];
        for (idx strip = 0; strip < w.strips; strip++)
            for (idx k = 0; k < dim; k++)
                outs[q][strip * dim + k] = w.sums[(strip * BUNDLE + q) * width + k] * share;
    }
}

/* Bundles differ in cost, so they are taken one by one, in order, rather than dealt in shares. */
static void attend_bundles(const void *context, UNUSED idx task, int thread) {
    const Attending *pass = context;
    for (idx next; (next = (*pass->next_bundle)++) < pass->bundle_count;)
        attend_bundle(pass, pass->bundles[next], thread);
}

static bool begin_alike(const Token *a, const Token *b) {
    return a->own == b->own || (a->shared->kv == b->shared->kv &&
                                llabs(end_seen(a, 0) - end_seen(b, 0)) <= MAX_OVERHANG);
}

/* Deal the queries into bundles, and find how much room the largest needs. */
static void bundle_queries(Attending *pass) {
    const Attention *op = pass->op;
    const idx group = op->heads / op->kv_heads;
    idx deepest = 0, longest = 0, overhang = 0;
    for (idx first = 0, end; first < op->rows; first = end) {
        const Token *leader = op->tokens + first;
        for (end = first; end < op->rows && begin_alike(leader, op->tokens + end); end++) {
            const Token *token = op->tokens + end;
            deepest = most(deepest, token->depth);
            longest = most(longest, token->own->start + token->trunk);
            overhang = most(overhang, 2 * llabs(end_seen(token, 0) - end_seen(leader, 0)));
        }
        /* A head's bundles follow each other, while its keys are still in the CPU's caches. */
        const idx queries = (end - first) * group, count = ceil_div(queries, BUNDLE);
        for (idx head = 0; head < op->kv_heads; head++)
            for (idx at = 0, start = 0, stop; at < count; at++, start = stop) {
                stop = (at + 1) * queries / count;
                pass->bundles[pass->bundle_count++] =
                    (Bundle){head, first * group + start, stop - start};
            }
    }
    pass->tail_keys = least(BUNDLE, op->rows) * deepest;
    /* An odd number of cache lines, or the queries' rows would compete for the same few sets. */
    pass->columns = round_up(longest + overhang + pass->tail_keys + PANEL, 32) + 16;
}

/* A step has few bundles. If the last of them would leave half the threads idle, halve those. */
static void split_last_round(Attending *pass, int threads) {
    const idx whole = pass->bundle_count, last = whole % threads;
    for (idx at = whole - last; 2 * last <= threads && at < whole; at++) {
        Bundle *bundle = pass->bundles + at;
        if (bundle->count < 8) continue; /* reading the keys twice would cost more */
        const idx half = bundle->count / 2;
        bundle->count -= half;
        pass->bundles[pass->bundle_count++] =
            (Bundle){bundle->head, bundle->first + bundle->count, half};
    }
}

static bool attend(const Attention *op, int threads) {
    Bundle *bundles = allocate(op->rows * op->heads * sizeof *bundles);
    if (!bundles) return false;
    _Atomic idx next_bundle = 0;
    Attending pass = {.op = op, .bundles = bundles, .next_bundle = &next_bundle};
    bundle_queries(&pass);
    split_last_round(&pass, threads);
    const idx strips = 2 * BUNDLE * (op->head_dim / op->strip) + RUN;
    const idx floats = strips * round_up(op->strip, PANEL) + BUNDLE * pass.columns;
    pass.scratch_per_thread = round_up(floats + 2 * pass.tail_keys, 16);
    pass.scratch = allocate(threads * pass.scratch_per_thread * sizeof(float));
    const bool allocated = pass.scratch != NULL;
    if (allocated) {
        parallel_for(ceil_div(op->rows, ROWS_PER_TASK), rotate_and_store, op, threads);
        parallel_for(least(pass.bundle_count, threads), attend_bundles, &pass, threads);
    }
    free(pass.scratch);
    free(bundles);
    return allocated;
}
