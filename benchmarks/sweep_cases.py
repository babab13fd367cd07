"""What the sweep times. x and y have r rows and c columns, with values between 0 and 1."""


def _op(ours: str, torch: str = "", numpy: str | None = "") -> tuple[str, str, str | None]:
    """Return pygrad's, PyTorch's and NumPy's spellings. "" is the same, and None is none."""
    return ours, torch or ours, ours if numpy == "" else numpy


_FUNCTIONS = """exp expm1 log log1p sqrt square abs sign sin cos tan sinh cosh arctan floor tanh
    reciprocal exp2 log2 log10 arcsin arccos arcsinh arctanh ceil trunc nan_to_num"""
_SPECIAL = "gammaln digamma erfc erfinv logit ndtr ndtri log_ndtr"
_ACTIVATIONS = """relu leaky_relu elu gelu silu softplus sigmoid celu selu mish relu6 hardtanh
    hardsigmoid hardswish hardshrink softshrink softsign tanhshrink logsigmoid normalize"""
_LOSSES = """mse_loss l1_loss huber_loss binary_cross_entropy binary_cross_entropy_with_logits
    smooth_l1_loss soft_margin_loss poisson_nll_loss cosine_similarity pairwise_distance"""
_OPERATORS = ["x + y", "x - row", "x * 2.5", "x / y", "x ** 2", "x ** 1.7", "x ** y", "-x", "x % y"]
_PLACES = ["x[rows]", "x[mask]", "x[rows, labels]", "x[:, labels[:c]]", "x.reshape(-1) + 1"]
#: Ops that pygrad spells as PyTorch does, and NumPy does not.
_PYTORCH_STYLE = {
    "topk(0)": "x.topk(min(r, 5), 0)[0]",
    "topk(1)": "x.topk(c // 4 + 1, 1)[0]",
    "gather": "x.gather(1, at)",
    "gather rows": "x.gather(0, rows[:, None].expand(r, c))",
    "index_select(0)": "x.index_select(0, rows)",
    "index_select(1)": "x.index_select(1, labels[:c])",
    "index_add": "y.index_add(0, rows, x)",
    "scatter": "y.scatter(1, at, x)",
    "scatter_add": "y.scatter_add(1, at, x)",
    "cumprod(0)": "(x + 0.5).cumprod(0)",
    "cumprod(1)": "(x + 0.5).cumprod(1)",
    "max with indices": "x.max(dim=1)[0]",
    "sort with indices": "x.sort(dim=1)[0]",
    "median": "x.median(dim=1)[0]",
    "masked_fill": "x.masked_fill(mask, 0.0)",
    "repeat": "x.repeat(2, 2)",
    "repeat_interleave": "x.repeat_interleave(2, dim=1)",
    "rsqrt": "x.rsqrt()",
    "lerp": "x.lerp(y, 0.3)",
    "addcmul": "x.addcmul(x, y, value=0.5)",
    "cdist": "lib.cdist(x, y[:32])",
    "bincount": "at.flatten().bincount()",
    "bernoulli": "x.bernoulli()",
    "xlogy": "lib.xlogy(x, y)",
    "kl_div": "F.kl_div(x, y, reduction='batchmean')",
    "gaussian_nll_loss": "F.gaussian_nll_loss(x, y, y)",
    "triplet_margin_loss": "F.triplet_margin_loss(x, y, 1 - y)",
    "gumbel_softmax": "F.gumbel_softmax(x)",
    "glu": "F.glu(lib.cat([x, y], 1))",
    "quantile": "lib.quantile(x, 0.3, dim=1)",
    "index_fill": "x.index_fill(0, rows, 0.0)",
    "addmm": "lib.addmm(row, x[:, :1], y[:1])",
}

OPS = {
    **{name: _op(f"lib.{name}(x)") for name in _FUNCTIONS.split()},
    **{name: _op(f"lib.special.{name}(x)", numpy=None) for name in _SPECIAL.split()},
    **{name: _op(f"F.{name}(x)", numpy=None) for name in _ACTIVATIONS.split()},
    **{name: _op(f"F.{name}(x, y)", numpy=None) for name in _LOSSES.split()},
    **{code: _op(code) for code in _OPERATORS + _PLACES},
    **{
        f"{name}({axis})": _op(f"lib.{name}(x, {axis})")
        for name in ("sum", "mean", "prod", "var", "std", "argmax", "argmin", "cumsum")
        for axis in (0, 1)
    },
    **{
        f"{name}({axis})": _op(f"x.{name}(axis={axis})", f"x.a{name}({axis})")
        for name in ("max", "min")
        for axis in (0, 1)
    },
    **{
        f"{name}({axis})": _op(f"x.{name}({axis})", numpy=None)
        for name in ("softmax", "log_softmax", "logsumexp")
        for axis in (0, 1)
    },
    **{
        name: _op(f"lib.{name}(x)")
        for name in ("sum", "max", "tril", "triu", "trace", "isnan", "isfinite")
    },
    **{
        name: _op(f"lib.{name}(x, y)")
        for name in ("maximum", "minimum", "arctan2", "hypot", "logaddexp", "isclose")
    },
    "diff": _op("lib.diff(x)"),
    "trapezoid": _op("lib.trapezoid(x)"),
    "cov": _op("lib.cov(x[:32])"),
    "kron": _op("lib.kron(x.reshape(-1), row[:2])"),
    "tile": _op("lib.tile(x, (2, 1))"),
    "tensordot": _op("lib.tensordot(x, y[:32].T, 1)"),
    "searchsorted": _op("lib.searchsorted(lib.linspace(0, 1, 100, dtype=x.dtype), x)"),
    "unique": _op("lib.unique(at)"),
    **{name: _op(f"mask.{name}(1)") for name in ("any", "all")},
    **{name: _op(f"lib.{name}([x, y], 1)") for name in ("concatenate", "stack")},
    "erf": _op("x.erf()", numpy=None),
    "x > y": _op("x > y"),
    "x // y": _op("x // y"),
    "mask & mask": _op("mask & mask"),
    "integer add": _op("at + at"),
    "clip": _op("x.clip(0.3, 0.7)"),
    "where": _op("lib.where(mask, x, y)"),
    "norm": _op("x.norm()", numpy="lib.linalg.norm(x)"),
    "clone": _op("x.clone()", numpy="x.copy()"),
    "astype": _op("at.astype(x.dtype)", "at.to(x.dtype)"),
    "slice": _op("x[1:, ::2] + 1"),
    "split": _op("lib.split(x, [1], axis=0)[1] + 1", "lib.tensor_split(x, [1])[1] + 1"),
    "pad": _op("lib.pad(x, ((1, 1), (2, 2)))", "F.pad(x, (2, 2, 1, 1))"),
    "flip": _op("lib.flip(x, 1) + 1", "x.flip(1) + 1"),
    "roll": _op("lib.roll(x, 1, 1)"),
    "sort": _op("lib.sort(x, axis=1)", "x.sort(1)[0]"),
    "argsort": _op("lib.argsort(x)", "x.argsort(stable=True)", "x.argsort(stable=True)"),
    "take_along_axis": _op("lib.take_along_axis(x, at, 1)", "x.gather(1, at)"),
    **{name: _op(code, numpy=None) for name, code in _PYTORCH_STYLE.items()},
    "diag": _op("lib.diag(x) + 1"),
    "outer": _op("lib.outer(x[:, 0], row)"),
    "matmul": _op("x @ y[:64].T"),
    "matrix by vector": _op("x @ row"),
    "einsum": _op("lib.einsum('ij,ij->i', x, y)"),
    "rand": _op("lib.rand(r, c)", numpy=None),
    "randn": _op("lib.randn(r, c)", numpy=None),
    "randint": _op("lib.randint(0, 9, (r, c))", numpy=None),
    "randperm": _op("lib.randperm(r * c)", numpy=None),
    "multinomial": _op("lib.multinomial(x, 1)", numpy=None),
    "ones_like": _op("lib.ones_like(x)"),
    "arange": _op("lib.arange(r * c)"),
    "dropout": _op("F.dropout(x, 0.2)", numpy=None),
    "embedding": _op("F.embedding(rows, x)", numpy=None),
    "one_hot": _op("F.one_hot(labels, c)", numpy=None),
    "cross_entropy": _op("F.cross_entropy(x, labels)", numpy=None),
    "nll_loss": _op("F.nll_loss(x, labels)", numpy=None),
}
NO_GRADIENT = {
    *(f"arg{name}({axis})" for name in ("max", "min") for axis in (0, 1)),
    *("isnan", "isfinite", "argsort", "any", "all", "x > y", "x // y", "mask & mask", "astype"),
    *("integer add", "rand", "randn", "randint", "randperm", "multinomial", "ones_like", "arange"),
    *("one_hot", "bincount", "bernoulli", "isclose", "searchsorted", "unique"),
}

_IMAGES, _STEPS = "(r // 9 + 1, c // 9 + 1, 9, 9)", "(r // 6 + 1, 6, c)"
#: The layer, the shape of its input, and the call.
LAYERS = {
    "Linear": ("nn.Linear(c, c)", "(r, c)", "layer(x)"),
    "BatchNorm1d": ("nn.BatchNorm1d(c)", "(r, c)", "layer(x)"),
    "LayerNorm": ("nn.LayerNorm(c)", "(r, c)", "layer(x)"),
    "Conv1d": ("nn.Conv1d(6, 16, 2)", _STEPS, "layer(x)"),
    "Conv2d": ("nn.Conv2d(c // 9 + 1, 16, 3, padding=1)", _IMAGES, "layer(x)"),
    "BatchNorm2d": ("nn.BatchNorm2d(c // 9 + 1)", _IMAGES, "layer(x)"),
    "ConvTranspose2d": ("nn.ConvTranspose2d(c // 9 + 1, 8, 4, 2, 1)", _IMAGES, "layer(x)"),
    "GroupNorm": ("nn.GroupNorm(2, 6)", _STEPS, "layer(x)"),
    "InstanceNorm2d": ("nn.InstanceNorm2d(c // 9 + 1, affine=True)", _IMAGES, "layer(x)"),
    "RMSNorm": ("nn.RMSNorm(c)", "(r, c)", "layer(x)"),
    "PReLU": ("nn.PReLU()", "(r, c)", "layer(x)"),
    "Bilinear": ("nn.Bilinear(8, 8, 4)", "(r * c // 8 + 1, 8)", "layer(x, x)"),
    "Dropout2d": ("nn.Dropout2d()", _IMAGES, "layer(x)"),
    "Upsample": ("nn.Upsample(scale_factor=2)", _IMAGES, "layer(x)"),
    "bilinear Upsample": ("nn.Upsample(scale_factor=2, mode='bilinear')", _IMAGES, "layer(x)"),
    "ReflectionPad2d": ("nn.ReflectionPad2d(2)", _IMAGES, "layer(x)"),
    "PixelUnshuffle": ("nn.PixelUnshuffle(3)", _IMAGES, "layer(x)"),
    "AdaptiveAvgPool2d": ("nn.AdaptiveAvgPool2d(2)", _IMAGES, "layer(x)"),
    "AdaptiveMaxPool2d": ("nn.AdaptiveMaxPool2d(2)", _IMAGES, "layer(x)"),
    "MaxPool2d": ("nn.MaxPool2d(2)", _IMAGES, "layer(x)"),
    "AvgPool2d": ("nn.AvgPool2d(2)", _IMAGES, "layer(x)"),
    **{
        name: (f"nn.{name}(c, 24, batch_first=True)", _STEPS, "layer(x)[0]")
        for name in ("RNN", "LSTM", "GRU")
    },
    "RNNCell": ("nn.RNNCell(c, 24)", "(r, c)", "layer(x)"),
    "GRUCell": ("nn.GRUCell(c, 24)", "(r, c)", "layer(x)"),
    "LSTMCell": ("nn.LSTMCell(c, 24)", "(r, c)", "layer(x)[0]"),
    "MultiheadAttention": (
        "nn.MultiheadAttention(32, 4, batch_first=True)",
        "(r * c // 600 + 1, 19, 32)",
        "layer(x, x, x, need_weights=False)[0]",
    ),
    "TransformerEncoderLayer": (
        "nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)",
        "(r * c // 600 + 1, 19, 32)",
        "layer(x)",
    ),
}

#: pygrad's spelling, and PyTorch's fastest.
OPTIMIZERS = {
    "SGD": ("optim.SGD([p], 1e-6, 0.9)", "optim.SGD([p], 1e-6, 0.9, fused=True)"),
    "Adam": ("optim.Adam([p])", "optim.Adam([p], fused=True)"),
    "AdamW": ("optim.AdamW([p])", "optim.AdamW([p], fused=True)"),
    "Adagrad": ("optim.Adagrad([p])", "optim.Adagrad([p], fused=True)"),
    **{
        name: (f"optim.{name}([p])",) * 2
        for name in ("RMSprop", "Adadelta", "Adamax", "NAdam", "RAdam")
    },
}
FILES = {
    "save": ("lib.save(state, path)", "lib.save(state, path)"),
    "load": ("lib.load(path)", "lib.load(path)"),
}
