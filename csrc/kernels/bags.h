/* Reducing each bag of a table's rows, without gathering them first. */

typedef struct {
    const pg_bags_plan *plan;
    char *const *out;
    const real *table, *factors;
    const int64_t *index, *starts;
} bags_job;

INLINE int64_t bag_start(const bags_job *job, int64_t bag) {
    const pg_bags_plan *p = job->plan;
    if (!job->starts) return bag * (p->count / p->bags);
    return bag < p->starts ? job->starts[bag] : p->count;
}

static void sum_bags(const void *context, int64_t begin, int64_t end) {
    const bags_job job = *(const bags_job *)context;
    const pg_bags_plan p = *job.plan;
    for (int64_t bag = begin; bag < end; bag++) {
        int64_t first = bag_start(&job, bag), stop = bag_start(&job, bag + 1), members = 0;
        for (int64_t i = first; i < stop; i++) members += job.index[i] != p.padding;
        real share = p.mean ? 1 / (real)most(members, 1) : 1;
        for (int64_t j = 0; j < p.width; j += LANES) {
            vec total = {0};
            for (int64_t i = first; i < stop;) {
                vec sum = {0};
                for (int64_t piece_end = least(stop, i + SPILL_TERMS); i < piece_end; i++) {
                    if (job.index[i] == p.padding) continue;
                    vec row = v_load_upto(job.table + job.index[i] * p.width + j, p.width - j);
                    sum += job.factors ? row * job.factors[i] : row;
                }
                total += sum;
            }
            v_store_upto((real *)job.out[0] + bag * p.width + j, total * share, p.width - j);
        }
        for (int64_t i = first; job.out[1] && i < (bag + 1 < p.bags ? stop : p.count); i++) {
            ((int64_t *)job.out[1])[i] = bag;
            ((real *)job.out[2])[i] = i < stop && job.index[i] != p.padding ? share : 0;
        }
    }
}

static void argmax_bags(const void *context, int64_t begin, int64_t end) {
    const bags_job job = *(const bags_job *)context;
    const pg_bags_plan p = *job.plan;
    for (int64_t bag = begin; bag < end; bag++)
        for (int64_t j = 0, first = bag_start(&job, bag); j < p.width; j += LANES) {
            vec top = {0};
            bits place = ~(bits){0};
            for (int64_t i = first, stop = bag_start(&job, bag + 1); i < stop; i++) {
                if (job.index[i] == p.padding) continue;
                vec row = v_load_upto(job.table + job.index[i] * p.width + j, p.width - j);
                bits wins = (place < 0) | (~(row <= top) & (top == top)); /* the first NaN stays */
                top = v_select(wins, row, top);
                place = (wins & (real_bits)(i - first)) | (~wins & place);
            }
            int64_t *out = (int64_t *)job.out[0] + bag * p.width + j;
            for (int k = 0; k < least(LANES, p.width - j); k++)
                out[k] = place[k] < 0 ? -1 : job.index[first + place[k]];
        }
}

/* Checks every index and start before any is used. */
static int run_bags(pg_task task, const pg_bags_plan *p, char *const *data) {
    bags_job job = {
        p, data, (real *)data[3], (real *)data[6], (int64_t *)data[4], (int64_t *)data[5]};
    int64_t outside = bag_start(&job, 0) != 0 || bag_start(&job, p->bags) > p->count;
    for (int64_t i = 0; i < p->count; i++)
        outside |= (job.index[i] < 0) | (job.index[i] >= p->rows);
    for (int64_t bag = 0; bag < p->bags; bag++)
        outside |= bag_start(&job, bag) > bag_start(&job, bag + 1);
    if (outside) return PG_OUT_OF_RANGE;
    pg_parallel(task, &job, p->bags,
                (double)((p->count + p->bags) * ceil_div(p->width, LANES)) * 6);
    return PG_OK;
}

static int kernel_sum_bags(const void *plan, char *const *data) {
    return run_bags(sum_bags, plan, data);
}

static int kernel_argmax_bags(const void *plan, char *const *data) {
    return run_bags(argmax_bags, plan, data);
}
