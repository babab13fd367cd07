/* And, or and xor of bools, a byte to a lane. Any byte but 0 is true, as it is to NumPy. */

static int kernel_logical(const void *arguments, char *const *data) {
    const pg_logical_plan plan = *(const pg_logical_plan *)arguments;
    char *out = data[0];
    const char *x = data[1], *y = data[2];
    if (plan.op == PG_AND)
        for (int64_t i = 0; i < plan.count; i++) out[i] = (x[i] != 0) & (y[i] != 0);
    else if (plan.op == PG_OR)
        for (int64_t i = 0; i < plan.count; i++) out[i] = (x[i] | y[i]) != 0;
    else
        for (int64_t i = 0; i < plan.count; i++) out[i] = (x[i] != 0) ^ (y[i] != 0);
    return PG_OK;
}
