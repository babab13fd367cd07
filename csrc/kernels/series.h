/* Several kernels for one call from Python, which costs more than a small kernel does. */

static int kernel_series(const void *arguments, char *const *data) {
    const pg_series_plan *plan = arguments;
    _Alignas(64) char blocks[2][PG_SERIES_BYTES];
    int status = PG_OK;
    for (int64_t i = 0; i < plan->count && status == PG_OK; i++) {
        pg_step step = plan->steps[i];
        char *out = step.out < 0 ? blocks[~step.out] : data[step.out];
        char *in = step.in < 0 ? blocks[~step.in] : data[step.in];
        status = (*(const pg_kernel *)step.plan)(step.plan, (char *[]){out + step.out_offset, in});
    }
    return status;
}
