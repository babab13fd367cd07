/* Cholesky and LU and their uses, small QR, and the matrix exponential, for stacks of matrices.
 *
 * Cholesky and LU do one half of the columns, update the other half, and then do that. */

#define CHOLESKY_COLS 12 /* the most that are factored an element at a time */
#define LU_COLS 8

INLINE void load_matrix(real *to, matrix from, int64_t rows, int64_t cols) {
    if (rows * cols > 16) return copy_matrix(to, cols, from, rows, cols, cols);
    for (int64_t i = 0; i < rows; i++) /* a scalar load would wait for a masked store */
        for (int64_t j = 0; j < cols; j++) *(volatile real *)to++ = *matrix_from(from, i, j).data;
}

INLINE int cholesky_by_elements(real *x, int64_t row, int64_t n) {
    for (int64_t j = 0; j < n; j++)
        for (int64_t i = j; i < n; i++) {
            real rest = x[i * row + j];
            for (int64_t k = 0; k < j; k++) rest -= x[i * row + k] * x[j * row + k];
            if (i == j && rest <= 0) return 0;
            x[i * row + j] = i == j ? BY_WIDTH(sqrtf, sqrt)(rest) : rest / x[j * row + j];
        }
    return 1;
}

/* Returns whether x is positive definite. It leaves any values above the diagonal. */
static int factor_cholesky(real *x, int64_t row, int64_t n) {
    if (n == 3) return cholesky_by_elements(x, row, 3); /* unrolled */
    if (n <= CHOLESKY_COLS) return cholesky_by_elements(x, row, n);
    int64_t half = first_half(n), rest = n - half;
    matrix below = {x + half * row, row, 1}, corner = matrix_from(below, 0, half);
    if (!factor_cholesky(x, row, half)) return 0;
    solve_in_blocks((matrix){x, row, 1}, transposed(below), half, rest, PG_LOWER);
    subtract_product(corner, below, transposed(below), rest, rest, half, 1);
    return factor_cholesky((real *)corner.data, row, rest);
}

INLINE void swap_rows(real *x, int64_t cols, int64_t i, int64_t other) {
    if (i == other) return;
    real *a = x + i * cols, *b = x + other * cols;
    int64_t j = 0;
    for (; j + LANES <= cols; j += LANES) {
        vec held = v_load(a + j);
        v_store(a + j, v_load(b + j)), v_store(b + j, held);
    }
    unrolled_for (int left = 1; left < LANES; left++, j++) {
        if (j == cols) break;
        real held = a[j];
        a[j] = b[j], b[j] = held;
    }
}

/* As an integer, a magnitude keeps its order, and NaN is the greatest. */
INLINE real_bits magnitude_bits(real x) { return ((bits)v_abs(v_all(x)))[0]; }

INLINE void lu_by_elements(real *x, int64_t n, int64_t first, int64_t cols) {
    for (int64_t j = first; j < first + cols; j++) {
        int64_t best = j;
        real_bits greatest = 0;
        for (int64_t i = j; i < n; i++)
            if (magnitude_bits(x[i * n + j]) > greatest)
                greatest = magnitude_bits(x[i * n + j]), best = i;
        x[n * n + j] = (real)best;
        swap_rows(x, n, j, best);
        if (!greatest) continue;
        const real *pivot = x + j * n + j;
        for (real *at = x + (j + 1) * n + j; at < x + n * n; at += n) {
            real factor = *at /= *pivot;
            unrolled_for (int k = 1; k < LU_COLS; k++) {
                if (j + k == first + cols) break;
                at[k] -= factor * pivot[k];
            }
        }
    }
}

/* Factors some columns, from their diagonal down. It swaps whole rows. */
static void factor_lu(real *x, int64_t n, int64_t first, int64_t cols) {
    if (n == 3) return lu_by_elements(x, 3, 0, 3); /* unrolled */
    if (cols <= LU_COLS) return lu_by_elements(x, n, first, cols);
    int64_t half = first_half(cols), rest = cols - half;
    matrix corner = {x + first * n + first, n, 1}, right = matrix_from(corner, 0, half);
    factor_lu(x, n, first, half);
    solve_in_blocks(corner, right, half, rest, PG_LOWER | PG_UNIT);
    subtract_product(matrix_from(right, half, 0), matrix_from(corner, half, 0), right,
                     n - first - half, rest, half, 0);
    factor_lu(x, n, first + half, rest);
}

/* One matrix of a batch, and its contiguous result. */
typedef struct {
    real *out, *work;
    matrix a, b;
    int64_t rows, n, cols, result_size;
    int option;
} matrix_problem;

static void one_cholesky(const matrix_problem *p) {
    int64_t n = p->n;
    load_matrix(p->out, p->a, n, n);
    int is_definite = factor_cholesky(p->out, n, n);
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = is_definite ? i + 1 : 0; j < n; j += LANES)
            v_store_upto(p->out + i * n + j, v_all(0), n - j);
}

/* A pivot is 0 if it is less than the rounding of its terms, as in [[1, 2, 3], [4, 5, 6], [7, 8,
 * 9]]. Large or float32 matrices meet such pivots by chance, and their solutions are still of use.
 */
INLINE void drop_rounding_errors(real *x, int64_t n) {
    for (int64_t j = 1; j < n; j++) {
        double terms = 0;
        for (int64_t k = 0; k < j; k++) terms += fabs(x[j * n + k] * x[k * n + j]);
        if (fabs(x[j * n + j]) < terms * 0x1p-53) x[j * n + j] = 0;
    }
}

static void one_lu(const matrix_problem *p) {
    load_matrix(p->out, p->a, p->n, p->n);
    factor_lu(p->out, p->n, 0, p->n);
    if (p->n <= LU_COLS && REAL_BITS == 64) drop_rounding_errors(p->out, p->n);
}

static void solve_result(const matrix_problem *p, matrix t, int flags) {
    solve_in_place(t, (matrix){p->out, p->cols, 1}, p->n, p->cols, flags);
}

static void one_solve_triangular(const matrix_problem *p) {
    load_matrix(p->out, p->b, p->n, p->cols);
    solve_result(p, p->a, p->option);
}

INLINE int64_t swapped_with(const matrix_problem *p, int64_t i) {
    return (int64_t)*matrix_from(p->a, p->n, i).data;
}

/* Multiplies by Pᵀ L⁻ᵀ. */
static void finish_transposed(const matrix_problem *p) {
    solve_result(p, transposed(p->a), PG_UNIT);
    for (int64_t i = p->n - 1; i >= 0; i--) swap_rows(p->out, p->cols, i, swapped_with(p, i));
}

static void one_lu_solve(const matrix_problem *p) {
    load_matrix(p->out, p->b, p->n, p->cols);
    if (p->option) {
        solve_result(p, transposed(p->a), PG_LOWER);
        return finish_transposed(p);
    }
    for (int64_t i = 0; i < p->n; i++) swap_rows(p->out, p->cols, i, swapped_with(p, i));
    solve_result(p, p->a, PG_LOWER | PG_UNIT);
    solve_result(p, p->a, 0);
}

INLINE int parity(const matrix_problem *p) {
    int sign = 1;
    for (int64_t i = 0; i < p->n; i++) sign = swapped_with(p, i) == i ? sign : -sign;
    return sign;
}

/* The product's exponent is kept apart, so that only the result can overflow. */
static real determinant(const matrix_problem *p, enum pg_determinant part) {
    double product = parity(p);
    int exponent = 0;
    for (int64_t i = 0; i < p->n; i++) {
        double pivot = *matrix_from(p->a, i, i).data, next = product * pivot;
        if (!isnormal(next) && isfinite(product) && isfinite(pivot)) {
            int powers[2];
            next = frexp(product, powers) * frexp(pivot, powers + 1);
            exponent += powers[0] + powers[1];
        }
        product = next;
    }
    if (part == PG_LOG) return (real)(log(fabs(product)) + exponent * M_LN2);
    if (product == 0) return 0;
    if (part == PG_SIGN) return product > 0 ? 1 : product < 0 ? -1 : NAN;
    return (real)(exponent ? ldexp(product, exponent) : product);
}

static void one_determinant(const matrix_problem *p) { *p->out = determinant(p, p->option); }

/* The cofactors of U are det U⁻ᵀ. If det is 0, they grow by a row at a time, with no division. */
static void one_cofactors(const matrix_problem *p) {
    int64_t n = p->n;
    real *x = p->out, det = determinant(p, PG_VALUE), minor = (real)parity(p);
    memset(x, 0, (size_t)(n * n * REAL_BYTES));
    if (isnormal(det)) {
        for (int64_t i = 0; i < n; i++) x[i * n + i] = det;
        solve_result(p, transposed(p->a), PG_LOWER);
        return finish_transposed(p);
    }
    for (int64_t i = 0; i < n; i++) {
        real pivot = *matrix_from(p->a, i, i).data;
        for (int64_t k = 0; k < i; k++) {
            real above = *matrix_from(p->a, k, i).data;
            for (int64_t j = 0; j <= k; j++)
                x[i * n + j] -= above * x[k * n + j], x[k * n + j] *= pivot;
        }
        x[i * n + i] = minor, minor *= pivot;
    }
    finish_transposed(p);
}

/* A Householder reflection, 1 - tau v vᵀ, with LAPACK's signs. It turns a column into (beta, 0...).
 */
typedef struct {
    real v[PG_QR_ROWS], tau, beta;
} reflection;

INLINE void find_reflection(reflection *h, const real *column, int64_t step, int64_t rows) {
    double first = *column, scale = 0, squares = 0;
    for (int64_t i = 1; i < rows; i++)
        scale = fabs(column[i * step]) > scale ? fabs(column[i * step]) : scale;
    h->tau = 0, h->beta = *column;
    if (scale == 0) return;
    scale = fabs(first) > scale ? fabs(first) : scale; /* so that no square overflows */
    for (int64_t i = 0; i < rows; i++) {
        double scaled = column[i * step] / scale;
        squares += scaled * scaled;
    }
    double beta = -copysign(scale * sqrt(squares), first);
    h->tau = (real)(1 - first / beta), h->beta = (real)beta, h->v[0] = 1;
    for (int64_t i = 1; i < rows; i++) h->v[i] = (real)(column[i * step] / (first - beta));
}

/* Reflects x from its row j down, and from the vector that holds its column j on. */
INLINE void reflect(const reflection *h, real *x, int64_t width, int64_t rows, int64_t j) {
    if (h->tau == 0) return;
    for (real *top = x + j * width + j / LANES * LANES; top < x + (j + 1) * width; top += LANES) {
        vec sum = v_all(0);
        for (int64_t i = 0; i < rows - j; i++)
            sum = v_fma(v_all(h->v[i]), v_load(top + i * width), sum);
        sum *= -h->tau;
        for (int64_t i = 0; i < rows - j; i++)
            v_store(top + i * width, v_fma(v_all(h->v[i]), sum, v_load(top + i * width)));
    }
}

static void one_qr_into_b(const matrix_problem *p) {
    int64_t rows = p->rows, n = p->n, q_cols = p->result_size / rows, width = round_up(n, LANES);
    real *x = (real *)pg_scratch();
    reflection *h = (reflection *)(x + PG_QR_ROWS * PG_QR_ROWS);
    copy_matrix(x, width, p->a, rows, n, width);
    vec zeros = v_all(0); /* or NaN, if a value is not finite */
    for (int64_t at = 0; at < rows * width; at += LANES) zeros += v_load(x + at) * 0;
    int is_finite = !v_any(zeros != zeros);
    for (int64_t j = 0; j < n; j++) {
        find_reflection(h + j, x + j * width + j, width, rows - j);
        reflect(h + j, x, width, rows, j);
    }
    for (int64_t i = 0; i < q_cols; i++)
        for (int64_t j = 0; j < n; j++)
            *(real *)matrix_from(p->b, i, j).data = !is_finite ? NAN
                                                    : j < i    ? 0
                                                    : j == i   ? h[j].beta
                                                               : x[i * width + j];

    width = round_up(q_cols, LANES);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < width; j += LANES) {
            vec unit = v_flag(v_first_lanes(i - j + 1) & ~v_first_lanes(i - j));
            v_store(x + i * width + j, is_finite ? unit : v_all(NAN));
        }
    for (int64_t j = n - 1; j >= 0; j--) reflect(h + j, x, width, rows, j);
    copy_matrix(p->out, q_cols, (matrix){x, width, 1}, rows, q_cols, q_cols);
}

/* In the exponential, each matrix is followed by its derivative, if a direction is given. */

#define TAYLOR_BLOCKS BY_WIDTH(3, 5) /* of four terms: 1 / 12! and 1 / 20! round to nothing */
#define MOST_DOUBLINGS                                                                             \
    BY_WIDTH(24, 200) /* so that no fourth power that matters has underflowed                      \
                       */
#define EXP_MATRICES 6

/* c = a b, or c += a b. */
static void multiply_duals(const matrix_problem *p, real *c, real *a, real *b, int adds) {
    int64_t n = p->n, d = n * n;
    pg_matmul_plan plan;
    plan.epilogue = NULL, plan.consumer = NULL, plan.in_bfloat16 = plan.batch_ndim = 0;
    plan.a_col = plan.b_col = 1;
    plan.rows = plan.cols = plan.depth = plan.a_row = plan.b_row = plan.addend_row = n;
    real *products[3][4] = {{c, a, b, c}, {c + d, a + d, b, c + d}, {c + d, a, b + d, c + d}};
    for (int i = 0; i < (p->b.data ? 3 : 1); i++) {
        plan.has_addend = adds || i == 2;
        kernel_matmul(&plan, (char **)products[i]); /* a square product allocates nothing */
    }
}

/* The e for which the greatest Σ |x| of a row is just under 2^e. For NaN or inf it is INT32_MAX. */
static int norm_exponent(const real *x, int64_t n) {
    double norm = MIN_NORMAL;
    for (int64_t i = 0; i < n; i++) {
        double sum = 0;
        for (int64_t j = 0; j < n; j++) sum += fabs(x[i * n + j]);
        if (!isfinite(sum)) return INT32_MAX;
        norm = sum > norm ? sum : norm;
    }
    return ilogb(norm) + 1;
}

static void scale_by_two(real *x, int64_t count, int64_t exponent) {
    real factor = (real)ldexp(1, (int)exponent);
    for (int64_t i = 0; i < count; i++) x[i] *= factor;
}

/* Halves x until its Taylor series is short, and squares the sum as many times. */
static void one_matrix_exp(const matrix_problem *p) {
    int64_t n = p->n, size = n * n * (p->b.data ? 2 : 1);
    real *x = p->work, *x2 = x + size, *x3 = x2 + size, *x4 = x3 + size;
    real *sum = x4 + size, *next = sum + size, *spare;
    load_matrix(x, p->a, n, n);
    if (p->b.data) load_matrix(x + n * n, p->b, n, n);
    int64_t squarings = most(norm_exponent(x, n), 0);
    if (squarings == INT32_MAX) {
        for (int64_t i = 0; i < n * n; i++) p->out[i] = NAN;
        return;
    }
    if (squarings) scale_by_two(x, size, -squarings);
    multiply_duals(p, x2, x, x, 0), multiply_duals(p, x3, x2, x, 0);
    multiply_duals(p, x4, x2, x2, 0);

    /* The norms of powers can be far less than the norm suggests, and a squaring costs accuracy. */
    int64_t doublings = least(squarings, MOST_DOUBLINGS);
    if (doublings)
        doublings = least(doublings, least(-norm_exponent(x3, n) / 3, -norm_exponent(x4, n) / 4));
    for (int k = 0; k < 4 && doublings > 0; k++)
        scale_by_two(x + k * size, size, (k + 1) * doublings);
    squarings -= most(doublings, 0);

    double factorial = 1;
    real terms[4 * TAYLOR_BLOCKS];
    unrolled_for (int k = 0; k < 4 * TAYLOR_BLOCKS; factorial *= ++k)
        terms[k] = (real)(1 / factorial);
    for (int block = TAYLOR_BLOCKS - 1; block >= 0; block--) { /* Horner's rule, in x⁴ */
        const real *c = terms + 4 * block;
        for (int64_t i = 0; i < size; i++) next[i] = c[3] * x3[i] + c[2] * x2[i] + c[1] * x[i];
        for (int64_t i = 0; i < n; i++) next[i * n + i] += c[0];
        if (block < TAYLOR_BLOCKS - 1) multiply_duals(p, next, x4, sum, 1);
        spare = sum, sum = next, next = spare;
    }
    for (; squarings > 0; squarings--, spare = sum, sum = next, next = spare)
        multiply_duals(p, next, sum, sum, 0);
    memcpy(p->out, sum + size - n * n, (size_t)(n * n * REAL_BYTES));
}

typedef struct {
    const pg_linalg_plan *plan;
    char *const *data;
    void (*solve_one)(const matrix_problem *);
    int64_t work_size; /* in elements */
    int *status;
} linalg_job;

INLINE matrix matrix_at(const pg_linalg_plan *plan, const char *data, const pg_stack *x,
                        int64_t index) {
    int64_t offset = offset_of(index, plan->batch_ndim, plan->batch_shape, x->batch);
    return (matrix){(const real *)data + offset, x->row, x->col};
}

static void each_matrix(const void *context, int64_t begin, int64_t end) {
    const linalg_job *job = context;
    const pg_linalg_plan *plan = job->plan;
    matrix_problem p = {.rows = plan->rows,
                        .n = plan->n,
                        .cols = plan->cols,
                        .result_size = plan->result_size,
                        .option = plan->option};
    if (job->work_size && !(p.work = pg_allocate(job->work_size * REAL_BYTES)))
        return __atomic_store_n(job->status, PG_NO_MEMORY, __ATOMIC_RELAXED);
    for (int64_t i = begin; i < end; i++) {
        p.out = (real *)job->data[0] + i * plan->result_size;
        p.a = matrix_at(plan, job->data[1], &plan->a, i);
        if (plan->has_b) p.b = matrix_at(plan, job->data[2], &plan->b, i);
        job->solve_one(&p);
    }
    free(p.work);
}

/* Threads share a batch by its matrices, or else share the blocks of its only one. */
#define LINALG_KERNEL(name, products, work_matrices)                                               \
    static int kernel_##name(const void *arguments, char *const *data) {                           \
        const pg_linalg_plan *plan = arguments;                                                    \
        int status = PG_OK;                                                                        \
        int64_t area = plan->n * plan->n;                                                          \
        double cycles = 40 + (products) * (double)(area + 16) * (4 + (double)plan->cols / LANES);  \
        linalg_job job = {plan, data, one_##name, (work_matrices)*area, &status};                  \
        pg_parallel(each_matrix, &job, plan->count, cycles *(double)plan->count);                  \
        return status;                                                                             \
    }
LINALG_KERNEL(cholesky, 0.5, 0)
LINALG_KERNEL(lu, 1, 0)
LINALG_KERNEL(solve_triangular, 0.5, 0)
LINALG_KERNEL(lu_solve, 1, 0)
LINALG_KERNEL(determinant, 0, 0)
LINALG_KERNEL(cofactors, 1, 0)
LINALG_KERNEL(qr_into_b, 2, 0)
LINALG_KERNEL(matrix_exp, 8, (1 + plan->has_b) * EXP_MATRICES)

static int kernel_qr(const void *plan, char *const *data) {
    return kernel_qr_into_b(plan, (char *[]){data[0], data[2], data[1]});
}

static int kernel_check_pivots(const void *arguments, char *const *data) {
    const pg_linalg_plan *plan = arguments;
    for (int64_t index = 0; index < plan->count; index++) {
        matrix x = matrix_at(plan, data[0], &plan->a, index);
        for (int64_t i = 0; i < plan->n; i++)
            if (*matrix_from(x, i, i).data == 0) return PG_OUT_OF_RANGE;
    }
    return PG_OK;
}
