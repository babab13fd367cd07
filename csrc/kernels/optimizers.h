/* Optimizer updates, each one pass over a parameter, its gradient and its state.
 * Settings and the step count are data, so a plan stays valid when they change. */

#define UPDATE_CHUNK 256

typedef struct {
    double lr, weight_decay, maximize, own[]; /* then the rule's own settings */
} settings;

/* What is the same for every element of one update. */
typedef struct {
    real sign, weight_decay, shrink, lr;
    real decay, gain, square_decay, square_gain, root_scale, eps, momentum, gradient_weight;
    int option;  /* Nesterov, AMSGrad or centered */
    int used[3]; /* which state arrays exist */
} update_rule;

typedef struct {
    update_rule rule;
    int64_t count;
    real *arrays[5]; /* the parameter, its state and its gradient */
} update_job;

/* A step function updates the state and returns the direction to move against. */
typedef vec (*step_function)(const update_rule *, vec gradient, vec *state);

/* State: velocity. */
INLINE vec sgd_step(const update_rule *r, vec g, vec *state) {
    if (!r->used[0]) return g;
    state[0] = v_fma(state[0], v_all(r->decay), g * r->gain);
    return r->option ? v_fma(state[0], v_all(r->momentum), g) : state[0];
}

/* State: mean, mean square, greatest mean square. */
INLINE vec adam_step(const update_rule *r, vec g, vec *state) {
    state[0] = v_fma(state[0], v_all(r->decay), g * r->gain);
    vec square = state[1] = v_fma(state[1], v_all(r->square_decay), g * r->square_gain * g);
    if (r->option) square = state[2] = v_max(state[2], square);
    return state[0] / v_fma(v_sqrt(square), v_all(r->root_scale), v_all(r->eps));
}

/* State: velocity, mean square, mean. */
INLINE vec rmsprop_step(const update_rule *r, vec g, vec *state) {
    vec variance = state[1] = v_fma(state[1], v_all(r->square_decay), g * r->square_gain * g);
    if (r->option) {
        state[2] = v_fma(state[2], v_all(r->square_decay), g * r->square_gain);
        variance = v_relu(v_fma(-state[2], state[2], variance)); /* rounding can push it below 0 */
    }
    vec direction = g / (v_sqrt(variance) + r->eps);
    return r->used[0] ? (state[0] = v_fma(state[0], v_all(r->momentum), direction)) : direction;
}

/* State: mean square of the steps, and of the gradients. */
INLINE vec adadelta_step(const update_rule *r, vec g, vec *state) {
    state[1] = v_fma(state[1], v_all(r->square_decay), g * r->square_gain * g);
    vec delta = v_sqrt(state[0] + r->eps) / v_sqrt(state[1] + r->eps) * g;
    state[0] = v_fma(state[0], v_all(r->square_decay), delta * r->square_gain * delta);
    return delta;
}

/* State: mean, greatest magnitude. */
INLINE vec adamax_step(const update_rule *r, vec g, vec *state) {
    state[0] = v_fma(state[0], v_all(r->decay), g * r->gain);
    state[1] = v_max(state[1] * r->square_decay, v_abs(g) + r->eps);
    return state[0] / state[1];
}

/* State: mean, mean square. The third array is one double, which `nadam_rule` keeps. */
INLINE vec nadam_step(const update_rule *r, vec g, vec *state) {
    state[0] = v_fma(state[0], v_all(r->decay), g * r->gain);
    state[1] = v_fma(state[1], v_all(r->square_decay), g * r->square_gain * g);
    return v_fma(state[0], v_all(r->momentum), g * r->gradient_weight) /
           v_fma(v_sqrt(state[1]), v_all(r->root_scale), v_all(r->eps));
}

INLINE void update_vector(step_function step, const update_rule *r, real *const *arrays, int64_t i,
                          int64_t n) {
    vec weight = v_load_upto(arrays[0] + i, n), g = v_load_upto(arrays[4] + i, n) * r->sign,
        state[3] = {{0}};
    if (r->weight_decay != 0) g = v_fma(weight, v_all(r->weight_decay), g);
    unrolled_for (int s = 0; s < 3; s++)
        if (r->used[s]) state[s] = v_load_upto(arrays[s + 1] + i, n);
    vec direction = step(r, g, state);
    unrolled_for (int s = 0; s < 3; s++)
        if (r->used[s]) v_store_upto(arrays[s + 1] + i, state[s], n);
    v_store_upto(arrays[0] + i, v_fma(direction, v_all(-r->lr), weight * r->shrink), n);
}

INLINE void update_chunks(step_function step, update_rule rule, const update_job *job,
                          int64_t begin, int64_t end) {
    real *arrays[5];
    memcpy(arrays, job->arrays, sizeof arrays);
    int64_t i = begin * UPDATE_CHUNK, stop = least(end * UPDATE_CHUNK, job->count);
    float_mode mode = flush_subnormals();
    for (; i + LANES <= stop; i += LANES) update_vector(step, &rule, arrays, i, LANES);
    if (i < stop) update_vector(step, &rule, arrays, i, stop - i);
    restore_float_mode(mode);
}

INLINE update_rule rule_of(const void *job) { return ((const update_job *)job)->rule; }

static void sgd_chunks(const void *job, int64_t begin, int64_t end) {
    update_chunks(sgd_step, rule_of(job), job, begin, end);
}
static void adam_chunks(const void *job, int64_t begin, int64_t end) {
    update_rule rule = rule_of(job), plain = rule;
    /* As constants, the usual options leave the loop, which then waits only for the divider. */
    plain.option = plain.used[2] = 0, plain.used[0] = plain.used[1] = 1;
    plain.weight_decay = 0, plain.sign = 1;
    if (rule.option || rule.weight_decay != 0 || rule.sign != 1)
        update_chunks(adam_step, rule, job, begin, end);
    else update_chunks(adam_step, plain, job, begin, end);
}
static void rmsprop_chunks(const void *job, int64_t begin, int64_t end) {
    update_chunks(rmsprop_step, rule_of(job), job, begin, end);
}
static void adadelta_chunks(const void *job, int64_t begin, int64_t end) {
    update_chunks(adadelta_step, rule_of(job), job, begin, end);
}
static void adamax_chunks(const void *job, int64_t begin, int64_t end) {
    update_chunks(adamax_step, rule_of(job), job, begin, end);
}
static void nadam_chunks(const void *job, int64_t begin, int64_t end) {
    update_chunks(nadam_step, rule_of(job), job, begin, end);
}

INLINE update_rule common_rule(const settings *s) {
    return (update_rule){.sign = s->maximize != 0 ? -1 : 1,
                         .weight_decay = (real)s->weight_decay,
                         .shrink = 1,
                         .lr = (real)s->lr};
}

/* Own settings: momentum, dampening, nesterov. The step count is that of steps with momentum. */
static update_rule sgd_rule(const settings *s, int64_t *steps) {
    update_rule r = common_rule(s);
    r.used[0] = s->own[0] != 0;
    int first = r.used[0] && ++*steps == 1; /* the velocity starts as the gradient */
    r.decay = r.momentum = (real)s->own[0];
    r.gain = first ? 1 : (real)(1 - s->own[1]);
    r.option = s->own[2] != 0;
    return r;
}

/* Own settings: beta1, beta2, eps, amsgrad, decoupled weight decay. */
static update_rule adam_rule(const settings *s, int64_t *steps) {
    double step = (double)++*steps, beta1 = s->own[0], beta2 = s->own[1];
    update_rule r = common_rule(s);
    r.lr = (real)(s->lr / (1 - pow(beta1, step)));
    r.decay = (real)beta1, r.gain = (real)(1 - beta1);
    r.square_decay = (real)beta2, r.square_gain = (real)(1 - beta2);
    r.root_scale = (real)(1 / sqrt(1 - pow(beta2, step)));
    r.eps = (real)s->own[2];
    r.used[0] = r.used[1] = 1;
    r.used[2] = r.option = s->own[3] != 0;
    if (s->own[4] != 0) r.shrink = (real)(1 - s->lr * s->weight_decay), r.weight_decay = 0;
    return r;
}

/* Own settings: alpha, eps, momentum, centered. */
static update_rule rmsprop_rule(const settings *s, int64_t *steps) {
    ++*steps;
    update_rule r = common_rule(s);
    r.square_decay = (real)s->own[0], r.square_gain = (real)(1 - s->own[0]);
    r.eps = (real)s->own[1];
    r.momentum = (real)s->own[2];
    r.used[0] = s->own[2] != 0, r.used[1] = 1;
    r.used[2] = r.option = s->own[3] != 0;
    return r;
}

/* Own settings: lr decay, eps. It is RMSprop that forgets nothing. */
static update_rule adagrad_rule(const settings *s, int64_t *steps) {
    update_rule r = common_rule(s);
    r.lr = (real)(s->lr / (1 + (double)(*steps)++ * s->own[0]));
    r.square_decay = r.square_gain = 1, r.eps = (real)s->own[1];
    r.used[1] = 1;
    return r;
}

/* Own settings: rho, eps. */
static update_rule adadelta_rule(const settings *s, int64_t *steps) {
    ++*steps;
    update_rule r = common_rule(s);
    r.square_decay = (real)s->own[0], r.square_gain = (real)(1 - s->own[0]);
    r.eps = (real)s->own[1];
    r.used[0] = r.used[1] = 1;
    return r;
}

/* Adam's settings, as for all the rules below. It adds eps before the root is scaled. */
static update_rule sparse_adam_rule(const settings *s, int64_t *steps) {
    update_rule r = adam_rule(s, steps);
    r.eps *= r.root_scale;
    return r;
}

static update_rule radam_rule(const settings *s, int64_t *steps) {
    update_rule r = sparse_adam_rule(s, steps);
    double step = (double)*steps, power = pow(s->own[1], step), limit = 2 / (1 - s->own[1]) - 1;
    double rho = limit - 2 * step * power / (1 - power);
    if (rho <= 5) r.root_scale = 0, r.eps = 1; /* so the divisor is 1 */
    else r.lr *= (real)sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho));
    return r;
}

/* Finishes Adam's rule for one parameter, as each has a product of momenta of its own.
 * One more setting: momentum decay. */
static void nadam_rule(update_rule *r, const settings *s, int64_t steps, double *product) {
    double now = s->own[0] * (1 - 0.5 * pow(0.96, (double)steps * s->own[5]));
    double next = s->own[0] * (1 - 0.5 * pow(0.96, (double)(steps + 1) * s->own[5]));
    *product *= now;
    if (*product < 0x1p-1022) *product = 0; /* as for the other state */
    r->lr = (real)s->lr;
    r->gradient_weight = (real)((1 - now) / (1 - *product));
    r->momentum = (real)(next / (1 - *product * next));
}

static int run_updates(pg_task task, update_rule (*next_rule)(const settings *, int64_t *),
                       int cost, const pg_update_plan *plan, char *const *data) {
    char *const *gradients = data + 5 * plan->parameters;
    const settings *s = (const settings *)gradients[plan->parameters];
    update_job job;
    int64_t steps_before = 0, steps_after = 0;
    for (int64_t i = 0; i < plan->parameters; i++, data += 5) {
        /* Parameters have nearly always taken equally many steps, and a rule costs two powers. */
        int64_t *steps = (int64_t *)data[1];
        if (i > 0 && *steps == steps_before) {
            *steps = steps_after;
        } else {
            steps_before = *steps;
            job.rule = next_rule(s, steps);
            steps_after = *steps;
        }
        if (task == nadam_chunks) nadam_rule(&job.rule, s, *steps, (double *)data[4]);
        job.count = plan->sizes[i];
        for (int k = 0; k < 4; k++) job.arrays[k] = (real *)data[k ? k + 1 : 0];
        job.arrays[4] = (real *)gradients[i];
        pg_parallel(task, &job, ceil_div(job.count, UPDATE_CHUNK),
                    (double)job.count * cost / LANES);
    }
    return PG_OK;
}

static int kernel_sgd(const void *plan, char *const *data) {
    return run_updates(sgd_chunks, sgd_rule, 4, plan, data);
}
static int kernel_adam(const void *plan, char *const *data) {
    return run_updates(adam_chunks, adam_rule, 12, plan, data);
}
static int kernel_rmsprop(const void *plan, char *const *data) {
    return run_updates(rmsprop_chunks, rmsprop_rule, 12, plan, data);
}
static int kernel_adagrad(const void *plan, char *const *data) {
    return run_updates(rmsprop_chunks, adagrad_rule, 12, plan, data);
}
static int kernel_adadelta(const void *plan, char *const *data) {
    return run_updates(adadelta_chunks, adadelta_rule, 12, plan, data);
}
static int kernel_adamax(const void *plan, char *const *data) {
    return run_updates(adamax_chunks, adam_rule, 12, plan, data);
}
static int kernel_nadam(const void *plan, char *const *data) {
    return run_updates(nadam_chunks, adam_rule, 12, plan, data);
}
static int kernel_radam(const void *plan, char *const *data) {
    return run_updates(adam_chunks, radam_rule, 12, plan, data);
}
static int kernel_sparse_adam(const void *plan, char *const *data) {
    return run_updates(adam_chunks, sparse_adam_rule, 12, plan, data);
}
