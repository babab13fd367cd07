/* Working memory for each thread, made on first use and freed when the thread ends. */
#include <pthread.h>
#include <sys/mman.h>

#include "core.h"

static pthread_key_t key;
static int have_key;

__attribute__((constructor)) static void create_key(void) {
    have_key = pthread_key_create(&key, free) == 0;
}

char *pg_scratch(void) {
    if (!have_key) return NULL;
    void *memory = pthread_getspecific(key);
    if (memory) return memory;
    if (posix_memalign(&memory, PG_SCRATCH_BYTES, PG_SCRATCH_BYTES)) return NULL;
#ifdef MADV_HUGEPAGE
    /* On one huge page a packed block spreads evenly over the sets of the L2 cache. */
    madvise(memory, PG_SCRATCH_BYTES, MADV_HUGEPAGE);
#endif
    if (pthread_setspecific(key, memory) == 0) return memory;
    free(memory);
    return NULL;
}
