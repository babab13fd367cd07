/* Scalar code: a register machine whose instructions are the rows of function_table.h.
 *
 * An instruction costs about a twentieth of a kernel call. It computes one lane of the vector
 * function, so its bits are those that the kernel gives. A bool in a register is 0 or 1. */

#define INLINED_COST 6 /* a costlier function is called, which keeps this one small */

#define REGISTER(field) (*(real *)(registers + at[field]))
#define NEXT goto *labels[*(at += 5)]

static int kernel_scalar(const void *arguments, char *const *data) {
#define ROW(name, inputs, gives_bools, cost, expression) &&do_##name,
    static const void *const labels[] = {
        &&stop, &&constant, &&load, &&store, &&load_bool, &&store_bool,
#include "function_table.h"
    };
#undef ROW
    enum { OUT = 1, X, Y, Z };
    const int32_t *at = ((const pg_scalar_plan *)arguments)->code;
    char *registers = pg_scratch();
    goto *labels[*at];

#define ROW(name, inputs, gives_bools, cost, expression)                                           \
    do_##name : if (cost > INLINED_COST) {                                                         \
        apply_##name(1, 1,                                                                         \
                     (pg_block[]){{&REGISTER(OUT), 0, 1},                                          \
                                  {&REGISTER(X), 0, 0},                                            \
                                  {&REGISTER(Y), 0, 0},                                            \
                                  {&REGISTER(Z), 0, 0}});                                          \
    }                                                                                              \
    else {                                                                                         \
        vec value = value_of_##name(v_all(REGISTER(X)), v_all(REGISTER(Y)), v_all(REGISTER(Z)));   \
        REGISTER(OUT) = (gives_bools ? v_flag((bits)value) : value)[0];                            \
    }                                                                                              \
    NEXT;
#include "function_table.h"
#undef ROW

constant:
    memcpy(&REGISTER(OUT), at + X, sizeof(real));
    NEXT;
load:
    REGISTER(OUT) = *(const real *)(data[at[X]] + at[Y]);
    NEXT;
store:
    *(real *)(data[at[X]] + at[Y]) = REGISTER(OUT);
    NEXT;
load_bool:
    REGISTER(OUT) = data[at[X]][at[Y]] != 0;
    NEXT;
store_bool:
    data[at[X]][at[Y]] = REGISTER(OUT) != 0;
    NEXT;
stop:
    return PG_OK;
}
