/* Scalar code: a register machine whose instructions are the rows of function_table.h.
 *
 * An instruction costs about a twentieth of a kernel call. It computes one lane of the vector
 * function, so its bits are those that the kernel gives. A bool in a register is 0 or 1. */

/* A chain of instructions would wait for each store to reach the next load. So a cheap function has
 * a variant for each input, which takes that one from the result before. An opcode is 4 times its
 * number, plus 1, 2 or 3 for those variants. */
#define MAX_CHAINED_COST 5

#define REGISTER(field) (*(real *)(registers + at[field]))
#define INPUT(field, variant) (field == variant + 1 ? last : v_all(REGISTER(field)))
#define NEXT goto *labels[*(at += 5)]

static int kernel_scalar(const void *arguments, char *const *data) {
#define ONE(label) &&label, NULL, NULL, NULL,
#define ROW(name, inputs, gives_bools, cost, expression)                                           \
    &&do_##name##_0, &&do_##name##_1, &&do_##name##_2, &&do_##name##_3,
    static const void *const labels[] = {
        ONE(stop) ONE(constant) ONE(load) ONE(store) ONE(load_bool) ONE(store_bool)
#include "function_table.h"
    };
#undef ROW
    enum { OUT = 1, X, Y, Z };
    const int32_t *at = ((const pg_scalar_plan *)arguments)->code;
    char *registers = pg_scratch();
    vec last = {0}; /* in every lane */
    goto *labels[*at];

#define VARIANT(name, inputs, gives_bools, cost, variant)                                          \
    do_##name##_##variant : if (variant == 0 || (variant <= inputs && cost <= MAX_CHAINED_COST)) { \
        last = value_of_##name(INPUT(X, variant), INPUT(Y, variant), INPUT(Z, variant));           \
        if (gives_bools) last = v_flag((bits)last);                                                \
        REGISTER(OUT) = last[0];                                                                   \
        NEXT;                                                                                      \
    }
#define ROW(name, inputs, gives_bools, cost, expression)                                           \
    VARIANT(name, inputs, gives_bools, cost, 3)                                                    \
    VARIANT(name, inputs, gives_bools, cost, 2)                                                    \
    VARIANT(name, inputs, gives_bools, cost, 1) /* one that is left out runs on to the next */     \
    VARIANT(name, inputs, gives_bools, cost, 0)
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
