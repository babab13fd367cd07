/* The worst error of each vectorized float32 function over all 2^32 inputs, under each ISA that
 * this CPU runs, against libm in float64. Arguments, if any, name the functions to measure. */
#include <stdio.h>

#include "../csrc/core.h"

#define LIMIT 4
#define CHUNK 2048
#define ISAS (PG_AVX512 + 1)

static double arctan(double x) { return atan(x); }
static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double silu(double x) { return x == -INFINITY ? 0 : x * sigmoid(x); }
static double softplus(double x) { return (x > 0 ? x : 0) + log1p(exp(-fabs(x))); }
static double elu(double x) { return x > 0 ? x : expm1(x); }
static double normal_cdf(double x) { return erfc(-x * M_SQRT1_2) / 2; }
static double gelu(double x) { return x == -INFINITY ? 0 : x * normal_cdf(x); }

#define EXACT(name) {#name, name}
static const struct {
    const char *name;
    double (*exact)(double);
} functions[] = {EXACT(exp),    EXACT(expm1),      EXACT(log),  EXACT(log1p),    EXACT(erf),
                 EXACT(tanh),   EXACT(sigmoid),    EXACT(silu), EXACT(softplus), EXACT(elu),
                 EXACT(gelu),   EXACT(normal_cdf), EXACT(sin),  EXACT(cos),      EXACT(tan),
                 EXACT(arctan), EXACT(sinh),       EXACT(cosh)};
static const char *const isa_names[ISAS] = {"portable", "neon", "avx2", "avx512"};

/* Infinity counts as the number after the greatest float. */
INLINE double clamped(double x) { return x > 0x1p128 ? 0x1p128 : x < -0x1p128 ? -0x1p128 : x; }

INLINE double error_in_ulp(float ours, double exact) {
    union {
        double value;
        int64_t bits;
    } per_ulp = {exact};
    int64_t exponent = most(-126, least(127, (per_ulp.bits >> 52 & 0x7ff) - 1023));
    per_ulp.bits = (1023 + 23 - exponent) << 52;
    double error = fabs(clamped(ours) - clamped(exact)) * per_ulp.value;
    return error == error ? error : (ours != ours) & (exact != exact) ? 0 : INFINITY;
}

/* Prints one row, and returns whether it is within the limit. */
static int measure(const char *name, double (*exact_at)(double)) {
    const pg_function *builds[ISAS];
    double worst[ISAS] = {0}, exact[CHUNK];
    float worst_at[ISAS] = {0}, x[CHUNK], ours[CHUNK], alpha = 1;
    for (int isa = 0; isa < ISAS; isa++)
        builds[isa] = pg_isa_available(isa) ? pg_find_function(isa, PG_FLOAT32, name) : NULL;

    for (uint64_t first = 0; first >> 32 == 0; first += CHUNK) {
        for (int i = 0; i < CHUNK; i++) memcpy(&x[i], &(uint32_t){first + i}, sizeof *x);
        for (int i = 0; i < CHUNK; i++) exact[i] = exact_at(x[i]);
        for (int isa = 0; isa < ISAS; isa++) {
            if (!builds[isa]) continue;
            builds[isa]->apply(1, CHUNK, (pg_block[]){{ours, 0, 1}, {x, 0, 1}, {&alpha, 0, 0}});
            int64_t worse = 0; /* rare, so first look in a loop that vectorizes */
            for (int i = 0; i < CHUNK; i++) worse += error_in_ulp(ours[i], exact[i]) > worst[isa];
            for (int i = 0; worse && i < CHUNK; i++) {
                double error = error_in_ulp(ours[i], exact[i]);
                if (error > worst[isa]) worst[isa] = error, worst_at[isa] = x[i];
            }
        }
    }

    int held = builds[PG_PORTABLE] != NULL;
    printf("%-10s", name);
    for (int isa = 0; isa < ISAS; isa++) {
        if (builds[isa]) printf("  %s %.2f at %-15.9g", isa_names[isa], worst[isa], worst_at[isa]);
        held &= worst[isa] <= LIMIT;
    }
    puts(held ? "" : "  MISSED");
    fflush(stdout);
    return held;
}

int main(int count, char **arguments) {
    int held = 1, measured = 0;
    for (size_t f = 0; f < sizeof functions / sizeof *functions; f++) {
        int wanted = count == 1;
        for (int i = 1; i < count; i++) wanted |= !strcmp(arguments[i], functions[f].name);
        if (wanted) held &= measure(functions[f].name, functions[f].exact), measured++;
    }
    if (measured < count - 1) fputs("some name is not that of a measured function\n", stderr);
    return !held || measured < count - 1;
}
