#ifndef BEAMCHAT_POOL_H
#define BEAMCHAT_POOL_H

#include "kernels.h"

#define MAX_THREADS 256

typedef void (*Task)(const void *context, idx index, int thread);

/* Run task(context, i, thread) for each i below count, on up to `threads` threads with the
 * caller as thread 0. Each thread mostly gets consecutive indices, so it can prefetch the next. */
void parallel_for(idx count, Task task, const void *context, int threads);

#endif
