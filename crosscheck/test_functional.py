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
from .compare import Floats, Ints, Named, compare_functions, each, row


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


def mean_of_lookups(index, table, **options):
    """PyTorch's `embedding_bag` has no second derivative."""
    return T.embedding(index, table, **options).mean(1)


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
SIGNS = Floats(5, 37, fixed=True, then=np.sign)
SMALL, TABLE, BAGS = Floats(2, 4, 5, 6), Floats(9, 4), Ints(3, 5, below=9)
# fmt: off
# PyTorch's own samples, in `test_op_db`, have many more shapes. These add float32, the other
# backend and second derivatives.
LESS_COMMON = [
    *(row(getattr(F, name), WIDE) for name in [
        "relu", "selu", "logsigmoid", "softsign", "tanhshrink", "relu6", "hardswish"]),
    row(F.hardsigmoid, WIDE, theirs=lambda x: T.relu6(x + 3) / 6),  # its own has one derivative
    *(row(F.celu, X, alpha) for alpha in (1.0, 0.5, -2.0)),
    row(F.mish, X),
    row(F.prelu, PLANES, Floats(4)),
    row(F.hardtanh, Floats(5, 37, then=np.round), -1.0, 0.5),
    row(F.hardtanh, X, min_val=0.5),
    row(F.threshold, X, 0.5, 3.0),
    *(row(f, X, 0.7) for f in (F.hardshrink, F.softshrink)),
    row(F.glu, PLANES, dim=1),
    *(row(f, X, dim=0) for f in (F.softmax, F.log_softmax, F.softmin)),
    *(row(f, Ints(5, 37, below=9), 0, dtype=Named("float64")) for f in (F.softmax, F.log_softmax)),
    *(row(f, X, axis=0, theirs=lambda x, axis, t=t: t(x, axis))
      for f, t in [(F.softmax, T.softmax), (F.log_softmax, T.log_softmax)]),
    *(row(f, Floats(*[2] * rank), 1.0, training)
      for f, rank in [(F.dropout1d, 3), (F.dropout2d, 4), (F.dropout3d, 5)]
      for training in (True, False)),
    row(F.bilinear, X, Floats(5, 3), Floats(2, 37, 3), Floats(2)),
    row(F.embedding, BAGS, TABLE, scale_grad_by_freq=True),
    row(F.embedding, BAGS, Floats(9, 4, fixed=True), max_norm=3.0, norm_type=1.0),
    row(F.embedding, BAGS, TABLE, sparse=True),
    row(F.embedding_bag, BAGS, Floats(9, 4, fixed=True), max_norm=3.0, norm_type=1.0),
    *(row(F.embedding_bag, BAGS, TABLE, theirs=mean_of_lookups, **{option: True})
      for option in ("sparse", "scale_grad_by_freq")),
    row(F.conv_transpose1d, Floats(3, 4, 9), Floats(4, 3, 3), Floats(6), 2, 1, 2, 2, 3,
        theirs=T.conv_transpose1d),
    row(F.conv_transpose2d, PLANES, Floats(4, 3, 3, 2), Floats(6), (1, 2), (2, 0), 1, 2, 2,
        theirs=T.conv_transpose2d),
    *(row(F.pad, SMALL, (2, -1, 1, 3), mode) for mode in ("reflect", "replicate", "circular")),
    row(F.pad, SMALL, (2, -1, 1, 3), value=0.5),
    row(F.max_pool1d, X, 3, 2, 1, 2, True, True),
    row(F.avg_pool1d, X, 3, 2, 1, True, False),
    *(row(getattr(F, f"adaptive_{kind}_pool{axes}d"), Floats(2, 3, *[6] * axes), size, *more)
      for kind, more in [("avg", ()), ("max", (True,))]
      for axes in (1, 2, 3) for size in (1, 2, 4)),
    row(F.interpolate, SMALL, scale_factor=2),
    row(F.interpolate, SMALL, (7, 4), mode="bicubic", align_corners=True),
    row(F.interpolate, SMALL, None, 1.7, "bilinear", recompute_scale_factor=True),
    row(F.interpolate, SMALL, None, 1.17, "bilinear"),  # the 5 rows stay 5
    row(F.pixel_shuffle, SMALL, 2),
    row(F.pixel_unshuffle, Floats(2, 4, 6), 2),
    row(F.rms_norm, PLANES, (19,), Floats(19), 0.1),
    row(F.group_norm, PLANES, 2, Floats(4), Floats(4), 0.1),
    *(row(F.instance_norm, PLANES, *STATISTICS, own, 0.3, 0.1) for own in (True, False)),
    row(F.scaled_dot_product_attention, Floats(4, 5, 3), Floats(2, 7, 3), Floats(2, 7, 6),
        enable_gqa=True, theirs=plain_attention),
    row(F.normalize, X, 3.0, 0, 2.0),
    row(F.cosine_similarity, X, X, 0, 1e-3),
    row(F.pairwise_distance, X, X, 3.0, 0.1, True),
    *(row(f, Floats(3, 5, 7), Ints(3, 5, below=7), dim=2, theirs=lambda x, y, dim, t=t: t(x.mT, y))
      for f, t in [(F.cross_entropy, T.cross_entropy), (F.nll_loss, T.nll_loss)]),
    row(F.smooth_l1_loss, X, X, reduction="sum", beta=0.5),
    row(F.kl_div, X, SOFT, reduction="batchmean"),
    row(F.kl_div, X, X, reduction="none", log_target=True),
    row(F.soft_margin_loss, X, SIGNS, reduction="none"),
    row(F.poisson_nll_loss, CHANCES, ROW_WEIGHTS, False, True, eps=0.1, reduction="none"),
    row(F.gaussian_nll_loss, X, X, CHANCES, True, 0.2, "none"),
    row(F.margin_ranking_loss, X, X, SIGNS, 0.5, reduction="none"),
    row(F.hinge_embedding_loss, X, SIGNS, 0.5, reduction="none"),
    row(F.cosine_embedding_loss, X, X, Floats(5, fixed=True, then=np.sign), -0.5, reduction="none"),
    row(F.triplet_margin_loss, X, X, X, 2.0, 3.0, 0.1, True, reduction="none"),
]
# fmt: on
ROWS = LAYERS + LOSSES + WINDOWS_AND_ATTENTION + LESS_COMMON


@each(ROWS)
def test_function(row, dtype):
    compare_functions(row, dtype)
