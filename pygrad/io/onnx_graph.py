"""An ONNX graph, built a node at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..config import __version__
from ..extras import require
from .flatten import Shape

OPSET, IR_VERSION = 17, 8  # those of ONNX 1.12, so that old runtimes load the file
_MOST_BYTES = 2**31 - 2**20  # a protocol buffer stops at 2 GiB


class Graph:
    """Values go by name. Anything else that is given to a node becomes a constant."""

    def __init__(self) -> None:
        self.onnx = require("onnx", "onnx")
        self.lengths: str | None = None  # the input that holds them
        self._inputs: list[Any] = []
        self._nodes: list[Any] = []
        self._constants: dict[tuple[Any, ...], Any] = {}

    def add_input(self, name: str, dtype: str, row: Shape) -> str:
        """Declare an input, with a free number of rows."""
        free = [f"axis_{i}" if row.count(None) > 1 else "steps" for i in range(1, 1 + len(row))]
        self._inputs.append(self._declared(name, dtype, [n or x for n, x in zip(row, free)]))
        return name

    def _declared(self, name: str, dtype: str, row: Sequence[int | str | None]) -> Any:
        shape = ["batch", *row]
        return self.onnx.helper.make_tensor_value_info(name, self.code(dtype), shape)

    def code(self, dtype: str) -> int:
        """Return ONNX's number for a dtype."""
        return int(self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def _name_of(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = value.numpy() if hasattr(value, "numpy") else np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        key = array.dtype, array.shape, array.tobytes()  # an unrolled loop stores its weights once
        if key not in self._constants:
            name = f"constant_{len(self._constants)}"
            self._constants[key] = self.onnx.numpy_helper.from_array(array, name)
        return str(self._constants[key].name)

    def several(self, count: int, op: str, *inputs: Any, **attributes: Any) -> list[str]:
        """Add a node, and return its outputs. An input of "" is left out."""
        name = f"{op}_{len(self._nodes)}"
        given, made = [self._name_of(x) for x in inputs], [f"{name}_{i}" for i in range(count)]
        self._nodes.append(self.onnx.helper.make_node(op, given, made, name, **attributes))
        return made

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node with one output."""
        return self.several(1, op, *inputs, **attributes)[0]

    def serialized(self, result: str, row: Shape, metadata: Mapping[str, str]) -> bytes:
        """Return the file of a model whose output is `result`."""
        if sum(len(key[-1]) for key in self._constants) > _MOST_BYTES:
            raise ValueError("cannot export over 2 GiB of weights to one ONNX file")
        helper = self.onnx.helper
        graph = helper.make_graph(
            [*self._nodes, helper.make_node("Identity", [result], ["output"])],
            "pygrad",
            self._inputs,
            [self._declared("output", "float32", row)],  # unnamed, as a stride changes a length
            list(self._constants.values()),
        )
        model = helper.make_model(
            graph,
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="pygrad",
            producer_version=__version__,
        )
        helper.set_model_props(model, dict(metadata))
        self.onnx.checker.check_model(model, full_check=True)
        return bytes(model.SerializeToString())
