/* Prints this machine's read bandwidth (GB/s) and fp32 multiply-add peak (GFLOP/s). */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#if defined(__AVX512F__)
enum { LANES = 16, CHAINS = 24 };
#elif defined(__AVX__)
enum { LANES = 8, CHAINS = 12 };
#elif defined(__aarch64__)
enum { LANES = 4, CHAINS = 24 };
#else
enum { LANES = 4, CHAINS = 12 };
#endif
enum { BYTES = 1 << 29, STREAMS = 4, ROUNDS = 20000000, REPEATS = 12 };

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

static vector *buffer; /* far larger than any cache */
static volatile float sink, factor = 0.5f;

static void keep(const vector *sums, int count) {
    for (int i = 0; i < count; i++)
        for (int lane = 0; lane < LANES; lane++) sink += sums[i][lane];
}

/* Several streams at once keep more cache lines in flight than one can. */
static void read_buffer(void) {
    const size_t length = BYTES / sizeof(vector) / omp_get_num_threads() / STREAMS;
    const vector *mine = buffer + omp_get_thread_num() * STREAMS * length;
    vector sums[STREAMS] = {0};
    for (size_t i = 0; i < length; i++)
        for (int stream = 0; stream < STREAMS; stream++) sums[stream] += mine[stream * length + i];
    keep(sums, STREAMS);
}

/* Enough independent chains to hide the instruction's latency, and all of them in registers. */
static void multiply_add(void) {
    const vector half = (vector){0} + factor;
    vector sums[CHAINS];
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] = half * (float)chain;
    for (int round = 0; round < ROUNDS; round++)
#pragma GCC unroll 24
        for (int chain = 0; chain < CHAINS; chain++) sums[chain] = sums[chain] * half + half;
    keep(sums, CHAINS);
}

static double best_seconds(void (*work)(void)) {
    double best = 1e9;
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        const double start = omp_get_wtime();
#pragma omp parallel
        work();
        const double seconds = omp_get_wtime() - start;
        if (seconds < best) best = seconds;
    }
    return best;
}

int main(void) {
    buffer = aligned_alloc(4096, BYTES);
    if (!buffer) return 1;
#pragma omp parallel for
    for (size_t i = 0; i < BYTES / sizeof(vector); i++) buffer[i] = (vector){0} + factor;

    const double operations = 2.0 * LANES * CHAINS * ROUNDS * omp_get_max_threads();
    printf("%f\n", BYTES / best_seconds(read_buffer) / 1e9);
    printf("%f\n", operations / best_seconds(multiply_add) / 1e9);
    return 0;
}
