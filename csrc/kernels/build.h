/* All the kernels, for the ISA and dtype that the including file in builds/ names. */
#include "../core.h"

#include ISA_HEADER

#include "../simd/vector.h"

#include "../simd/math.h"

/* Each file may use those above it. */
#include "matrix.h"
#include "functions.h"
#include "map.h"
#include "scalar.h"
#include "logical.h"
#include "series.h"
#include "matmul_tiles.h"
#include "matmul_dots.h"
#include "matmul_bfloat16.h"
#include "matmul_amx.h"
#include "matmul_sparse.h"
#include "matmul_blocks.h"
#include "matmul.h"
#include "matmul_stacks.h"
#include "triangular.h"
#include "linalg.h"
#include "cells.h"
#include "recurrence.h"
#include "frames.h"
#include "columns.h"
#include "indirect.h"
#include "patches.h"
#include "winograd.h"
#include "patch_convolution.h"
#include "convolution.h"
#include "pooling.h"
#include "optimizers.h"
#include "random.h"
#include "reduce.h"
#include "moments.h"
#include "norm.h"
#include "batch_norm.h"
#include "resample.h"
#include "running.h"
#include "top.h"
#include "partial_sums.h"
#include "rows.h"
#include "bags.h"
#include "elements.h"
#include "softmax.h"
#include "attention.h"
#include "attention_backward.h"
#include "checks.h"
#include "lists.h"
#include "perceptron.h"

#ifdef CLANG_TARGET_PUSHED
#pragma clang attribute pop
#endif

#define KERNEL(name) {#name, kernel_##name}
// clang-format off
static const pg_named_kernel kernels[] = {
    KERNEL(map), KERNEL(map_directly), KERNEL(logical), KERNEL(series),
    KERNEL(scalar), {"loop", pg_kernel_loop},
    {"matmul", kernel_matmul_or_stacks}, KERNEL(recurrence), KERNEL(recurrence_backward),
    KERNEL(convolve), KERNEL(convolve_to_input), KERNEL(convolve_to_weight),
    KERNEL(max_pool), KERNEL(pool), KERNEL(unpool), KERNEL(resample),
    KERNEL(sgd), KERNEL(adam), KERNEL(rmsprop), KERNEL(adagrad), KERNEL(adadelta), KERNEL(adamax),
    KERNEL(nadam), KERNEL(radam), KERNEL(sparse_adam), KERNEL(perceptron),
    KERNEL(uniform), KERNEL(keep_mask), KERNEL(normal), KERNEL(integers), KERNEL(permutation),
    KERNEL(sum), KERNEL(prod), KERNEL(max), KERNEL(min), KERNEL(argmax), KERNEL(argmin),
    KERNEL(finish_moments), KERNEL(restandardize), KERNEL(normalize), KERNEL(normalize_backward),
    KERNEL(batch_norm), KERNEL(batch_norm_backward),
    KERNEL(cumsum), KERNEL(cumprod), KERNEL(exclusive_product), KERNEL(top_indices),
    KERNEL(take_rows), KERNEL(add_rows), KERNEL(add_elements),
    KERNEL(sum_bags), KERNEL(argmax_bags),
#if REAL_BITS == 32
    KERNEL(take_elements), KERNEL(put_elements),
#endif
    KERNEL(softmax), KERNEL(log_softmax), KERNEL(cross_entropy),
    KERNEL(attention), KERNEL(attention_backward), KERNEL(reserve), KERNEL(reserved_keep_mask),
    KERNEL(check_range), KERNEL(sums_of_squares), KERNEL(joint_norm), KERNEL(pack),
    KERNEL(cholesky), KERNEL(lu), KERNEL(solve_triangular), KERNEL(lu_solve), KERNEL(determinant),
    KERNEL(cofactors), KERNEL(matrix_exp), KERNEL(qr), KERNEL(check_pivots),
    {NULL, NULL}};
// clang-format on

const pg_build BUILD_NAME = {kernels, functions};
