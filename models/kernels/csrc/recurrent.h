/* The layers that carry a state from token to token. Compiled for each instruction set.
 *
 * A task takes some channels, or a head, through all the stretches in order, so one may go on from
 * another. Tokens are taken one by one: the delta rule's parallel form would make a result depend
 * on where the prompt was cut, to save a few hundredths of the time. */

#define CHANNELS_PER_TASK 1024
#define STRIP 4        /* vectors of a memory's columns, which stay in the L1 cache over a prompt */
#define UNIT_EPS 1e-6f /* in scaling queries and keys to length 1 */

/* The inputs at `row` of a stretch, which before its first row are its state's. */
INLINE const float *conv_inputs(const Convolution *op, const Stretch *s, idx row) {
    return row >= s->first ? op->x + row * op->width
                           : s->before + (row - s->first + op->taps - 1) * op->channels;
}

static void convolve_channels(const void *context, idx task, UNUSED int thread) {
    const Convolution *op = context;
    const idx start = task * CHANNELS_PER_TASK, kept = op->taps - 1;
    const idx count = least(CHANNELS_PER_TASK, op->channels - start);
    for (const Stretch *s = op->stretches; s < op->stretches + op->stretch_count; s++) {
        for (idx row = s->first; row < s->end; row++) {
            float *restrict out = op->out + row * op->channels + start;
            if (op->bias) memcpy(out, op->bias + start, count * sizeof *out);
            else memset(out, 0, count * sizeof *out);
            for (idx tap = 0; tap < op->taps; tap++) {
                const float *weights = op->weights + tap * op->channels + start;
                const float *x = conv_inputs(op, s, row - kept + tap) + start;
                for (idx k = 0; k < count; k++) out[k] += weights[k] * x[k];
            }
        }
        for (idx i = 0; i < kept; i++)
            memcpy(s->after + i * op->channels + start,
                   conv_inputs(op, s, s->end - kept + i) + start, count * sizeof(float));
    }
}

static void convolve(const Convolution *op, int threads) {
    parallel_for(ceil_div(op->channels, CHANNELS_PER_TASK), convolve_channels, op, threads);
}

typedef vec Strip[STRIP];

/* What one head makes of a token: the update of kernels.h, and then what only the token needs. */
typedef struct {
    float *change, *key, *decay; /* the change starts as the value */
    float *beta, *overlap, *query;
} Cue;

INLINE Cue cue_at(float *floats, const DeltaRule *op) {
    float *key = floats + op->value_dim, *rest = key + op->key_dim;
    return (Cue){floats, key, rest, rest + 1, rest + 2, rest + 3};
}

INLINE idx cue_floats(const DeltaRule *op) {
    return round_up(op->value_dim + 2 * op->key_dim + 3, 16);
}

typedef struct {
    const DeltaRule *op;
    float *scratch; /* for each thread, key_dim strips and then a stretch's cues */
    idx thread_floats;
} Recalling;

static void unit_silu(float *out, const float *x, idx dim, float length) {
    activate_row(out, x, dim, GATE_SILU);
    const float scale = length / sqrtf(dot(out, out, dim) + UNIT_EPS);
    for (idx k = 0; k < dim; k++) out[k] *= scale;
}

static void read_cue(Cue cue, const DeltaRule *op, idx row, idx head) {
    const idx dim = op->key_dim, keys = op->key_heads * dim, values = op->heads * op->value_dim;
    const idx key_head = op->tiled ? head % op->key_heads : head / (op->heads / op->key_heads);
    const float *qkv = op->qkv + row * (2 * keys + values);
    unit_silu(cue.query, qkv + key_head * dim, dim, 1 / sqrtf(dim));
    unit_silu(cue.key, qkv + keys + key_head * dim, dim, 1);
    activate_row(cue.change, qkv + 2 * keys + head * op->value_dim, op->value_dim, GATE_SILU);
    *cue.overlap = dot(cue.query, cue.key, dim);

    const float *betas = op->gates + row * op->gate_stride + values;
    const float step = betas[op->heads + head] + op->step_bias[head];
    const float softplus = (step > 0 ? step : 0) + log1pf(expf(-fabsf(step)));
    *cue.decay = exponential(splat(-op->rate[head] * softplus))[0];
    *cue.beta = activate(splat(betas[head]), GATE_SIGMOID)[0];
}

/* One pass over a strip of a head's memory. It makes the updates from `first` to `end`, and sums
 * what the result gives for a cue's key and query. */
typedef struct {
    float *to; /* or NULL */
    const float *from;
    idx to_stride, from_stride, column;
    float *first, *end;
    Prefetch ahead;
} Sweep;

/* An update is not fused, so that numpy can make it too, to the same bit. */
INLINE void sweep_of(Sweep s, const DeltaRule *op, Cue cue, Strip known, Strip asked, idx columns) {
    const idx keys = op->key_dim, dim = op->value_dim, step = cue_floats(op);
    Strip of_key = {0}, of_query = {0}, cells;
    for (idx k = 0; k < keys; k++, s.from += s.from_stride) {
        prefetch(&s.ahead, ceil_div(sizeof(Strip), 64));
        EACH(v, STRIP) cells[v] = load_some(s.from + v * LANES, columns - v * LANES, 0);
        for (const float *update = s.first; update < s.end; update += step)
            EACH(v, STRIP) cells[v] = update[dim + keys] * cells[v] +
                update[dim + k] * load_some(update + s.column + v * LANES, columns - v * LANES, 0);
        EACH(v, STRIP) {
            of_key[v] = multiply_add(splat(cue.key[k]), cells[v], of_key[v]);
            of_query[v] = multiply_add(splat(cue.query[k]), cells[v], of_query[v]);
        }
        if (!s.to) continue;
        EACH(v, STRIP) store_some(s.to + k * s.to_stride + v * LANES, cells[v], columns - v * LANES);
    }
    EACH(v, STRIP) known[v] = of_key[v], asked[v] = of_query[v];
}

static void sweep(const Sweep *s, const DeltaRule *op, Cue cue, Strip known, Strip asked) {
    const idx columns = op->value_dim - s->column;
    if (columns >= STRIP * LANES) sweep_of(*s, op, cue, known, asked, STRIP * LANES);
    else sweep_of(*s, op, cue, known, asked, columns);
}

/* A stretch's outputs and changes, in the strip at `column`. Meanwhile, fetch the next head. */
static void recall_strip(const DeltaRule *op, const Stretch *s, idx head, idx column, float *strips,
                         float *cues) {
    const idx dim = op->value_dim, at = head * op->key_dim * dim + column, step = cue_floats(op);
    const Prefetch ahead = {(uintptr_t)s->before + ((head + 1) * dim + column) * op->key_dim * 4,
                            sizeof(Strip)};
    Sweep pass = {strips, s->before + at, STRIP * LANES, dim, column,
                  cues, cues + s->pending * step, ahead};
    Strip known, asked;
    for (idx row = s->first; row < s->end; row++) {
        const Cue cue = cue_at(pass.end, op);
        if (row + 1 == s->end && !s->after) pass.to = NULL;
        sweep(&pass, op, cue, known, asked);
        float *out = op->out + (row * op->heads + head) * dim;
        for (idx v = 0, k = column; v < STRIP && k < dim; v++, k += LANES) {
            const vec value = load_some(cue.change + k, dim - k, 0);
            const vec change = (value - *cue.decay * known[v]) * *cue.beta;
            store_some(cue.change + k, change, dim - k);
            store_some(out + k, *cue.decay * asked[v] + *cue.overlap * change, dim - k);
        }
        pass = (Sweep){strips, strips, STRIP * LANES, STRIP * LANES, column,
                       pass.end, pass.end + step, {(uintptr_t)strips, 0}};
    }
    if (!s->after) return;
    pass.to = s->after + at, pass.to_stride = dim;
    sweep(&pass, op, cue_at(pass.first, op), known, asked);
}

INLINE void fetch(const float *array, idx start, idx count) {
    Prefetch ahead = {(uintptr_t)array + start * sizeof *array, 64};
    for (idx at = 0; at < count; at += 64 / sizeof *array) prefetch(&ahead, 1);
}

static void recall_head(const void *context, idx head, int thread) {
    const Recalling *pass = context;
    const DeltaRule *op = pass->op;
    const idx dim = op->value_dim, values = op->heads * dim, step = cue_floats(op);
    const idx update = dim + op->key_dim + 1;
    float *strips = pass->scratch + thread * pass->thread_floats;
    float *cues = strips + op->key_dim * STRIP * LANES;
    for (const Stretch *s = op->stretches, *end = s + op->stretch_count; s < end; s++) {
        const idx count = s->pending + s->end - s->first;
        for (idx i = 0; i < s->pending; i++)
            memcpy(cues + i * step, s->updates + (head * s->pending + i) * update, update * 4);
        for (idx i = s->pending; i < count; i++)
            read_cue(cue_at(cues + i * step, op), op, s->end - count + i, head);
        fetch(s->updates, (head + 1) * s->pending * update, s->pending * update);
        if (!s->after) fetch(s->updates_after, head * count * update, count * update);
        for (idx column = 0; column < dim; column += STRIP * LANES)
            recall_strip(op, s, head, column, strips, cues);
        for (idx i = 0; !s->after && i < count; i++)
            memcpy(s->updates_after + (head * count + i) * update, cues + i * step, update * 4);
        for (idx row = s->first; row < s->end; row++) {
            float *out = op->out + row * values + head * dim;
            const float *gate = op->gates + row * op->gate_stride + head * dim;
            norm_row(out, out, dim, op->norm);
            for (idx k = 0; k < dim; k += LANES) {
                const vec open = activate(load_some(gate + k, dim - k, 0), GATE_SILU);
                store_some(out + k, open * load_some(out + k, dim - k, 0), dim - k);
            }
        }
    }
}

static bool delta_rule(const DeltaRule *op, int threads) {
    idx cues = 0;
    for (const Stretch *s = op->stretches; s < op->stretches + op->stretch_count; s++)
        cues = most(cues, s->pending + s->end - s->first);
    Recalling pass = {op, NULL, op->key_dim * STRIP * LANES + cues * cue_floats(op)};
    if (!(pass.scratch = allocate(threads * pass.thread_floats * sizeof(float)))) return false;
    parallel_for(op->heads, recall_head, &pass, threads);
    free(pass.scratch);
    return true;
}
