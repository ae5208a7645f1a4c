// The kernels, written once over the operations that vector.h lists.

// How far ahead of a stream to prefetch: hardware prefetchers stop at the end of each page.
#define AHEAD 1024
#define LINE 64
// Into L2. On Zen 4, four streams that are fetched into L1 take a third longer.
INLINE void fetch_ahead(const void *p, size_t bytes) { __builtin_prefetch((const void *)((uintptr_t)p + bytes), 0, 2); }

#include "loops_convert.h"
#include "loops_reduce.h"
#include "loops_scores.h"
