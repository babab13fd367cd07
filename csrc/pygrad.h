/* The C core's whole interface. cffi reads this file too, so it has no includes or guards.
 *
 * A kernel call is a plan and a list of addresses. The plan holds all that follows from shapes
 * and dtypes, and Python builds it once; the addresses change from call to call, results first.
 * Strides count elements. Python has checked every shape before it builds a plan. */

#define PG_MAX_DIMS 8
#define PG_MAP_OPERANDS 4
#define PG_MAX_THREADS 256

enum pg_status { PG_OK, PG_NO_MEMORY, PG_OUT_OF_RANGE };
enum pg_isa { PG_PORTABLE, PG_NEON, PG_AVX2, PG_AVX512 };
enum pg_type {
    PG_FLOAT32, PG_FLOAT64, PG_BOOL, PG_INT8, PG_UINT8, PG_INT16, PG_UINT16,
    PG_INT32, PG_UINT32, PG_INT64, PG_UINT64
};

/* Every plan starts with the kernel that runs it. */
typedef int (*pg_kernel)(const void *plan, char *const *data);

/* Rows of values for an elementwise function. */
typedef struct {
    void *data;
    int64_t row;  /* elements from one row to the next */
    int64_t step; /* 1, or 0 where one value fills the row */
} pg_block;

/* A row of kernels/function_table.h. */
typedef struct {
    const char *name;
    void (*apply)(int64_t rows, int64_t cols, const pg_block *out_and_inputs);
    int inputs, gives_bools;
    int cost;   /* cycles per vector, roughly */
    int opcode; /* in scalar code */
} pg_function;

/* A row of common/integer_table.h. */
typedef struct {
    const char *name;
    void (*apply)(enum pg_type type, int64_t count, char *const *out_and_inputs);
    int gives_bools;
} pg_integer_function;

int pg_isa_available(enum pg_isa isa);
int pg_has_bfloat16(enum pg_isa isa); /* whether this CPU can multiply them in that build */
pg_kernel pg_find_kernel(enum pg_isa isa, enum pg_type type, const char *name);
const pg_function *pg_find_function(enum pg_isa isa, enum pg_type type, const char *name);
const pg_integer_function *pg_find_integer_function(const char *name);

/* Both return a pg_status. The first is the cheaper to call from Python. */
int pg_run(void *plan, char *out, char *a, char *b, char *c);
int pg_run_list(void *plan, char **data);

/* `calls` ends with 0. A call is its plan's address, the count of its operands, and for each a
 * slot and an offset: the operand is at bases[slot] + offset. The other fields start at zero. */
typedef struct {
    int64_t runs, best_time, trial_start;
    int tuning, trial, best_level;
    int64_t calls[];
} pg_program;

/* A program runs up to `steps` times, until a call fails or `seconds` have passed, and the count
 * of finished steps is left there. After each, a base moves on by its entry in `advance`. */
typedef struct {
    int64_t steps;
    double seconds;
    int64_t *nanoseconds; /* if not NULL, each call's time is added there */
    int64_t slots, advance[];
} pg_options;

/* Returns 0, or 4 * (the index of the call that failed) + its status. With no options it runs once.
 */
int64_t pg_run_program(pg_program *program, char **bases, pg_options *options);

void pg_set_threads(int count);
int pg_threads_for(double cycles); /* how many should share a job of about that length */

/* "loop": runs each loop's calls for each index in its grid. They are written as a program's are.
 * Slot 0 is address 0, slot 1 is an arena, and each later slot is a cursor into the data. */
typedef struct {
    int64_t operand, offset, steps[PG_MAX_DIMS]; /* in bytes */
    int alternates;                              /* it follows the index modulo 2 */
} pg_cursor;
typedef struct {
    int64_t iterations, ndim, grid[PG_MAX_DIMS], cursor_count;
    const pg_cursor *cursors;
    const int64_t *calls;
} pg_loop;
typedef struct {
    pg_kernel kernel;
    double cycles; /* an estimate if threads may share the iterations, and else 0 */
    int64_t arena_bytes, count;
    pg_loop loops[];
} pg_loop_plan;

/* "scalar": a register machine. An instruction sets register `out` to a function of registers x, y
 * and z, or else moves a value between `out` and byte y of operand x. A constant's bits are in x
 * and y. A register's number counts bytes. */
#define PG_REGISTER_BYTES 1048576
enum pg_opcode {
    PG_STOP, PG_CONSTANT, PG_LOAD, PG_STORE, PG_LOAD_BOOL, PG_STORE_BOOL, PG_FIRST_FUNCTION
};
typedef struct {
    pg_kernel kernel;
    int32_t code[]; /* opcode, out, x, y and z of each instruction */
} pg_scalar_plan;

/* "map": out = function(x, y, z), over at least two dimensions. "map_directly" is the same on one
 * thread, for at most three dimensions of operands that the function can use where they lie.
 * "map_integers" is "map" for an integer function, which computes in the type `working`. */
typedef struct {
    pg_kernel kernel;
    const pg_function *function;
    int ndim, operands;
    int64_t shape[PG_MAX_DIMS];
    int64_t strides[PG_MAP_OPERANDS][PG_MAX_DIMS];
    enum pg_type types[PG_MAP_OPERANDS];
    const pg_integer_function *integer_function;
    enum pg_type working;
} pg_map_plan;

/* "logical": out = x op y, for bools that have the same strides and no gaps. */
enum pg_logic { PG_AND, PG_OR, PG_XOR };
typedef struct {
    pg_kernel kernel;
    enum pg_logic op;
    int64_t count;
} pg_logical_plan;

/* "series": runs kernels of one input, in turn. A step names its result and its input by their
 * places in the data, or as -1 or -2, which are two blocks of PG_SERIES_BYTES. */
#define PG_SERIES_BYTES 8192
typedef struct {
    const void *plan;
    int out, in;
    int64_t out_offset; /* in bytes */
} pg_step;
typedef struct {
    pg_kernel kernel;
    int64_t count;
    pg_step steps[];
} pg_series_plan;

/* "matmul": out = epilogue(a b + addend, other). Data: out, a, b, addend, other.
 * `out` and `other` are contiguous; the addend may be `out` itself. With `in_bfloat16`, a and b
 * are rounded first, and each must be contiguous along one axis. */
typedef struct {
    pg_kernel kernel;
    const pg_function *epilogue; /* or NULL */
    int64_t rows, cols, depth; /* M, N and the inner dimension K */
    int64_t a_row, a_col, b_row, b_col;
    int has_addend;
    int64_t addend_row; /* 0 for a bias */
    int batch_ndim;
    int64_t batch_shape[PG_MAX_DIMS], a_batch[PG_MAX_DIMS], b_batch[PG_MAX_DIMS];
    int in_bfloat16;
    const struct pg_consumer *consumer; /* set only by C: see matmul_blocks.h */
} pg_matmul_plan;

/* For each of `count` matrices a, of n columns. Data: out, a, and a b of n rows if `has_b`.
 * "cholesky": the lower factor, or zeros if a is not positive definite.
 * "lu": L and U in one matrix, and below it, the row that was swapped with each in turn.
 * "solve_triangular": out = inverse(a) b, with `pg_triangle` flags as its option.
 * "matrix_exp": the exponential, or its derivative in the direction b.
 * "qr": for an a of `rows` rows, from n to PG_QR_ROWS. Data: Q, R, a; `b` describes R.
 * "check_pivots": refuses a 0 on the diagonal. Its only data is a.
 * For the rest, a is what "lu" gave. "lu_solve": its option transposes the matrix.
 * "determinant": its option is a `pg_determinant`. "cofactors": the determinant's gradient. */
#define PG_QR_ROWS 64
enum pg_triangle { PG_LOWER = 1, PG_UNIT = 2 };
enum pg_determinant { PG_VALUE, PG_SIGN, PG_LOG };
typedef struct {
    int64_t row, col, batch[PG_MAX_DIMS];
} pg_stack;
typedef struct {
    pg_kernel kernel;
    int64_t count, rows, n, cols, result_size; /* of one result */
    int option, has_b, batch_ndim;
    int64_t batch_shape[PG_MAX_DIMS];
    pg_stack a, b;
} pg_linalg_plan;

/* "sum", "prod", "max", "min": (outer, length, inner) -> (outer, inner), divided by `divisor`. */
typedef struct {
    pg_kernel kernel;
    int64_t outer, length, inner;
    double divisor;
} pg_reduce_plan;

/* Along the middle axis of (outer, length, inner), for values of some type. "reduce_integers": a
 * sum or a product has 64 bits. "accumulate_integers": running ones. "find_extreme": the int64
 * place of the first NaN, or else of the first max or min. "sort" and "argsort": stable, with NaN
 * last. */
enum pg_reduction { PG_SUM, PG_PROD, PG_MAX, PG_MIN };
typedef struct {
    pg_kernel kernel;
    int64_t outer, length, inner;
    enum pg_type type;
    enum pg_reduction op;
} pg_axis_plan;

/* "top_indices": the int64 places of the k least values in each row, in order, or of the greatest.
 * A tie goes to the lower place, and NaN is greatest. `type` is the kernel's, or an integer as
 * wide. */
typedef struct {
    pg_kernel kernel;
    int64_t rows, cols, k;
    int largest;
    enum pg_type type;
} pg_top_plan;

/* "multinomial". Data: int64 classes, float64 weights, float64 draws. With replacement those are
 * uniform, one for each sample. Without, they are exponential, one for each weight. */
typedef struct {
    pg_kernel kernel;
    int64_t rows, classes, samples;
    int replacement;
} pg_multinomial_plan;

/* "finish_moments": squares / divisor for each reduced slice of x, or its root. Data: out, x,
 * squares, and a mean unless `min_variance_ratio` is 0.
 * "restandardize". Data: out, mean, variance, scale; x. */
typedef struct {
    int ndim;
    int64_t shape[PG_MAX_DIMS], strides[PG_MAX_DIMS], out_strides[PG_MAX_DIMS];
} pg_axes;
typedef struct {
    pg_kernel kernel;
    int64_t groups, count;
    pg_axes across, within; /* from group to group, and through one */
    double divisor, eps;
    double min_variance_ratio; /* of the squares to the mean's square, for them to be trusted */
    int root;
} pg_moments_plan;

/* Of x (samples, groups, channels, inner), along its last two axes, with a weight and a bias for
 * each channel of each group.
 * "normalize": y, z, scale; x, weight, bias. All but x and y may be NULL.
 * "normalize_backward": dx, d weight, d bias; dy, z, scale, weight. The weight's gradient and the
 * bias's have a part for each `block` of samples. */
typedef struct {
    pg_kernel kernel;
    int64_t samples, groups, channels, inner, block;
    double eps;
} pg_norm_plan;

/* Of x (outer, channels, inner), for each channel. kernels/batch_norm.py describes the statistics.
 * "batch_norm": y, statistics, the batch's mean and variance; x, weight, bias, the given mean and
 * variance, an addend. Training has the batch's pair, and evaluation the given one.
 * "batch_norm_backward": d weight, d bias, dx; dy, x, statistics, weight.
 * The weight, the bias, the addend and dx may be NULL. */
typedef struct {
    pg_kernel kernel;
    int64_t outer, channels, inner;
    double eps;
    int training, has_relu;
} pg_batch_norm_plan;

/* "resample": from x (outer, length, inner) to y (outer, count, inner). Data: y, x, and the three
 * arrays of kernels/resampling.py's Taps. */
typedef struct {
    pg_kernel kernel;
    int64_t outer, length, count, inner;
} pg_resample_plan;

/* "softmax", "log_softmax": along the middle axis of (rows, cols, inner). "argmax", "argmin": along
 * each row, as an int64. */
typedef struct {
    pg_kernel kernel;
    int64_t rows, cols, inner;
} pg_softmax_plan;

/* "attention". Data: out, statistics; q, k, v, the mask or NULL, dropout's seed or NULL.
 * "attention_backward". Data: d q, d k, d v; those five inputs, out, statistics, d out.
 * kernels/attention.py gives the shapes. The rows of a result are contiguous. */
typedef struct {
    pg_kernel kernel;
    int64_t heads, queries, keys, width, value_width;
    int64_t parts; /* of d k and of d v */
    double scale, dropout;
    int is_causal, batch_ndim;
    int64_t batch_shape[PG_MAX_DIMS];
    pg_stack stacks[11]; /* one for each of the data */
} pg_attention_plan;

/* "cross_entropy". Data: loss, slope (d loss / d logits), logits, int64 labels.
 * Normalised logits may go without the slope. */
typedef struct {
    pg_kernel kernel;
    int64_t rows, cols, ignored_label;
    int mean, each_row; /* else the sum */
    int is_log_probs;     /* the logits are log-probabilities, and are used as they are */
} pg_cross_entropy_plan;

/* "check_range": refuses any value outside [low, high], and writes nothing.
 * "to_indices": int64 = x, of any type. It also refuses a value that is not whole. */
typedef struct {
    pg_kernel kernel;
    int64_t count;
    double low, high;
    int allow_nan, integers, has_ignored; /* integers are int64, and one may be ignored */
    int64_t ignored;
    enum pg_type type;
} pg_check_plan;

/* "slice_indices": `count` int64 places of start:stop in an axis, of which the last repeats to fill
 * them. It refuses a slice of another width. Data: out, int64 start, int64 stop. */
typedef struct {
    pg_kernel kernel;
    int64_t length, width, count;
} pg_slice_plan;

/* "sums_of_squares": a float64 for each array. "joint_norm": the float64 2-norm of all their
 * values. "pack": all their values. Data: out, the arrays. */
typedef struct {
    pg_kernel kernel;
    int only_finite; /* whether "pack" refuses NaN and inf */
    int64_t arrays;
    int64_t sizes[];
} pg_list_plan;

/* "take_rows": out[i] = x[index[i]], for any dtype. "add_rows": its adjoint. */
typedef struct {
    pg_kernel kernel;
    int64_t count, rows, row_bytes;
    int64_t lowest_index; /* -rows, or 0 where counting from the end is an error */
} pg_rows_plan;

/* "sum_bags", "argmax_bags". Data: the three results of kernels/bags.py; the table, the int64
 * index, the int64 starts or NULL for bags of one length, and a factor for each index or NULL. */
typedef struct {
    pg_kernel kernel;
    int64_t bags, count, starts, rows, width, padding;
    int mean;
} pg_bags_plan;

/* "take_elements": dense = x[key], for any dtype. Data: dense, x, the contiguous int64 indices.
 * "add_elements": x[key] += dense, and "put_elements": x[key] = dense. Data: x, dense, the indices.
 * An element of `dense` lies in x at `start`, plus `strides` for its own place, plus each index's
 * value times that index's `stride`. */
typedef struct {
    int64_t count, length, stride; /* its values; the axis of x that it picks from */
    int64_t steps[PG_MAX_DIMS];    /* through it, along each axis of `dense` */
} pg_index;
typedef struct {
    pg_kernel kernel;
    int ndim, indices, item_bytes;
    int integers; /* whether it adds those, of the kernel's width */
    int64_t size; /* of x, where it is added to */
    int64_t rows, start, shape[PG_MAX_DIMS], strides[PG_MAX_DIMS];
    pg_index index[PG_MAX_DIMS];
} pg_elements_plan;

/* Along the middle axis of (outer, length, inner). "cumsum", "cumprod": from either end.
 * "exclusive_product": the product of all the values but each one. */
typedef struct {
    pg_kernel kernel;
    int64_t outer, length, inner;
    int reverse;
} pg_running_plan;

/* "uniform": draws from [0, 1). "keep_mask": 1 / (1 - p) where that draw >= p, else 0.
 * "normal": from two draws each. "integers": int64 from low to low + range - 1.
 * "permutation": int64 0 to count - 1, shuffled. Data: out, the generator's state (uint64 key and
 * counter). "reserve": skips `count` draws, and gives a uint64 seed from which they can be made.
 * "reserved_keep_mask" takes that seed in place of the state. */
typedef struct {
    pg_kernel kernel;
    int64_t count, low;
    double p, range;
} pg_random_plan;

/* "recurrence". Data: states, gates; projection, first state, weight, bias, lengths.
 * "recurrence_backward". Data: d projection, d first state, d sums; d states, states, gates, weight,
 * lengths. What a cell or a call does not have is NULL. kernels/recurrence.py gives the shapes. */
enum pg_cell { PG_ELMAN, PG_LSTM, PG_GRU };
typedef struct {
    pg_kernel kernel;
    enum pg_cell cell;
    const pg_function *function; /* Elman's activation, or its gradient from (g, out) */
    int64_t steps, batch, width, state_width, sums_width;
    int reverse, keeps_gates;
} pg_recurrence_plan;

/* A window over x (batch, channels, in[0], in[1]) gives y (batch, out_channels, out[0], out[1]).
 * "convolve": y, x, w, bias. "convolve_to_input": x, y, w. "convolve_to_weight": w, x, y.
 * "max_pool": y, argmax, x. "pool": y, x, argmax. "unpool": x, y, argmax. */
typedef struct {
    pg_kernel kernel;
    int64_t batch, channels, out_channels, groups;
    int64_t in[2], out[2], window[2], stride[2], padding[2], dilation[2];
} pg_sliding_plan;

/* "sgd", "adam" and their kin, on several parameters. Data: for each, itself, its int64 step
 * count and three state arrays; then each one's gradient; then the float64 settings.
 * kernels/optimizers.h says what each rule keeps and reads.
 * With a `product`, there is one parameter, whose gradient is made here from the two factors that
 * follow the settings. Unless it `keeps_gradient`, that memory may be left with any values.
 * If it `has_penalty`, a number follows the factors, and the gradient gains that times the parameter. */
typedef struct {
    pg_kernel kernel;
    const pg_matmul_plan *product;
    int keeps_gradient, has_penalty;
    int64_t parameters;
    int64_t sizes[];
} pg_update_plan;

/* "perceptron". Data: weights, biases, float64 sums; if `l1` is not 0, the float64 total and
 * applied penalties; x's values, -y * sample_weight, int64 order, rates; and if x is sparse, its
 * int64 row starts and columns. kernels/perceptron.py says what these are. */
typedef struct {
    pg_kernel kernel;
    int64_t rows, features, outputs;
    int sparse, has_bias;
    double decay, l1;
} pg_perceptron_plan;
