/* Kernels that treat each row alone. Compiled once for each instruction set; see simd.h. */

#define ROWS_PER_TASK 16 /* a decoding step's few rows are not worth waking a thread for */

INLINE idx task_end(idx task, idx rows) { return least(rows, (task + 1) * ROWS_PER_TASK); }

INLINE float dot(const float *a, const float *b, idx width) {
    vec sums = {0};
    for (idx k = 0; k < width; k += SUM_LANES) {
        const idx count = least(SUM_LANES, width - k);
        sums = multiply_add(load_some(a + k, count, 0), load_some(b + k, count, 0), sums);
    }
    return sum_of(sums);
}

INLINE float norm_scale(const float *x, idx width, Norm norm) {
    return 1 / sqrtf(dot(x, x, width) / width + norm.eps);
}

static void norm_row(float *out, const float *x, idx width, Norm norm) {
    const float scale = norm_scale(x, width, norm);
    for (idx k = 0; k < width; k++) out[k] = x[k] * scale * norm.weight[k];
}

static void add_norm_row(float *out, const float *x, idx width, Norm norm, float times) {
    const float scale = norm_scale(x, width, norm);
    for (idx k = 0; k < width; k++) out[k] += x[k] * scale * norm.weight[k] * times;
}

/* SiLU and GELU are x times a sigmoid: of x, or of twice the cubic in GELU's tanh form. */
INLINE vec activate(vec x, Epilogue gate) {
    vec slope = gate == GATE_GELU ? 1.5957691216f * (x + 0.044715f * x * x * x) : x;
    return (gate == GATE_SIGMOID ? splat(1) : x) / (1 + exponential(-slope));
}

static void activate_row(float *out, const float *x, idx width, Epilogue gate) {
    for (idx k = 0; k < width; k += LANES)
        store_some(out + k, activate(load_some(x + k, width - k, 0), gate), width - k);
}

static void map_some_rows(const void *context, idx task, UNUSED int thread) {
    const Rowwise *r = context;
    for (idx row = task * ROWS_PER_TASK; row < task_end(task, r->rows); row++) {
        float *out = r->out + row * r->width, *x = r->x + row * r->width;
        if (r->epilogue == STORE) norm_row(out, x, r->width, r->norm);
        else if (r->epilogue == ACCUMULATE) add_norm_row(out, x, r->width, r->norm, r->scale);
        else activate_row(out, x, r->width, r->epilogue);
    }
}

static void map_rows(const Rowwise *op, int threads) {
    parallel_for(ceil_div(op->rows, ROWS_PER_TASK), map_some_rows, op, threads);
}

/* cap * tanh(x / cap) */
static void cap_row(float *x, idx width, float cap) {
    for (idx k = 0; k < width; k += LANES) {
        const vec share = activate(load_some(x + k, width - k, 0) * (2 / cap), GATE_SIGMOID);
        store_some(x + k, (share - 0.5f) * (2 * cap), width - k);
    }
}

static void log_sum_exp_row(const void *context, idx row, UNUSED int thread) {
    const Rowwise *r = context;
    float *x = r->x + row * r->width;
    if (r->scale) cap_row(x, r->width, r->scale);
    vec peaks = splat(-INFINITY);
    for (idx k = 0; k < r->width; k += LANES)
        peaks = larger(peaks, load_some(x + k, r->width - k, -INFINITY));
    float peak = max_of(peaks);
    double total = 0; /* in runs, or a large vocabulary's small terms are rounded away */
    for (idx start = 0; start < r->width; start += 512) {
        vec sums = {0};
        for (idx k = start; k < least(start + 512, r->width); k += SUM_LANES)
            sums += exponential(load_some(x + k, least(SUM_LANES, r->width - k), -INFINITY) - peak);
        total += sum_of(sums);
    }
    r->out[row] = (float)(peak + log(total));
}

static void log_sum_exp(const Rowwise *op, int threads) {
    parallel_for(op->rows, log_sum_exp_row, op, threads);
}
