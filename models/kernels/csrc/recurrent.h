/* The layers that carry a state from token to token. Compiled for each instruction set.
 *
 * A task takes some channels, or a head, through all the stretches in order, so one may go on from
 * another. Tokens are taken one by one: the delta rule's parallel form would make a result depend
 * on where the prompt was cut, to save a few hundredths of the time. */

#define CHANNELS_PER_TASK 512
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

/* What one head makes of a token. */
typedef struct {
    float decay, beta;
    float query_and_key[]; /* [2, key_dim] */
} Cue;

typedef struct {
    const DeltaRule *op;
    char *cues; /* [threads, rows] */
    idx cue_bytes;
} Recalling;

static void unit_silu(float *out, const float *x, idx dim, float length) {
    activate_row(out, x, dim, GATE_SILU);
    const float scale = length / sqrtf(sum_of_squares(out, dim) + UNIT_EPS);
    for (idx k = 0; k < dim; k++) out[k] *= scale;
}

/* Also leaves the token's value where its output will be. */
static void read_cue(Cue *cue, const DeltaRule *op, idx row, idx head) {
    const idx dim = op->key_dim, keys = op->key_heads * dim, values = op->heads * op->value_dim;
    const idx key_head = op->tiled ? head % op->key_heads : head / (op->heads / op->key_heads);
    const float *qkv = op->qkv + row * (2 * keys + values);
    unit_silu(cue->query_and_key, qkv + key_head * dim, dim, 1 / sqrtf(dim));
    unit_silu(cue->query_and_key + dim, qkv + keys + key_head * dim, dim, 1);
    const idx at = head * op->value_dim;
    activate_row(op->out + row * values + at, qkv + 2 * keys + at, op->value_dim, GATE_SILU);

    const float *betas = op->gates + row * op->gate_stride + values;
    const float step = betas[op->heads + head] + op->step_bias[head];
    const float softplus = (step > 0 ? step : 0) + log1pf(expf(-fabsf(step)));
    cue->decay = exponential(splat(-op->rate[head] * softplus))[0];
    cue->beta = activate(splat(betas[head]), GATE_SIGMOID)[0];
}

/* One token, for `columns` of a head's memory. `value` becomes the output. */
INLINE void recall(float *after, const float *before, float *value, const Cue *cue,
                   const DeltaRule *op, idx columns, Prefetch ahead) {
    const idx keys = op->key_dim, stride = op->value_dim;
    const float *query = cue->query_and_key, *key = query + keys;
    const vec decay = splat(cue->decay);
    vec known[STRIP] = {0}, change[STRIP], out[STRIP] = {0};
#define LOAD(from, v) load_some((from) + v * LANES, columns - v * LANES, 0)
    for (idx k = 0; k < keys; k++) {
        prefetch(&ahead, ceil_div(STRIP * LANES * 4, 64));
        EACH(v, STRIP) known[v] = multiply_add(splat(key[k]), LOAD(before + k * stride, v), known[v]);
    }
    EACH(v, STRIP) change[v] = (LOAD(value, v) - decay * known[v]) * cue->beta;
    for (idx k = 0; k < keys; k++) {
        const vec of_key = splat(key[k]), of_query = splat(query[k]);
        EACH(v, STRIP) {
            const vec cell = multiply_add(of_key, change[v], decay * LOAD(before + k * stride, v));
            store_some(after + k * stride + v * LANES, cell, columns - v * LANES);
            out[v] = multiply_add(of_query, cell, out[v]);
        }
    }
    EACH(v, STRIP) store_some(value + v * LANES, out[v], columns - v * LANES);
#undef LOAD
}

static void recall_head(const void *context, idx head, int thread) {
    const Recalling *job = context;
    const DeltaRule *op = job->op;
    const idx dim = op->value_dim, values = op->heads * dim, cells = op->key_dim * dim;
    char *cues = job->cues + thread * op->rows * job->cue_bytes;
    for (const Stretch *s = op->stretches, *end = s + op->stretch_count; s < end; s++) {
        for (idx row = s->first; row < s->end; row++)
            read_cue((Cue *)(cues + row * job->cue_bytes), op, row, head);
        const float *next = s + 1 < end ? s[1].before : op->stretches->before + cells;
        for (idx column = 0; column < dim; column += STRIP * LANES) {
            const float *before = s->before + head * cells + column;
            float *after = s->after + head * cells + column;
            const Prefetch ahead = {(uintptr_t)next + (head * cells + column * op->key_dim) * 4,
                                    STRIP * LANES * 4};
            for (idx row = s->first; row < s->end; row++, before = after) {
                const Cue *cue = (const Cue *)(cues + row * job->cue_bytes);
                float *value = op->out + row * values + head * dim + column;
                const Prefetch once = {ahead.at, row == s->first ? ahead.stride : 0};
                if (dim - column < STRIP * LANES) recall(after, before, value, cue, op, dim - column, once);
                else recall(after, before, value, cue, op, STRIP * LANES, once);
            }
        }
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
    Recalling job = {op, NULL, sizeof(Cue) + 2 * op->key_dim * sizeof(float)};
    if (!(job.cues = allocate(threads * op->rows * job.cue_bytes))) return false;
    parallel_for(op->heads, recall_head, &job, threads);
    free(job.cues);
    return true;
}
