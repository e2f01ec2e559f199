/* Runs loops on the pool with a thread count that keeps changing. Each task must run once, on a
 * thread within its loop's count, which is what the kernels size their scratch memory by. */
#include <stdlib.h>

#include "pool.h"

enum { LOOPS = 30000, TASKS = 4 };

typedef struct {
    int threads, *runs;
} Loop;

static void count_run(const void *context, idx task, int thread) {
    const Loop *loop = context;
    if (thread >= loop->threads) abort();
    loop->runs[task]++;
}

int main(void) {
    for (int number = 0; number < LOOPS; number++) {
        int runs[TASKS] = {0};
        const Loop loop = {2 + number % 2 * 2, runs};
        parallel_for(TASKS, count_run, &loop, loop.threads);
        for (int task = 0; task < TASKS; task++)
            if (runs[task] != 1) abort();
    }
    return 0;
}
