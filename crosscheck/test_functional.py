"""The activations, layers and losses of `nn.functional`."""

import numpy as np
from torch.nn import functional as T
from torch.nn.attention import SDPBackend, sdpa_kernel

from pygrad.nn import functional as F

from .cases import (
    BCE_SLACK,
    BITS,
    CHANCES,
    FEW,
    FEW_LABELS,
    FEW_WEIGHTS,
    LABELS,
    REDUCTIONS,
    ROW_WEIGHTS,
    SOFT,
    WEIGHTS,
    WIDE,
    X,
    classes_on,
    half_sse,
    perceptron,
    step,
)
from .compare import Floats, Ints, compare_functions, each, row


def after(activation, loss):
    """Return a loss of an activation, which makes pygrad compute from the logits."""

    def composed(x, *args, **options):
        return loss(activation(x), *args, **options)

    composed.__name__, composed.__wrapped__ = f"{loss.__name__} of {activation.__name__}", loss
    return composed


LAYERS = [
    *(row(f, x) for f in (F.leaky_relu, F.elu, F.silu, F.gelu, F.softplus) for x in (X, WIDE)),
    *(row(f, Floats(5, 37, then=np.round)) for f in (F.leaky_relu, F.silu, F.gelu, F.softplus)),
    row(F.step, X, theirs=step),
    row(F.leaky_relu, X, negative_slope=0.3),
    row(F.elu, X, alpha=0.7),
    row(F.gelu, X, approximate="tanh"),
    row(F.softplus, X, beta=2.5, threshold=1.0),
    *(row(F.linear, Floats(*rows, 37), Floats(19, 37), Floats(19)) for rows in [(), (5,), (3, 5)]),
    row(F.linear, X, Floats(1, 37)),
    row(F.dropout, X, p=0.0),
    row(F.dropout, X, p=1.0),
    row(F.dropout, X, training=False),
    *(row(F.embedding, Ints(3, 9, below=5), X, padding_idx=i) for i in (None, 0, -2)),
    row(F.one_hot, Ints(3, 9, below=5)),
    row(F.one_hot, LABELS, num_classes=41),
]

LOSSES = [
    row(ours, *args, reduction=reduction, **options)
    for reduction in REDUCTIONS
    for ours, args, options in [
        *((f, (X, X), {}) for f in (F.mse_loss, F.l1_loss, F.huber_loss)),
        *((f, (X, X), {"weight": ROW_WEIGHTS}) for f in (F.mse_loss, F.l1_loss, F.huber_loss)),
        (F.huber_loss, (X, X), {"delta": 0.3}),
        (F.half_sse_loss, (X, X), {"theirs": half_sse}),
        (after(F.step, F.perceptron_loss), (X, BITS), {"theirs": perceptron}),
        (F.binary_cross_entropy, (CHANCES, BITS), {"slack": BCE_SLACK}),
        (F.binary_cross_entropy, (CHANCES, BITS), {"weight": WEIGHTS, "slack": BCE_SLACK}),
        (F.binary_cross_entropy_with_logits, (WIDE, CHANCES), {}),
        (F.binary_cross_entropy_with_logits, (X, BITS), {"weight": WEIGHTS, "pos_weight": WEIGHTS}),
        (
            after(F.sigmoid, F.binary_cross_entropy),
            (WIDE, CHANCES),
            {"theirs": T.binary_cross_entropy_with_logits},
        ),
        (after(F.softmax, F.cross_entropy), (WIDE, LABELS), {"theirs": T.cross_entropy}),
        (F.cross_entropy, (X, SOFT), {}),
        (F.cross_entropy, (X, SOFT), {"weight": WEIGHTS, "label_smoothing": 0.2}),
        (F.cross_entropy, (X, LABELS), {"label_smoothing": 0.2}),
        (
            F.cross_entropy,
            (FEW, FEW_LABELS),
            {"weight": FEW_WEIGHTS, "ignore_index": 1, "label_smoothing": 0.2},
        ),
        *(
            case
            for f, t in [(F.cross_entropy, T.cross_entropy), (F.nll_loss, T.nll_loss)]
            for case in [
                (f, (WIDE, LABELS), {}),
                (f, (Floats(37), Ints(below=37)), {}),
                (f, (FEW, FEW_LABELS), {"ignore_index": 1}),
                (f, (FEW, FEW_LABELS), {"weight": FEW_WEIGHTS}),
                (f, (Floats(3, 5, 7), Ints(3, 7, below=5)), {"axis": 1, "theirs": classes_on(t)}),
                (f, (Floats(3, 5, 7), Ints(3, 5, below=7)), {"axis": -1, "theirs": classes_on(t)}),
            ]
        ),
    ]
]


def plain_attention(*args, **options):
    with sdpa_kernel(SDPBackend.MATH):
        return T.scaled_dot_product_attention(*args, **options)


PLANES, QKV = Floats(3, 4, 9, 19), (Floats(2, 3, 5, 19), Floats(2, 3, 7, 19), Floats(2, 3, 7, 4))
SOME = Floats(5, 7, fixed=True, then=lambda x: x * (np.arange(5) != 2)[:, None] > 0, dtype=bool)
STATISTICS = Floats(4, fixed=True), Floats(4, low=0.5, fixed=True), Floats(4), Floats(4)
WINDOWS_AND_ATTENTION = [
    row(F.conv1d, Floats(3, 4, 37), Floats(6, 2, 3), Floats(6), 2, 3, 2, 2, theirs=T.conv1d),
    row(F.conv2d, PLANES, Floats(6, 2, 3, 2), Floats(6), (1, 2), (3, 0), 2, 2, theirs=T.conv2d),
    row(F.max_pool2d, PLANES, 3, 2, 1, 2, True, True),
    row(F.avg_pool2d, PLANES, 3, 2, 1, True, False),
    row(F.avg_pool2d, PLANES, 2, divisor_override=5),
    row(F.layer_norm, PLANES, (19,), Floats(19), Floats(19), 0.1),
    row(F.layer_norm, PLANES, (9, 19), Floats(9, 19)),
    row(F.batch_norm, PLANES, *STATISTICS),
    row(F.batch_norm, PLANES, *STATISTICS, True, 0.3, 0.1),
    *(
        row(F.scaled_dot_product_attention, *QKV, theirs=plain_attention, **options)
        for options in [
            {},
            {"is_causal": True, "scale": 0.1},
            {"attn_mask": SOME},
            {"attn_mask": Floats(3, 1, 7)},
            {"dropout_p": 1.0},
        ]
    ),
]
ROWS = LAYERS + LOSSES + WINDOWS_AND_ATTENTION


@each(ROWS)
def test_function(row, dtype):
    compare_functions(row, dtype)
