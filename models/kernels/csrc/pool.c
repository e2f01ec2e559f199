/* A thread pool for loops that last tens of microseconds.
 *
 * A loop is dealt out in equal shares, and whoever runs dry steals from the others. The caller
 * waits for tasks, never for threads, so a worker that is asleep or has lost its core delays
 * nothing. Workers spin between the loops of a step and sleep when the model is idle. */
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#define SPIN_NANOSECONDS 300000
#define SPINS_PER_YIELD 256
#define OWN_LINE _Alignas(128)

/* The tasks that are left of a share, in one word: its loop's threads, its end, and its first. */
#define TASK_BITS 27
#define TASK_MASK ((1u << TASK_BITS) - 1)
static struct {
    OWN_LINE _Atomic uint64_t range;
} shares[MAX_THREADS];

static struct {
    Task task;
    const void *context;
    atomic_int threads;
    atomic_uint number;
    OWN_LINE _Atomic idx unfinished;
} loop;

static pthread_mutex_t one_caller = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t sleep_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t new_loop = PTHREAD_COND_INITIALIZER;
static atomic_int sleepers;
static int started = 1; /* the caller counts */

static void relax(unsigned spins) {
    if (spins % SPINS_PER_YIELD == 0) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Take the next task of a share, or return -1. A thread that is late from the last loop may get a
 * task of this one. So whether it may take part is read from the very word that it swaps, and the
 * loop only after a claim, which keeps it from ending. */
static idx claim(int share, int thread) {
    uint64_t range = atomic_load(&shares[share].range);
    while ((range & TASK_MASK) < (range >> TASK_BITS & TASK_MASK) &&
           (uint64_t)thread < range >> 2 * TASK_BITS)
        if (atomic_compare_exchange_weak(&shares[share].range, &range, range + 1))
            return range & TASK_MASK;
    return -1;
}

static void work(int thread) {
    int threads = atomic_load(&loop.threads);
    idx done = 0;
    for (int offset = 0; offset < threads; offset++)
        for (idx index; (index = claim((thread + offset) % threads, thread)) >= 0; done++)
            loop.task(loop.context, index, thread);
    if (done) atomic_fetch_sub(&loop.unfinished, done);
}

static void await_loop_after(unsigned seen) {
    int64_t deadline = nanoseconds() + SPIN_NANOSECONDS;
    for (unsigned spins = 1; atomic_load(&loop.number) == seen; spins++) {
        relax(spins);
        if (spins % SPINS_PER_YIELD || nanoseconds() < deadline) continue;
        pthread_mutex_lock(&sleep_lock);
        atomic_fetch_add(&sleepers, 1);
        while (atomic_load(&loop.number) == seen) pthread_cond_wait(&new_loop, &sleep_lock);
        atomic_fetch_sub(&sleepers, 1);
        pthread_mutex_unlock(&sleep_lock);
    }
}

static void *worker(void *thread) {
    for (;;) {
        unsigned seen = atomic_load(&loop.number);
        work((int)(intptr_t)thread);
        await_loop_after(seen);
    }
    return NULL;
}

/* If a thread can't be started, the others steal its share. */
static void start_threads(int threads) {
    for (pthread_t thread; started < threads; started++)
        if (pthread_create(&thread, NULL, worker, (void *)(intptr_t)started) == 0)
            pthread_detach(thread);
}

#ifdef _WIN32 /* which has no forks, and gives Ctrl-C a thread of its own */
#define start_workers start_threads
#else
/* A forked child has none of the workers, and perhaps a lock that one of them held. */
static void start_afresh(void) {
    pthread_mutex_init(&one_caller, NULL);
    pthread_mutex_init(&sleep_lock, NULL);
    pthread_cond_init(&new_loop, NULL);
    for (int share = 0; share < MAX_THREADS; share++) atomic_store(&shares[share].range, 0);
    atomic_store(&sleepers, 0);
    started = 1;
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, start_afresh); }

static void start_workers(int threads) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    sigset_t all, before; /* signals are for Python's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    start_threads(threads);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
#endif

void parallel_for(idx count, Task task, const void *context, int threads) {
    if (count <= 1 || count > TASK_MASK || threads == 1) {
        for (idx index = 0; index < count; index++) task(context, index, 0);
        return;
    }
    pthread_mutex_lock(&one_caller);
    if (started < threads) start_workers(threads);
    loop.task = task;
    loop.context = context;
    atomic_store(&loop.threads, threads);
    atomic_store(&loop.unfinished, count);
    for (int share = 0; share < threads; share++) {
        uint64_t first = ceil_div(count * share, threads);
        uint64_t end = ceil_div(count * (share + 1), threads);
        uint64_t range = ((uint64_t)threads << TASK_BITS | end) << TASK_BITS | first;
        atomic_store(&shares[share].range, range);
    }
    atomic_fetch_add(&loop.number, 1);
    if (atomic_load(&sleepers)) {
        pthread_mutex_lock(&sleep_lock);
        pthread_cond_broadcast(&new_loop);
        pthread_mutex_unlock(&sleep_lock);
    }
    work(0);
    for (unsigned spins = 1; atomic_load(&loop.unfinished); spins++) relax(spins);
    pthread_mutex_unlock(&one_caller);
}
