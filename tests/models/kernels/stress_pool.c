/* Runs jobs on the pool with a thread count that keeps changing. Each task must run once, on a
 * thread within its job's count, which is what the kernels size their scratch memory by. */
#include <stdlib.h>

#include "pool.h"

enum { JOBS = 30000, TASKS = 4 };

typedef struct {
    int threads, *runs;
} Job;

static void count_run(const void *context, idx task, int thread) {
    const Job *job = context;
    if (thread >= job->threads) abort();
    job->runs[task]++;
}

int main(void) {
    for (int number = 0; number < JOBS; number++) {
        int runs[TASKS] = {0};
        const Job job = {2 + number % 2 * 2, runs};
        parallel_for(TASKS, count_run, &job, job.threads);
        for (int task = 0; task < TASKS; task++)
            if (runs[task] != 1) abort();
    }
    return 0;
}
