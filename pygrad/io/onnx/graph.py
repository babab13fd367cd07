"""An ONNX graph under construction."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ... import nn
from ...config import __version__
from ...extras import require
from ...tensor import Tensor
from ..flatten import RowShape, Unsupported

OPSET, IR_VERSION = 17, 8  # those of ONNX 1.12, so that old runtimes load the file
ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 2  # it has the op that looks up text
_MAX_BYTES = 2**31 - 2**20  # a protocol buffer stops at 2 GiB
END = 2**62  # past the end of any axis

#: By the type of a layer: a function of the graph, the layer and its input, that adds it.
Table: TypeAlias = dict[type[nn.Module], Callable[..., str]]


class Graph:
    """An ONNX graph, built a node at a time: `g("Add", x, 1.0)` returns its output's name.

    An input that is not a name becomes a constant, and "" leaves an optional one out.
    """

    def __init__(self, layers: Table) -> None:
        self.layers = layers
        self.shape: RowShape = ()  # of the input rows of the layer that is being added
        self.lengths: str | None = None  # the name of the sequences' lengths, if they are padded
        self.padding_mask: str | None = None  # true at the steps that this layer is to skip
        self.has_ml_ops = False
        self._onnx = require("onnx", "onnx")
        self._inputs: list[object] = []
        self._nodes: list[object] = []
        self._constants: list[object] = []
        self._constant_names: dict[tuple[str, tuple[int, ...], bytes], str] = {}

    def __call__(self, op: str, *inputs: object, **attributes: object) -> str:
        """Add a node with one output."""
        return self.add_node(1, op, *inputs, **attributes)[0]

    def add_node(self, outputs: int, op: str, *inputs: object, **attributes: object) -> list[str]:
        """Add a node with so many outputs, and return their names."""
        name = f"{op}_{len(self._nodes)}"
        sources = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        results = [f"{name}_{i}" for i in range(outputs)]
        self._nodes.append(self._onnx.helper.make_node(op, sources, results, name, **attributes))
        return results

    def add(self, layer: nn.Module, x: str) -> str:
        """Add a layer, whose input rows have the shape `self.shape`."""
        if type(layer) not in self.layers:
            raise Unsupported(f"pygrad has no form of its {type(layer).__name__} in ONNX")
        return self.layers[type(layer)](self, layer, x)

    def step_mask(self, x: str, axis: int = 1) -> str:
        """Return (batch, steps), true before each sequence's end, for batch-first x."""
        steps = self("Range", 0, self.size(x, axis), 1)
        return self("Less", steps, self("Unsqueeze", self.lengths, [1]))

    def size(self, x: str, axis: int) -> str:
        """Add the length of an axis, as a scalar."""
        return self("Gather", self("Shape", x), axis)

    def reshape(self, x: str, start: int, stop: int, sizes: object) -> str:
        """Add a reshape that puts these sizes in place of the axes from `start` up to `stop`."""
        before, after = self("Shape", x, end=start), self("Shape", x, start=stop)
        return self("Reshape", x, self("Concat", before, sizes, after, axis=0))

    def float64(self, value: ArrayLike) -> str:
        """Add a constant that is not rounded to float32."""
        return self("Constant", value=self._onnx.numpy_helper.from_array(np.array(value, float)))

    def check_channels(self, spatial_axes: int) -> None:
        """Raise unless the input is (batch, channels) and then so many more axes."""
        if len(self.shape) != 1 + spatial_axes:
            raise Unsupported(f"rows of shape {self.shape} have no axis for the channels")

    def cast(self, x: object, dtype: str) -> str:
        """Add a conversion to another dtype."""
        return self("Cast", x, to=self._type_code(dtype))

    def add_input(self, name: str, dtype: str, shape: RowShape) -> str:
        """Declare an input, with any number of rows."""
        sizes: list[int | str | None] = list(shape)
        for i, size in enumerate(shape):
            if size is None:
                sizes[i] = "steps" if shape.count(None) == 1 else f"axis_{i + 1}"
        self._inputs.append(self._declare(name, dtype, sizes))
        return name

    def _declare(self, name: str, dtype: str, sizes: Sequence[int | str | None]) -> object:
        code = self._type_code(dtype)
        return self._onnx.helper.make_tensor_value_info(name, code, ["batch", *sizes])

    def _type_code(self, dtype: str) -> object:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _constant(self, value: object) -> str:
        array = value.numpy() if isinstance(value, Tensor) else np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        key = array.dtype.kind, array.shape, array.tobytes()  # an unrolled loop shares its weights
        if key not in self._constant_names:
            name = self._constant_names[key] = f"constant_{len(self._constants)}"
            self._constants.append(self._onnx.numpy_helper.from_array(array, name))
        return self._constant_names[key]

    def serialize(self, result: str, shape: RowShape, metadata: Mapping[str, str]) -> bytes:
        """Return the file of a model whose output is `result`."""
        if sum(len(data) for _, _, data in self._constant_names) > _MAX_BYTES:
            raise ValueError("cannot export over 2 GiB of weights to one ONNX file")
        helper = self._onnx.helper
        nodes = [*self._nodes, helper.make_node("Identity", [result], ["output"])]
        # Its free axes have no names, since a stride changes a length.
        output = self._declare("output", "float32", shape)
        opsets = {"": OPSET} | ({ML_DOMAIN: ML_OPSET} if self.has_ml_ops else {})
        model = helper.make_model(
            helper.make_graph(nodes, "pygrad", self._inputs, [output], self._constants),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
            producer_name="pygrad",
            producer_version=__version__,
        )
        helper.set_model_props(model, dict(metadata))
        self._onnx.checker.check_model(model, full_check=True)
        return bytes(model.SerializeToString())
