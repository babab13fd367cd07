"""What to write in place of a name that people bring from PyTorch, Keras or scikit-learn."""

import contextlib
from typing import NoReturn, TypeVar

_ON_THE_CPU = "pygrad runs on the CPU alone, so leave it out"
_FLOATS = "pygrad has float32 and float64, and no shorter or complex floats"
_BY_INDEX = "for a sparse matrix, use a dense one, or index_add over its list of entries"
_TWO_AXES = "there are 1-d and 2-d ones; loop over the third axis, or merge it with the batch"
_WINDOWS = "use x.unfold(axis, size, step) along each axis"
_ANY_NAME = "the reference lists what there is, and autograd.Function can add an op"
_TENSOR_FUNCTIONS = {
    **dict.fromkeys(["bfloat16", "half"], _FLOATS),
    "count_nonzero": "use (x != 0).sum()",
    "cummax": "use a loop of pg.maximum, or pg.scan",
    "dist": "use (a - b).norm(p)",
    "fliplr": "use flip(1)",
    "flipud": "use flip(0)",
    "fmod": "use a - b * (a / b).trunc()",
    "frac": "use x - x.trunc()",
    "histc": "use np.histogram(x.numpy())",
    "index_put": "write y = x.clone(); y[indices] = values",
    "kthvalue": "use topk(k, largest=False), and take its last",
    "masked_scatter": "write y = x.clone(); y[mask] = values",
    "mode": "use unique(return_counts=True), and the argmax of the counts",
    "nanmean": "use x[~x.isnan()].mean()",
    "nansum": "use x.masked_fill(x.isnan(), 0).sum()",
    "scatter_reduce": "use scatter_add; for a mean, divide by a scatter_add of ones",
    "tensor_split": "use split(indices, axis=0), or chunk",
}
_MODULE_METHODS = ["eval", "load_state_dict", "parameters", "state_dict", "zero_grad"]
_MODEL_METHODS = ["compile", "evaluate", "fit", "predict", "save", "summary"]
_VALUES = "for (values, indices), call max, min or sort with dim=; for an array, call .numpy()"
_ROUNDED = "tensors stay float32; for faster products, use pg.set_matmul_precision('bfloat16')"
_PREDICT = "use model.predict(x), or for a tensor with a gradient, model.network(x)"
HINTS = {
    "pygrad": {
        **_TENSOR_FUNCTIONS,
        **dict.fromkeys(["complex64", "fft", "float16", "polar"], _FLOATS),
        **dict.fromkeys(["amp", "autocast", "set_float32_matmul_precision"], _ROUNDED),
        **dict.fromkeys(["mps", "set_default_device", "xpu"], _ON_THE_CPU),
        **dict.fromkeys(["sparse", "sparse_coo_tensor", "spmm"], _BY_INDEX),
        **dict.fromkeys(["std_mean", "var_mean"], "call the two functions one by one"),
        **dict.fromkeys(["get_rng_state", "set_rng_state"], "use a pg.Generator and its state"),
        "array": "use pg.tensor(data)",
        "bucketize": "use searchsorted(boundaries, values)",
        "compile": "put the whole training step, with its backward(), in a function for pg.jit",
        "isin": "use (x[..., None] == values).any(-1)",
        "jacrev": "use pg.jacobian",
        "logspace": "use 10 ** pg.linspace(start, stop, num)",
        "set_printoptions": "use np.set_printoptions",
        "use_deterministic_algorithms": "leave it out, since one seed always gives one result",
        "Sequential": "use pg.Model(nn.Sequential(layer, ...))",
        "layers": "use pg.nn",
        "optimizers": "use pg.optim",
    },
    "pygrad.nn": {
        "BatchNormalization": "use nn.BatchNorm1d(features) or nn.BatchNorm2d(channels)",
        "Conv2D": "use nn.Conv2d(in_channels, out_channels, kernel_size), with channels first",
        "Dense": "use nn.Linear(in_features, out_features), and then an activation",
        "Input": "leave it out, since each layer is given the size of its input",
        "MaxPooling2D": "use nn.MaxPool2d(kernel_size), with channels first",
        "SimpleRNN": "use nn.Recurrent(input_size, hidden_size)",
        **dict.fromkeys(["AvgPool3d", "Conv3d", "ConvTranspose3d", "MaxPool3d"], _TWO_AXES),
        **dict.fromkeys(["CircularPad2d", "ConstantPad1d", "ConstantPad2d"], "use F.pad"),
        **dict.fromkeys(["DataParallel", "parallel"], "leave it out, since all cores are in use"),
        **{
            f"Lazy{name}": f"use nn.{name}, with the size of its input"
            for name in ["BatchNorm1d", "BatchNorm2d", "Conv1d", "Conv2d", "Linear"]
        },
        "BatchNorm3d": "use nn.BatchNorm1d on x.flatten(2)",
        "Dropout3d": "use F.dropout3d",
        "MultiLabelSoftMarginLoss": "use nn.BCEWithLogitsLoss",
        "Softmax2d": "use nn.Softmax(-3)",
        "Unfold": _WINDOWS,
        "UpsamplingBilinear2d": 'use nn.Upsample(mode="bilinear", align_corners=True)',
        "UpsamplingNearest2d": "use nn.Upsample",
    },
    "pygrad.nn.functional": {
        **dict.fromkeys(["avg_pool3d", "conv3d", "conv_transpose3d", "max_pool3d"], _TWO_AXES),
        "multi_head_attention_forward": "use scaled_dot_product_attention",
        "unfold": _WINDOWS,
        "upsample": "use interpolate",
    },
    "pygrad.nn.utils.rnn": dict.fromkeys(
        ["PackedSequence", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence"],
        "give the layer the padded batch, with lengths=",
    ),
    "pygrad.distributions": {
        "Binomial": "sum Bernoulli draws; for log_prob, use special.gammaln and special.xlogy",
        "Cauchy": "use StudentT(1, loc, scale)",
        "Chi2": "use Gamma(df / 2, 0.5)",
        "HalfNormal": "use the abs of a Normal's draws, and add ln 2 to its log_prob",
        "MixtureSameFamily": "use the logsumexp of the log weights plus each log_prob",
        "OneHotCategorical": "use F.one_hot of a Categorical's draws",
        "TransformedDistribution": "transform the draws, and take ln |Jacobian| from log_prob",
    },
    "pygrad.autograd": {"Variable": "leave it out; for a gradient, call x.requires_grad_()"},
    "pygrad.nn.utils": {
        "spectral_norm": "divide the weight by pg.linalg.matrix_norm(weight, 2) in forward",
        "weight_norm": "compute the weight in forward, as g * v / v.norm(dim=1, keepdim=True)",
    },
    "pygrad.optim": {
        **dict.fromkeys(["ASGD", "Adafactor", "Muon", "Rprop"], "subclass optim.Optimizer"),
        "swa_utils": "average the network's state_dict() over the steps",
    },
    "pygrad.optim.lr_scheduler": {
        **dict.fromkeys(["CyclicLR", "MultiplicativeLR"], "use LambdaLR"),
        "ChainedScheduler": "step each schedule in turn",
    },
    "Tensor": {
        **_TENSOR_FUNCTIONS,
        **dict.fromkeys(["indices", "values"], _VALUES),
        **{
            f"{name}_": f"write x = x.{name}(...), as a tensor keeps its shape and its graph"
            for name in ["detach", "squeeze", "t", "transpose", "unsqueeze"]
        },
        "cuda": _ON_THE_CPU,
        "fill_diagonal_": "use x.diagonal().fill_(value)",
        "index_put_": "write x[indices] = values, or to accumulate, use index_add_ or scatter_add_",
        "new": "use new_zeros(shape) or new_tensor(data)",
        "resize_": "use reshape, or make a new tensor",
        "to_sparse": _BY_INDEX,
    },
    "Module": {
        **dict.fromkeys(["bfloat16", "half"], _FLOATS),
        "register_full_backward_hook": "call register_hook on its output, from a forward hook",
        **dict.fromkeys(_MODEL_METHODS, "wrap the network in pg.Model(network)"),
        "add": "use a Sequential's append(layer)",
    },
    "Model": {
        **dict.fromkeys(["to", "cpu", "cuda", "device"], _ON_THE_CPU),
        **{name: f"use model.network.{name}(...)" for name in _MODULE_METHODS},
        "__call__": _PREDICT,
        "add": "give pg.Model the whole network, as nn.Sequential(layer, ...)",
        "forward": _PREDICT,
        "get_weights": "use model.network.state_dict()",
        "layers": "use model.network.children()",
        "load_weights": "use pg.load_model(path), which returns a new Model",
        "partial_fit": "use fit, which goes on from the present weights",
        "save_weights": "use model.save(path)",
        "score": "use evaluate(x, y), with metrics= given to compile",
        "set_weights": "use model.network.load_state_dict(state)",
        "train": "use fit(x, y), or to switch dropout on in your own loop, model.network.train()",
    },
}

_Class = TypeVar("_Class", bound=type)


def missing(owner: str, name: str) -> NoReturn:
    """Raise the AttributeError for a name, with its hint."""
    raise AttributeError(f"{owner} has no attribute {name!r}; {HINTS[owner].get(name, _ANY_NAME)}")


def with_hints(kind: _Class) -> _Class:
    """Give a class a `__getattr__` with its hints. Type checkers miss it, so typos stay errors."""
    hints = HINTS[kind.__name__]

    def __getattr__(self: object, name: str) -> object:
        if inherited := getattr(super(kind, self), "__getattr__", None):  # from a user's mixin
            return inherited(name)
        if name in hints and not hasattr(type(self), name):
            missing(kind.__name__, name)
        return object.__getattribute__(self, name)  # for Python's own error, or a property's

    def __call__(self: object, *args: object, **options: object) -> NoReturn:
        raise TypeError(f"a {kind.__name__} cannot be called; {hints['__call__']}")

    for method in (__getattr__, __call__) if "__call__" in hints else (__getattr__,):
        setattr(kind, method.__name__, method)
    return kind


class _Hint:
    """Raises the hint for one name, unless an instance or another base class has that name."""

    def __init__(self, kind: type[object], name: str) -> None:
        self._kind, self._name = kind, name

    def __get__(self, instance: object, owner: type) -> object:
        later_bases = super(self._kind, owner if instance is None else instance)
        with contextlib.suppress(AttributeError):
            return getattr(later_bases, self._name)
        missing(self._kind.__name__, self._name)


def with_hint_descriptors(kind: _Class) -> _Class:
    """Like `with_hints`, for Tensor, where a `__getattr__` would slow a whole step by a tenth.

    CPython 3.11 specialises no attribute load on a class that has one.
    """
    hints = HINTS[kind.__name__]

    def __dir__(self: object) -> list[str]:  # for tab completion and "Did you mean"
        return [name for name in object.__dir__(self) if name not in hints or hasattr(self, name)]

    for name in hints:
        setattr(kind, name, _Hint(kind, name))
    setattr(kind, __dir__.__name__, __dir__)
    return kind
