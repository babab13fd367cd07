/* The thread pool.
 *
 * A job is cut into chunks, and each thread has its own run of them, the same from job to job, so
 * data stays in one core's cache. A thread that finishes takes the others' chunks. The caller
 * therefore never waits for a worker that is asleep or has no core, only for chunks in progress. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#include "core.h"

#define CYCLES_PER_THREAD 6000  /* below this, the hand-over costs more than it saves */
#define CYCLES_PER_CHUNK 100000 /* longer shares are cut, so a slow core holds up less */
#define MAX_CHUNKS_PER_THREAD 8
#define SPIN_NANOSECONDS 300000 /* outlasts the Python between two kernels of one step */
#define SPINS_PER_YIELD 64

/* pool.state: the job's serial number, whether workers may still join, and how many are inside. */
#define INSIDE_MASK UINT64_C(0xffff)
#define OPEN (UINT64_C(1) << 16)
#define SERIAL_SHIFT 17

static struct {
    _Alignas(64) _Atomic uint64_t state;
    pg_task task;
    const void *context;
    int64_t count;
    int threads, chunks_each;

    _Alignas(64) atomic_int busy; /* one caller at a time; others run their jobs alone */
    atomic_int wanted, sleepers;
    int started;
    pthread_mutex_t lock;
    pthread_cond_t wake;

    struct {
        _Alignas(64) atomic_int chunks;
    } taken[PG_MAX_THREADS];
} pool = {.wanted = 1, .lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};

/* Returns whether it gave the core away, as it does now and then in case another thread needs it.
 */
static int spin(unsigned round) {
    if (round % SPINS_PER_YIELD == 0) return sched_yield(), 1;
#if defined(__x86_64__)
    _mm_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
    return 0;
}

static _Thread_local int grain_level, is_in_task;

static void run_chunks(int self) {
    is_in_task = 1;
    int threads = pool.threads, each = pool.chunks_each;
    int64_t count = pool.count, chunks = (int64_t)threads * each;
    for (int i = 0; i < threads; i++) {
        int owner = (self + i) % threads, next;
        atomic_int *taken = &pool.taken[owner].chunks;
        while (atomic_load(taken) < each && (next = atomic_fetch_add(taken, 1)) < each) {
            int64_t chunk = (int64_t)owner * each + next;
            pool.task(pool.context, count * chunk / chunks, count * (chunk + 1) / chunks);
        }
    }
    is_in_task = 0;
}

static uint64_t wait_for_job_after(uint64_t serial, int self) {
    int64_t deadline = pg_nanoseconds() + (self < pool.wanted ? SPIN_NANOSECONDS : 0);
    uint64_t state;
    for (unsigned round = 1; (state = pool.state) >> SERIAL_SHIFT == serial; round++) {
        if (!spin(round) || pg_nanoseconds() < deadline) continue;
        pthread_mutex_lock(&pool.lock);
        pool.sleepers++;
        while (pool.state >> SERIAL_SHIFT == serial) pthread_cond_wait(&pool.wake, &pool.lock);
        pool.sleepers--;
        pthread_mutex_unlock(&pool.lock);
    }
    return state;
}

static void *work(void *index) {
    int self = (int)(intptr_t)index;
    if (!pg_scratch()) return NULL; /* the others take this worker's chunks */
    /* A new thread inherits the mode of the one that made it. */
    enter_standard_mode();
    for (uint64_t serial = 0;;) {
        uint64_t state = wait_for_job_after(serial, self);
        while (state & OPEN && !atomic_compare_exchange_weak(&pool.state, &state, state + 1)) {
        }
        serial = state >> SERIAL_SHIFT;
        if (!(state & OPEN)) continue;
        if (self < pool.threads) run_chunks(self);
        pool.state--;
    }
}

static void start_workers(int count) {
    sigset_t all, previous; /* signals belong to Python's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (pthread_t thread; pool.started < count; pool.started++) {
        if (pthread_create(&thread, NULL, work, (void *)(intptr_t)(pool.started + 1))) {
            pool.wanted = pool.started + 1;
            break;
        }
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static void forget_workers(void) {
    pool.state = 0;
    pool.busy = pool.sleepers = pool.started = 0;
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.wake, NULL);
}

__attribute__((constructor)) static void watch_for_fork(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}

/* Exported, as threadpoolctl tells libraries apart by their symbols. */
__attribute__((visibility("default"))) void pg_set_threads(int count) { pool.wanted = (int)most(1, least(count, PG_MAX_THREADS)); }

void pg_set_grain_level(int level) { grain_level = level; }

int pg_threads_for(double cycles) {
    if (cycles < CYCLES_PER_THREAD / 2 || is_in_task) return 1;
    int wanted = pool.wanted;
    double useful = cycles / (CYCLES_PER_THREAD / 4 << 2 * (grain_level + 1));
    return useful >= wanted ? wanted : useful < 1 ? 1 : (int)useful;
}

static void run_job(pg_task task, const void *context, int64_t count, double cycles,
                    int max_chunks_each) {
    int threads = (int)least(pg_threads_for(cycles), count);
    if (threads < 2 || atomic_exchange(&pool.busy, 1)) {
        if (count > 0) task(context, 0, count);
        return;
    }
    if (pool.started < threads - 1) start_workers(threads - 1);

    int64_t each = least((int64_t)(cycles / threads / CYCLES_PER_CHUNK), max_chunks_each);
    pool.task = task;
    pool.context = context;
    pool.count = count;
    pool.threads = threads;
    pool.chunks_each = (int)most(1, least(each, count / threads));
    for (int i = 0; i < threads; i++)
        atomic_store_explicit(&pool.taken[i].chunks, 0, memory_order_relaxed);
    pool.state += (UINT64_C(1) << SERIAL_SHIFT) + OPEN;
    if (pool.sleepers) {
        pthread_mutex_lock(&pool.lock);
        pthread_cond_broadcast(&pool.wake);
        pthread_mutex_unlock(&pool.lock);
    }

    run_chunks(0);
    pool.state -= OPEN;
    for (unsigned round = 1; pool.state & INSIDE_MASK; round++) spin(round);
    atomic_store_explicit(&pool.busy, 0, memory_order_release);
}

void pg_parallel(pg_task task, const void *context, int64_t count, double cycles) {
    run_job(task, context, count, cycles, MAX_CHUNKS_PER_THREAD);
}

void pg_parallel_evenly(pg_task task, const void *context, int64_t count, double cycles) {
    run_job(task, context, count, cycles, 1);
}
