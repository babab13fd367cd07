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
    consumer update; /* its arrays are the parameter and its state */
    update_rule rule;
    int64_t count;
    const real *gradient;
    real *penalty;
    consume_function unpenalized;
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
                          const real *gradient, int64_t n) {
    vec weight = v_load_upto(arrays[0] + i, n), g = v_load_upto(gradient, n) * r->sign,
        state[3] = {{0}};
    if (r->weight_decay != 0) g = v_fma(weight, v_all(r->weight_decay), g);
    unrolled_for (int s = 0; s < 3; s++)
        if (r->used[s]) state[s] = v_load_upto(arrays[s + 1] + i, n);
    vec direction = step(r, g, state);
    unrolled_for (int s = 0; s < 3; s++)
        if (r->used[s]) v_store_upto(arrays[s + 1] + i, state[s], n);
    v_store_upto(arrays[0] + i, v_fma(direction, v_all(-r->lr), weight * r->shrink), n);
}

INLINE void update_part(step_function step, update_rule rule, const consumer *job,
                        const finished_part *given) {
    real *arrays[4];
    memcpy(arrays, job->arrays, sizeof arrays);
    finished_part part = *given;
    for (int64_t i = 0; i < part.rows; i++, part.at += part.stride, part.values += part.row) {
        int64_t j = 0;
        for (; j + LANES <= part.cols; j += LANES)
            update_vector(step, &rule, arrays, part.at + j, part.values + j, LANES);
        if (j < part.cols)
            update_vector(step, &rule, arrays, part.at + j, part.values + j, part.cols - j);
    }
}

INLINE update_rule rule_of(const consumer *job) { return ((const update_job *)job)->rule; }

static void sgd_update(const consumer *job, const finished_part *part) {
    update_part(sgd_step, rule_of(job), job, part);
}
static void adam_update(const consumer *job, const finished_part *part) {
    update_rule rule = rule_of(job), plain = rule;
    /* As constants, the usual options leave the loop, which then waits only for the divider. */
    plain.option = plain.used[2] = 0, plain.used[0] = plain.used[1] = 1;
    plain.weight_decay = 0, plain.sign = 1;
    if (rule.option || rule.weight_decay != 0 || rule.sign != 1)
        update_part(adam_step, rule, job, part);
    else update_part(adam_step, plain, job, part);
}
static void rmsprop_update(const consumer *job, const finished_part *part) {
    update_part(rmsprop_step, rule_of(job), job, part);
}
static void adadelta_update(const consumer *job, const finished_part *part) {
    update_part(adadelta_step, rule_of(job), job, part);
}
static void adamax_update(const consumer *job, const finished_part *part) {
    update_part(adamax_step, rule_of(job), job, part);
}
static void nadam_update(const consumer *job, const finished_part *part) {
    update_part(nadam_step, rule_of(job), job, part);
}

static void update_chunks(const void *context, int64_t begin, int64_t end) {
    const update_job *job = context;
    int64_t at = begin * UPDATE_CHUNK, count = least(end * UPDATE_CHUNK, job->count) - at;
    float_mode mode = flush_subnormals();
    job->update.take(&job->update, &(finished_part){job->gradient + at, 0, 1, count, at, 0});
    restore_float_mode(mode);
}

/* The sum must round as it does on its own, which is with subnormals. */
static void penalize_and_update(const consumer *context, const finished_part *part) {
    const update_job *job = (const update_job *)context;
    pg_block gradient = {(real *)part->values, part->row, 1};
    pg_block weight = {context->arrays[0] + part->at, part->stride, 1};
    float_mode mode = current_float_mode();
    restore_float_mode(mode & ~(float_mode)FLUSHING);
    apply_add_product(part->rows, part->cols,
                      (pg_block[]){gradient, gradient, {job->penalty, 0, 0}, weight});
    restore_float_mode(mode);
    job->unpenalized(context, part);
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

/* `operands` are the gradient, the settings, the two factors and the penalty. */
static int multiply_and_update(const pg_update_plan *plan, update_job *job, char *const *operands) {
    pg_matmul_plan product = *plan->product;
    product.consumer = &job->update;
    if (plan->has_penalty) {
        job->penalty = (real *)operands[4];
        job->unpenalized = job->update.take, job->update.take = penalize_and_update;
    }
    return kernel_matmul(&product, (char *[]){operands[0], operands[2], operands[3], NULL, NULL});
}

static int run_updates(consume_function update,
                       update_rule (*next_rule)(const settings *, int64_t *), int cost,
                       const pg_update_plan *plan, char *const *data) {
    char *const *gradients = data + 5 * plan->parameters;
    const settings *s = (const settings *)gradients[plan->parameters];
    update_job job;
    int64_t steps_before = 0, steps_after = 0;
    float_mode mode = flush_subnormals(); /* once, as it takes longer than a small update */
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
        if (update == nadam_update) nadam_rule(&job.rule, s, *steps, (double *)data[4]);
        job.update = (consumer){update, {(real *)data[0]}, plan->keeps_gradient, cost};
        for (int k = 0; k < 3; k++)
            if (job.rule.used[k]) job.update.arrays[k + 1] = (real *)data[k + 2];
        if (plan->product)
            return restore_float_mode(mode), multiply_and_update(plan, &job, gradients);
        job.count = plan->sizes[i], job.gradient = (real *)gradients[i];
        if (job.count <= UPDATE_CHUNK)
            update(&job.update, &(finished_part){job.gradient, 0, 1, job.count, 0, 0});
        else
            pg_parallel(update_chunks, &job, ceil_div(job.count, UPDATE_CHUNK),
                        (double)job.count * cost / LANES);
    }
    restore_float_mode(mode);
    return PG_OK;
}

static int kernel_sgd(const void *plan, char *const *data) {
    return run_updates(sgd_update, sgd_rule, 4, plan, data);
}
static int kernel_adam(const void *plan, char *const *data) {
    return run_updates(adam_update, adam_rule, 12, plan, data);
}
static int kernel_rmsprop(const void *plan, char *const *data) {
    return run_updates(rmsprop_update, rmsprop_rule, 12, plan, data);
}
static int kernel_adagrad(const void *plan, char *const *data) {
    return run_updates(rmsprop_update, adagrad_rule, 12, plan, data);
}
static int kernel_adadelta(const void *plan, char *const *data) {
    return run_updates(adadelta_update, adadelta_rule, 12, plan, data);
}
static int kernel_adamax(const void *plan, char *const *data) {
    return run_updates(adamax_update, adam_rule, 12, plan, data);
}
static int kernel_nadam(const void *plan, char *const *data) {
    return run_updates(nadam_update, adam_rule, 12, plan, data);
}
static int kernel_radam(const void *plan, char *const *data) {
    return run_updates(adam_update, radam_rule, 12, plan, data);
}
static int kernel_sparse_adam(const void *plan, char *const *data) {
    return run_updates(adam_update, sparse_adam_rule, 12, plan, data);
}
