/* The elementwise functions: FUNCTION(name, inputs, cycles per vector, value from x, y and z).
 * Python finds a row by its name. Any FUNCTION can be the epilogue of a matmul. */

FUNCTION(copy, 1, 2, x)
FUNCTION(add, 2, 3, x + y)
FUNCTION(subtract, 2, 3, x - y)
FUNCTION(multiply, 2, 3, x * y)
FUNCTION(divide, 2, 5, x / y)
FUNCTION(chain, 2, 3, v_keep(x != 0, x * y))
FUNCTION(gradient_product, 2, 3, v_keep((x != 0) & (y != 0), x * y))
FUNCTION(negative, 1, 2, -x)
FUNCTION(reciprocal, 1, 5, 1 / x)
FUNCTION(square, 1, 2, x * x)
FUNCTION(sqrt, 1, 6, v_sqrt(x))
FUNCTION(abs, 1, 2, v_abs(x))
FUNCTION(sign, 1, 3, v_select(x != x, x, v_flag(x > 0) - v_flag(x < 0)))
FUNCTION(maximum, 2, 3, v_max(x, y))
FUNCTION(minimum, 2, 3, v_min(x, y))
FUNCTION(clip, 3, 4, v_min(v_max(x, y), z))
FUNCTION(where, 3, 4, v_select(x != 0, y, z))

/* TEST(name, inputs, comparison) writes bools, to contiguous rows only. */
TEST(equal, 2, x == y)
TEST(not_equal, 2, x != y)
TEST(less, 2, x < y)
TEST(less_equal, 2, x <= y)
TEST(greater, 2, x > y)
TEST(greater_equal, 2, x >= y)
TEST(isnan, 1, x != x)
TEST(isfinite, 1, v_abs(x) < (real)INFINITY)

FUNCTION(exp, 1, 8, v_exp(x))
FUNCTION(expm1, 1, 10, v_expm1(x))
FUNCTION(log, 1, 12, v_log(x))
FUNCTION(log1p, 1, 16, v_log1p(x))
FUNCTION(sin, 1, 14, v_turned_sin(x, 0))
FUNCTION(cos, 1, 14, v_turned_sin(x, 1))
FUNCTION(erf, 1, 30, v_erf(x))
FUNCTION(normal_cdf, 1, 24, v_normal_cdf(x))

FUNCTION(relu, 1, 2, v_relu(x))
FUNCTION(step, 1, 2, v_select(x != x, x, v_flag(x > 0)))
FUNCTION(tanh, 1, 12, v_tanh(x))
FUNCTION(sigmoid, 1, 12, v_sigmoid(x))
FUNCTION(silu, 1, 14, v_silu(x))
FUNCTION(gelu, 1, 24, v_gelu(x))
FUNCTION(softplus, 1, 24, v_softplus(x))
FUNCTION(leaky_relu, 2, 3, v_select(x > 0, x, x * y))
FUNCTION(elu, 2, 12, v_select(x > 0, x, v_expm1(x) * y))

/* An activation's gradient, from the incoming gradient x and the activation's result y. */
FUNCTION(relu_gradient, 2, 3, v_keep(~(y <= 0), x))
FUNCTION(tanh_gradient, 2, 3, v_keep(x != 0, x * v_fma(-y, y, v_all(1))))
FUNCTION(sigmoid_gradient, 2, 3, v_keep(x != 0, x * (y * (1 - y))))

/* Losses of a prediction x and a target y. A gradient takes the incoming one first. */
FUNCTION(squared_error, 2, 3, (x - y) * (x - y))
FUNCTION(squared_error_gradient, 3, 4, v_keep(x != 0, x * ((y - z) + (y - z))))
FUNCTION(logistic_loss, 2, 26, v_logistic_loss(x, y))
