"""A table of a network's layers."""

import contextlib

import numpy as np

from .. import nn
from ..autograd import no_grad
from ..kernels.layout import Shape
from ..nn.preprocessing import Preprocessing
from ..tensor import Tensor
from .data.spec import input_spec_of
from .network import ForwardContext, encoder_of, input_names

_ROWS, _STEPS = 2, 7  # of the input that the network is run on


def describe(network: nn.Module, input_shape: Shape | None, why_eager: str | None) -> str:
    """List each layer with its output's shape and its parameters, then the totals."""
    shapes = _output_shapes(network, input_shape)
    seen: set[Tensor] = set()
    rows = [("Layer", "Type", "Output shape", "Parameters")]
    for name, module in network.named_modules():
        inner = {p for child in module.children() for p in child.parameters()}
        direct = set(module.parameters()) - inner
        if direct or not any(True for _ in module.children()):
            count = sum(p.size for p in direct - seen)
            rows.append((name, type(module).__name__, shapes.get(id(module), "?"), f"{count:,}"))
            seen |= direct
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [
        "   ".join([*map(str.ljust, row[:3], widths), row[3].rjust(widths[3])]) for row in rows
    ]
    total = sum(p.size for p in network.parameters())
    frozen = sum(p.size for p in network.parameters() if not p.requires_grad)
    size = sum(p.size * p.dtype.itemsize for p in network.parameters())
    separator = "-" * len(lines[0])
    totals = f"Total: {total:,} parameters ({size / 1000:,.1f} kB), {total - frozen:,} trained"
    steps = f"Steps run eagerly, as {why_eager}." if why_eager else "Steps are replayed in C."
    lines = [lines[0], separator, *lines[1:], separator, totals, steps]
    if made := choices(network):
        width = max(len(subject) for subject, _ in made)
        lines += ["", *(f"{subject:{width}}   {choice}" for subject, choice in made)]
    return "\n".join(lines)


def choices(network: nn.Module) -> list[tuple[str, str]]:
    """Return what the adapted layers chose: (a column or the like, what is done with it)."""
    return [x for m in network.modules() if isinstance(m, Preprocessing) for x in m._choices()]


def _output_shapes(network: nn.Module, input_shape: Shape | None) -> dict[int, str]:
    """Run the network on zeros, and return each layer's output shape as text, by its id."""
    input_spec = input_spec_of(network)
    row = input_spec.row if input_shape is None else input_shape
    encoder = encoder_of(network)
    if row is None or len(input_names(network)) > 1 or (encoder and not encoder.is_adapted):
        return {}
    shapes = {}

    def record_shape(module: nn.Module, inputs: object, output: object) -> None:
        first = output[0] if isinstance(output, tuple) else output
        if isinstance(first, Tensor):
            axes: list[int | None] = list(first.shape)
            if axes[:1] == [_ROWS]:
                axes[0] = None
            if row[:1] == (None,) and axes[1:2] == [_STEPS] and first.ndim > 2:
                axes[1] = None
            shapes[id(module)] = str(tuple(axes))

    shape = (_ROWS, *(_STEPS if n is None else n for n in row))
    is_whole = input_spec.integers == "tokens" or encoder is not None
    x = Tensor(np.zeros(shape, int if is_whole else input_spec.float_dtype))
    with contextlib.ExitStack() as stack:
        for module in network.modules():
            stack.callback(module.register_forward_hook(record_shape).remove)
            if isinstance(module, nn.Normalization) and not module.is_adapted:
                vars(module)["forward"] = lambda x: x
                stack.callback(vars(module).pop, "forward")
        with ForwardContext(network, False) as context, no_grad():
            context.output(x, None)
    return shapes
