/* Kernels that treat each row alone. Compiled once for each instruction set; see simd.h. */

#define ROWS_PER_TASK 16 /* a decoding step's few rows are not worth waking a thread for */

static void norm_row(float *out, const float *x, idx width, Norm norm) {
    vec squares = {0};
    for (idx k = 0; k < width; k += SUM_LANES) {
        vec v = load_some(x + k, least(SUM_LANES, width - k), 0);
        squares = multiply_add(v, v, squares);
    }
    float scale = 1 / sqrtf(sum_of(squares) / width + norm.eps);
    for (idx k = 0; k < width; k++) out[k] = x[k] * scale * norm.weight[k];
}

typedef struct {
    float *out;
    const float *x;
    idx rows, width;
    Norm norm;
} Rowwise;

static void norm_rows(const void *context, idx task, UNUSED int thread) {
    const Rowwise *r = context;
    for (idx row = task * ROWS_PER_TASK; row < least(r->rows, (task + 1) * ROWS_PER_TASK); row++)
        norm_row(r->out + row * r->width, r->x + row * r->width, r->width, r->norm);
}

static void norm(float *out, const float *x, idx rows, idx width, Norm by, int threads) {
    Rowwise job = {out, x, rows, width, by};
    parallel_for(ceil_div(rows, ROWS_PER_TASK), norm_rows, &job, threads);
}

static void log_sum_exp_row(const void *context, idx row, UNUSED int thread) {
    const Rowwise *r = context;
    const float *x = r->x + row * r->width;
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

static void log_sum_exp(float *out, const float *x, idx rows, idx width, int threads) {
    Rowwise job = {out, x, rows, width, {0}};
    parallel_for(rows, log_sum_exp_row, &job, threads);
}
