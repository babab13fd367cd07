/* The thread pool.
 *
 * A job is cut into chunks, and each thread has its own run of them, the same from job to job, so
 * data stays in one core's cache. A thread that finishes takes the others' chunks. The caller
 * therefore never waits for a worker that is asleep or has no core, only for chunks in progress.
 *
 * Each worker waits on a cache line of its own, where the caller posts the job. So the workers that
 * a job does not need never learn of it, and fall asleep. */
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

typedef struct {
    pg_task task;
    const void *context;
    int64_t count;
    int threads, chunks_each;
} Job;

/* The caller makes a worker POSTED, and takes that back if the worker has not begun in time. */
enum { IDLE, ASLEEP, POSTED, RUNNING };

typedef struct {
    _Alignas(64) atomic_int state;
    atomic_int chunks_taken; /* of this worker's run, by any thread */
    Job job;

    _Alignas(64) pthread_mutex_t lock;
    pthread_cond_t wake;
} Worker;

static struct {
    _Alignas(64) atomic_int busy; /* one caller at a time; others run their jobs alone */
    atomic_int wanted;
    int started;
} pool = {.wanted = 1};

static Worker workers[PG_MAX_THREADS]; /* the first stands for the caller */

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

static void run_chunks(Job job, int self) {
    is_in_task = 1;
    int each = job.chunks_each;
    int64_t chunks = (int64_t)job.threads * each;
    for (int i = 0; i < job.threads; i++) {
        int owner = (self + i) % job.threads, next;
        atomic_int *taken = &workers[owner].chunks_taken;
        while (atomic_load(taken) < each && (next = atomic_fetch_add(taken, 1)) < each) {
            int64_t chunk = (int64_t)owner * each + next;
            job.task(job.context, job.count * chunk / chunks, job.count * (chunk + 1) / chunks);
        }
    }
    is_in_task = 0;
}

/* Looks first, as even a failed exchange would take the cache line from the other thread. */
static int change_state(Worker *worker, int from, int to) {
    return worker->state == from && atomic_compare_exchange_strong(&worker->state, &from, to);
}

static void sleep_until_posted(Worker *worker) {
    pthread_mutex_lock(&worker->lock);
    change_state(worker, IDLE, ASLEEP);
    while (worker->state == ASLEEP) pthread_cond_wait(&worker->wake, &worker->lock);
    pthread_mutex_unlock(&worker->lock);
}

static void wait_for_job(Worker *worker) {
    int64_t deadline = pg_nanoseconds() + SPIN_NANOSECONDS;
    for (unsigned round = 1; !change_state(worker, POSTED, RUNNING); round++) {
        if (!spin(round) || pg_nanoseconds() < deadline) continue;
        sleep_until_posted(worker);
        /* Even if it woke too late for this job, the next is likely to come soon. */
        deadline = pg_nanoseconds() + SPIN_NANOSECONDS;
    }
}

static void post_job(Worker *worker) {
    if (atomic_exchange(&worker->state, POSTED) != ASLEEP) return;
    pthread_mutex_lock(&worker->lock);
    pthread_cond_signal(&worker->wake);
    pthread_mutex_unlock(&worker->lock);
}

static void wait_for_worker(Worker *worker) {
    if (change_state(worker, POSTED, IDLE)) return;
    for (unsigned round = 1; worker->state == RUNNING; round++) spin(round);
}

static void *work(void *index) {
    int self = (int)(intptr_t)index;
    if (!pg_scratch()) return NULL; /* the others take this worker's chunks */
    /* A new thread inherits the mode of the one that made it. */
    enter_standard_mode();
    for (Worker *worker = &workers[self];;) {
        wait_for_job(worker);
        run_chunks(worker->job, self);
        atomic_store_explicit(&worker->state, IDLE, memory_order_release);
    }
}

static void start_workers(int count) {
    sigset_t all, previous; /* signals belong to Python's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (pthread_t thread; pool.started < count; pool.started++) {
        Worker *worker = &workers[pool.started + 1];
        worker->state = IDLE; /* after a fork, it holds whatever the parent's worker left */
        pthread_mutex_init(&worker->lock, NULL);
        pthread_cond_init(&worker->wake, NULL);
        if (pthread_create(&thread, NULL, work, (void *)(intptr_t)(pool.started + 1))) {
            pool.wanted = pool.started + 1;
            break;
        }
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static void forget_workers(void) { pool.busy = pool.started = 0; }

__attribute__((constructor)) static void watch_for_fork(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}

/* Exported, as threadpoolctl tells libraries apart by their symbols. */
__attribute__((visibility("default"))) void pg_set_threads(int count) {
    pool.wanted = (int)most(1, least(count, PG_MAX_THREADS));
}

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
    threads = (int)least(threads, pool.started + 1); /* the system may have refused some */

    int64_t each = least((int64_t)(cycles / threads / CYCLES_PER_CHUNK), max_chunks_each);
    Job job = {task, context, count, threads, (int)most(1, least(each, count / threads))};
    for (int i = 0; i < threads; i++) { /* all before any begins, as it may take others' chunks */
        workers[i].job = job;
        atomic_store_explicit(&workers[i].chunks_taken, 0, memory_order_relaxed);
    }
    for (int i = 1; i < threads; i++) post_job(&workers[i]);
    run_chunks(job, 0);
    for (int i = 1; i < threads; i++) wait_for_worker(&workers[i]);
    atomic_store_explicit(&pool.busy, 0, memory_order_release);
}

void pg_parallel(pg_task task, const void *context, int64_t count, double cycles) {
    run_job(task, context, count, cycles, MAX_CHUNKS_PER_THREAD);
}

void pg_parallel_evenly(pg_task task, const void *context, int64_t count, double cycles) {
    run_job(task, context, count, cycles, 1);
}
