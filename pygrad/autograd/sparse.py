"""Sparse gradients: a lookup in a large table sends back only the rows that it used."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..functions import concatenate
from ..graph import Gradients, Needs, SliceGradient, gradient_of, mode
from ..kernels import indexing as kernels
from ..kernels.array import Array
from ..kernels.dispatch import empty, this_thread, upload
from ..kernels.dtypes import INT64, DType
from ..kernels.elementwise import COPY, copy
from ..kernels.indexing import ARRAY
from ..kernels.layout import Shape, dense
from ..kernels.memory import Storage
from ..ops import indexing
from ..ops.table import KERNELS
from ..tensor import Tensor


def take_rows(weight: Tensor, index: Tensor) -> Tensor:
    """Return weight[index] for integers from 0 up. A leaf's gradient is a `SparseGradient`."""
    if weight.is_leaf:
        rows = kernels.take_rows(weight._array, index._array, from_end=False)
        return weight._apply(_take_rows_backward, rows, (weight,), (index,), (weight.shape,))
    return indexing.take(weight, (ARRAY,), [index], from_end=False)


@gradient_of("take_rows")
def _take_rows_backward(g: Tensor, needs: Needs, index: Tensor, shape: Shape) -> Gradients:
    if mode.grad_enabled:  # only a dense gradient has a graph
        return indexing._take_backward.rule(g, needs, index, (ARRAY,), shape)
    values = g.reshape(index.size, *shape[1:])
    return [SliceGradient(values, (index.ravel(), shape), _join_lookups)]


def _join_lookups(lookups: list[SliceGradient]) -> SparseGradient:
    rows = [copy(each.region[0]._array, INT64) for each in lookups]  # the caller may reuse them
    values = [each.gradient._array for each in lookups]
    return SparseGradient(_concatenate(rows), _concatenate(values), lookups[0].region[1])


def _concatenate(arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else concatenate(list(map(Tensor._wrap, arrays)))._array


class SparseGradient(Tensor):
    """A gradient that is zero but for some rows, of which it stores only those.

    The methods here keep it sparse. Any other use reads `_array`, and from then on it is dense.
    """

    _is_exposed = True  # so that a replay never reuses its memory

    def __init__(self, rows: Array, values: Array, shape: Shape) -> None:
        self._node, self._layout = None, dense(shape, values.layout.dtype)
        self._dense: Array | None = None
        self._store(rows, values)

    def _store(self, rows: Array, values: Array) -> None:
        """Stand for zeros with values[i] added to row rows[i]. A row may be listed many times."""
        self._rows, self._row_values = rows, values
        self._places: Array | None = None  # set by `_stored`

    @property
    def _array(self) -> Array:
        if self._dense is None:
            self._dense = kernels.add_rows(self._row_values, self.shape, self._rows)
        return self._dense

    @_array.setter
    def _array(self, array: Array) -> None:
        self._dense, self._layout = array, array.layout

    @property
    def is_sparse(self) -> bool:
        """Whether it still stores only the rows that were used."""
        return self._dense is None

    @property
    def shape(self) -> Shape:
        """The shape of the whole table."""
        return self._layout.shape

    @property
    def dtype(self) -> DType:
        """The NumPy dtype of the elements."""
        return self._layout.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def to_dense(self) -> Tensor:
        """Return it as an ordinary tensor."""
        return self._wrap(self._array)

    def coalesce(self) -> SparseGradient:
        """Return a copy that lists each row once, in order."""
        rows, places = np.unique(self._indices().numpy()[0], return_inverse=True)
        shape = (len(rows), *self.shape[1:])
        sums = kernels.add_rows(self._values()._array, shape, upload(places, INT64))
        return SparseGradient(upload(rows, INT64), sums, self.shape)

    def indices(self) -> Tensor:
        """Return the rows that are stored, with shape (1, n). See `coalesce`."""
        return self._wrap(copy(self._rows) if self.is_sparse else _range(len(self)))[None]

    def values(self) -> Tensor:
        """Return the values of those rows, with shape (n, width). Writing to them changes it."""
        self._places = None
        return self._wrap(self._row_values if self._dense is None else self._dense)

    _indices, _values = indices, values

    def clone(self) -> Tensor:
        """Return a copy."""
        if self.is_sparse:
            return SparseGradient(self._rows, copy(self._row_values), self.shape)
        return self.to_dense().clone()

    def zero_(self) -> Tensor:
        """Set it to zero, and return it."""
        rows, values = self._wrap(self._rows)[:0], self._wrap(self._row_values)[:0]
        self._store(rows._array, values._array)
        if self._dense is not None:
            COPY.into(self._dense, self._operand(0)._array)
        return self

    def _unshared(self, used: set[Storage]) -> Tensor:
        self._row_values = self._wrap(self._row_values)._unshared(used)._array
        return self

    def _accumulate(self, g: Tensor) -> None:
        if isinstance(g, SparseGradient) and self.is_sparse and g.is_sparse:
            rows, values = [self._rows, g._rows], [self._row_values, g._row_values]
            self._store(_concatenate(rows), _concatenate(values))
            # Merging repeats bounds the memory, but gives a shape that a replay could not follow.
            if self._rows.layout.size > 2 * len(self) and not this_thread.is_traced():
                merged = self.coalesce()
                self._store(merged._rows, merged._row_values)
            return
        KERNELS["add"].into(self._array, self._array, g._array)
        if isinstance(g, SparseGradient):  # the old rows may have been zeroed since
            self._store(g._rows, g._row_values)

    def _stored(self) -> Tensor:
        """Move each row's sum to one of its places, so that the values have the dense norm.

        Their shape stays the same, as a replay needs. Row rows[i] now has values[_places[i]].
        """
        if self._dense is not None:
            return self
        if self._places is None:
            # Only the entries of the used rows are written or read, so the rest cost no time.
            place_of_row = empty(dense(self.shape[:1], INT64))
            kernels.put_into(place_of_row, _range(self._rows.layout.size), (ARRAY,), [self._rows])
            places = kernels.take_rows(place_of_row, self._rows, from_end=False)
            sums = kernels.add_rows(self._row_values, self._row_values.layout.shape, places)
            self._row_values, self._places = sums, places
        return self._wrap(self._row_values)

    def _rows_and_sums(self) -> tuple[Array, Array]:
        """Return the rows as they are listed, and for each its whole gradient."""
        values = self._stored()._array
        assert self._places is not None
        return self._rows, kernels.take_rows(values, self._places, from_end=False)

    def __reduce__(self) -> tuple[object, ...]:
        return self.to_dense().__reduce__()


def used_rows(gradient: Tensor) -> Tensor:
    """Return a mask of the rows that are not all zero, or are known to have been looked up."""
    mask = (gradient != 0).any(axis=tuple(range(1, gradient.ndim)), keepdims=True)
    if isinstance(gradient, SparseGradient):
        mask[gradient._wrap(gradient._rows)] = True
    return mask


def _range(count: int) -> Array:
    return upload(np.arange(count), INT64)
