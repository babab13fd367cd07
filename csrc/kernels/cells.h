/* One row's step of an LSTM or a GRU, forward and backward. Gates are in PyTorch's order.
 *
 * `gates` has four parts. It arrives with the recurrent sums, and leaves with what backward needs.
 * Backward replaces `d_state` by the share of it that reaches the earlier state directly. */

#define GATE_PARTS 4
#define EACH_VECTOR for (int64_t j = 0, n = width; j < width; j += LANES, n -= LANES)
#define PART(row, k) v_load_upto((row) + (k) * width + j, n)
#define SET_PART(row, k, value) v_store_upto((row) + (k) * width + j, value, n)

/* The state is h and then c. The sums include the projection. Keeps i, f, g and o. */
INLINE void lstm_forward(int64_t width, real *after, const real *before, real *gates) {
    EACH_VECTOR {
        vec i = v_sigmoid(PART(gates, 0)), f = v_sigmoid(PART(gates, 1));
        vec g = v_tanh(PART(gates, 2)), o = v_sigmoid(PART(gates, 3));
        vec c = v_fma(f, PART(before, 1), i * g);
        SET_PART(gates, 0, i), SET_PART(gates, 1, f), SET_PART(gates, 2, g), SET_PART(gates, 3, o);
        SET_PART(after, 0, o * v_tanh(c)), SET_PART(after, 1, c);
    }
}

INLINE void lstm_backward(int64_t width, real *d_projection, real *d_state, const real *after,
                          const real *before, const real *gates) {
    EACH_VECTOR {
        vec i = PART(gates, 0), f = PART(gates, 1), g = PART(gates, 2), o = PART(gates, 3);
        vec d_h = PART(d_state, 0), squashed = v_tanh(PART(after, 1));
        vec d_c = PART(d_state, 1) + value_of_tanh_gradient(d_h * o, squashed, o);
        SET_PART(d_projection, 0, value_of_sigmoid_gradient(d_c * g, i, i));
        SET_PART(d_projection, 1, value_of_sigmoid_gradient(d_c * PART(before, 1), f, f));
        SET_PART(d_projection, 2, value_of_tanh_gradient(d_c * i, g, g));
        SET_PART(d_projection, 3, value_of_sigmoid_gradient(d_h * squashed, o, o));
        SET_PART(d_state, 0, v_all(0)), SET_PART(d_state, 1, d_c * f);
    }
}

/* The sums include their bias but not the projection. Keeps r, z, the third sum, and the candidate. */
INLINE void gru_forward(int64_t width, real *after, const real *before, real *gates,
                        const real *projection) {
    EACH_VECTOR {
        vec r = v_sigmoid(PART(projection, 0) + PART(gates, 0));
        vec z = v_sigmoid(PART(projection, 1) + PART(gates, 1));
        vec candidate = v_tanh(v_fma(r, PART(gates, 2), PART(projection, 2)));
        SET_PART(gates, 0, r), SET_PART(gates, 1, z), SET_PART(gates, 3, candidate);
        SET_PART(after, 0, v_fma(z, PART(before, 0) - candidate, candidate));
    }
}

INLINE void gru_backward(int64_t width, real *d_projection, real *d_sums, real *d_state,
                         const real *before, const real *gates) {
    EACH_VECTOR {
        vec r = PART(gates, 0), z = PART(gates, 1), candidate = PART(gates, 3);
        vec d_h = PART(d_state, 0), d_inner = value_of_tanh_gradient(d_h * (1 - z), candidate, z);
        vec d_r = value_of_sigmoid_gradient(d_inner * PART(gates, 2), r, r);
        vec d_z = value_of_sigmoid_gradient(d_h * (PART(before, 0) - candidate), z, z);
        SET_PART(d_projection, 0, d_r), SET_PART(d_projection, 1, d_z), SET_PART(d_projection, 2, d_inner);
        SET_PART(d_sums, 0, d_r), SET_PART(d_sums, 1, d_z), SET_PART(d_sums, 2, d_inner * r);
        SET_PART(d_state, 0, d_h * z);
    }
}

#undef EACH_VECTOR
#undef PART
#undef SET_PART
