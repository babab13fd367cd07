"""Functions that turn a function into its derivative.

The function gets tensors for the arguments that `argnums` names, and may use NumPy's functions on
them. Arrays and Python floats become float64, as SciPy wants. Forward mode is built from reverse
mode: uᵀ J is linear in u, so its own vector-Jacobian product with v is J v.
"""

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from ..autograd.functional import jacobian_blocks, pull_back
from ..autograd.modes import enable_grad, is_grad_enabled
from ..functions import stack
from ..graph import LEAF, Node, ancestors_since
from ..jit import boundary, trees
from ..jit.boundary import Function
from ..kernels.blocks import Setting
from ..kernels.dtypes import FLOAT64, transforms
from ..kernels.elementwise import copy, ones
from ..kernels.layout import dense
from ..kernels.memory import next_sequence_number
from ..ops import graph_breaks, views
from ..ops.table import cusps
from ..tensor import Tensor
from .arguments import has_tensors, map_arrays, to_tensor

Argnums: TypeAlias = int | tuple[int, ...]
_Result = TypeVar("_Result")


def _variable(x: Tensor, is_linked: bool) -> Tensor:
    """Return a copy to differentiate by. It is no leaf, as nobody outside wants its gradient."""
    array, parents = copy(x._array), [x._node] if is_linked and x._node else []
    return Tensor._wrap(array, Node(views.COPY, array.layout, parents))


class _Evaluation:
    """One call of a function on a tree of tensors, with the graph from those to its result."""

    def __init__(
        self, function: Function, point: object, has_aux: bool, to_tree: Function = lambda y: y
    ) -> None:
        start, is_enabled = next_sequence_number(), is_grad_enabled()
        self._point, given = trees.take_tensors(point)
        variables = [_variable(x, is_enabled) for x in given]
        # A write in place would give a variable another node.
        self.inputs = [Tensor._wrap(x._array, x._node) for x in variables]

        def evaluate() -> tuple[Any, Any]:
            result = function(self.like_inputs(variables))
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise TypeError("with has_aux=True, the function must return a pair (value, aux)")
            value, aux = result if has_aux else (result, None)
            return trees.rebuild(to_tree(value), _checked_output), aux

        def watched() -> tuple[Any, Any]:
            return graph_breaks.run_watched(graph_breaks.RaiseOnBreak(variables), evaluate)

        with enable_grad(), Setting(transforms, "depth", transforms.depth + 1):
            # Under `no_grad`, an outer derivative sees a constant result.
            pair = watched() if is_enabled else graph_breaks.run_watched(None, watched)
        value, aux = pair
        self._result, self.outputs = trees.take_tensors(value)

        roots = [x._node for x in (*self.outputs, *trees.take_tensors(aux)[1]) if x._node]
        #: Whether a tensor from outside needs a gradient, and so the results need a graph.
        self.is_linked = is_enabled and _reaches_outside(roots, start)
        self.value, self.aux = (value, aux) if self.is_linked else trees.rebuild((value, aux), _cut)

    def like_inputs(self, leaves: Sequence[object]) -> Any:
        return trees.put_tensors(self._point, leaves)

    def like_outputs(self, leaves: Sequence[object]) -> Any:
        return trees.put_tensors(self._result, leaves)

    def pull_back(self, vectors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Return vᵀ J for each input."""
        return _backward(self.needs_graph(vectors), pull_back, self.outputs, self.inputs, vectors)

    def needs_graph(self, vectors: Sequence[Tensor] = ()) -> bool:
        return is_grad_enabled() and (self.is_linked or any(v.requires_grad for v in vectors))

    def transposed(self) -> tuple[Sequence[Tensor], list[Tensor]]:
        """Return uᵀ J for each input, and the u for each output, with a graph between them."""
        layouts = [dense(y.shape, _float_tensor(y).dtype) for y in self.outputs]
        u = [_variable(Tensor._wrap(ones(layout)), False) for layout in layouts]
        return _backward(True, pull_back, self.outputs, self.inputs, u), u


def _backward(create_graph: bool, function: Callable[..., _Result], *args: object) -> _Result:
    """Call a function that walks the graph. If that makes no graph, no derivative is lost."""
    if not create_graph:
        return graph_breaks.run_watched(None, function, *args, False)
    with enable_grad():
        return function(*args, True)


def _reaches_outside(roots: list[Node], start: int) -> bool:
    nodes = ancestors_since(roots, start)
    reached = {*roots, *(parent for node in nodes for parent in node.parents if parent)}
    return any(node.op is LEAF or node.sequence_number < start for node in reached)


def _cut(x: object) -> object:
    return x.detach() if isinstance(x, Tensor) and x.requires_grad else x


def _checked_output(y: object) -> Tensor | None:
    if not (y is None or isinstance(y, Tensor)):
        raise TypeError(
            f"the function returned a {type(y).__name__}, which has no derivative; compute "
            "with pygrad's or NumPy's functions and not math's, and write a constant c as 0 * x + c"
        )
    return y


def _stacked(result: Any) -> Any:
    """Make one tensor of each list of equal shapes, and of each tuple of single numbers."""
    if not trees.is_container(result):
        return result
    items = list(map(_stacked, trees.items_of(result)))
    shapes = {None if trees.is_container(x) else getattr(x, "shape", ()) for x in items}
    is_array = len(shapes) == 1 and None not in shapes and has_tensors(items)
    if is_array and (type(result) is list or (type(result) is tuple and shapes == {()})):
        return stack(items)
    return trees.with_items(result, items)


def _one_number(result: object) -> Tensor:
    value = _stacked(result)
    if isinstance(value, Tensor) and value.size == 1:
        return value.reshape(()) if value.ndim else value
    if value is not None and not trees.is_container(value):
        _checked_output(value)
    found = f"shape {value.shape}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
    raise ValueError(
        f"grad and hessian need a function that returns one number, not {found}; sum it, use "
        "pg.jacobian, or pass has_aux=True if it returns (number, anything else)"
    )


def _float_tensor(x: object) -> Tensor:
    x = to_tensor(x, FLOAT64)
    return x if x.dtype.kind == "f" else x._cast(FLOAT64)


def _transform(
    differentiate: Callable[[Function, Any, bool], object],
    function: Function,
    argnums: Argnums,
    has_aux: bool,
) -> Function:
    """Return the function that calls differentiate(f, x, has_aux), with x the chosen arguments."""
    if not callable(function):
        raise TypeError(f"a transform takes a function, not a {type(function).__name__}")
    is_several = isinstance(argnums, tuple | list)
    positions = tuple(map(operator.index, argnums if is_several else [argnums]))  # type: ignore[arg-type]
    convert_inner = boundary.converter_of(function)

    def convert(args: Sequence[object]) -> tuple[list[object], bool]:
        if not all(-len(args) <= i < len(args) for i in positions):
            raise TypeError(f"argnums is {argnums}, but the call has {len(args)} arguments")
        if len({i % len(args) for i in positions}) < len(positions):
            raise ValueError(f"argnums {argnums} names one argument twice")
        converted, found = convert_inner(args) if convert_inner else (list(args), False)
        for i in positions:
            converted[i] = map_arrays(_float_tensor, args[i])
        return converted, found or any(has_tensors(args[i]) for i in positions)

    def derivative(*args: object, **kwargs: object) -> object:
        def of_chosen(point: Any) -> object:
            given = list(args)
            for i, x in zip(positions, point if is_several else [point]):
                given[i] = x
            return function(*given, **kwargs)

        point = tuple(args[i] for i in positions)
        return differentiate(of_chosen, point if is_several else point[0], has_aux)

    return boundary.transform(function, derivative, convert)


def _value_and_gradient(function: Function, point: object, has_aux: bool) -> tuple[Any, Any]:
    f = _Evaluation(function, point, has_aux, _one_number)
    gradient = f.like_inputs(f.pull_back([f.outputs[0]._operand(1)]))
    return (f.value, f.aux) if has_aux else f.value, gradient


def _gradient(function: Function, point: object, has_aux: bool) -> object:
    value, gradient = _value_and_gradient(function, point, has_aux)
    return (gradient, value[1]) if has_aux else gradient


def _by_rows(function: Function, point: object, has_aux: bool, to_tree: Any = _stacked) -> object:
    f = _Evaluation(function, point, has_aux, to_tree)
    rows = [_backward(f.is_linked, jacobian_blocks, y, f.inputs) for y in f.outputs]
    result = f.like_outputs(list(map(f.like_inputs, rows)))
    return (result, f.aux) if has_aux else result


def _by_columns(function: Function, point: object, has_aux: bool) -> object:
    f = _Evaluation(function, point, has_aux, _stacked)
    linear, u = f.transposed()
    rows: list[list[Tensor]] = [[] for _ in u]
    with Setting(cusps, "give_nan", f.is_linked):  # a graph may serve a second derivative
        for x in linear:
            for row, block in zip(rows, _backward(f.is_linked, jacobian_blocks, x, u)):
                row.append(views.permute(block, (*range(x.ndim, block.ndim), *range(x.ndim))))
    result = f.like_outputs(list(map(f.like_inputs, rows)))
    return (result, f.aux) if has_aux else result


def _second(function: Function, point: object, has_aux: bool) -> object:
    return _by_rows(lambda x: _gradient(function, x, has_aux), point, has_aux, lambda tree: tree)


_ARGUMENTS = """Args:
    function: The f to differentiate. It gets x as tensors.
    argnums: The position of the argument x, or a tuple of positions for a derivative by each.
        x is an array, a list of numbers, or a dict, list or tuple of those.
    has_aux: Whether f returns a pair (value, aux), where aux is only passed on.

Returns:
    A function with the arguments of f. It gives float64 NumPy values, or tensors if it is given
    a tensor or is called inside another transform."""


def value_and_grad(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return x ↦ (f(x), ∇f(x)), for `scipy.optimize.minimize(..., jac=True)`.

    With `has_aux`, it gives ((f(x), aux), ∇f(x)).

    {arguments}

    Example:
        >>> value, gradient = pg.value_and_grad(lambda x: (x**2).sum())([1.0, 2.0])
        >>> float(value), gradient
        (5.0, array([2., 4.]))
    """
    return _transform(_value_and_gradient, function, argnums, has_aux)


def grad_and_value(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Another name for `value_and_grad`, with the pair in PyTorch's order: (∇f(x), f(x))."""
    return _transform(lambda *given: _value_and_gradient(*given)[::-1], function, argnums, has_aux)


def grad(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return x ↦ ∇f(x), in the containers and shapes of x, for an f that returns one number.

    With `has_aux`, it gives (∇f(x), aux).

    {arguments}

    Example:
        >>> pg.grad(lambda x: (x**2).sum())([1.0, 2.0])
        array([2., 4.])
        >>> pg.grad(lambda p: p["a"] * p["b"].sum())({"a": 3.0, "b": [1.0, 1.0]})
        {'a': np.float64(2.0), 'b': array([3., 3.])}
        >>> float(pg.grad(pg.grad(lambda x: x**3))(2.0))
        12.0
    """
    return _transform(_gradient, function, argnums, has_aux)


def jacobian(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return x ↦ df / dx, with the containers and axes of f(x) and then those of x.

    Its cost grows with the size of f(x), so use `jacfwd` if x is smaller. In f's result, a list of
    tensors of one shape counts as one tensor. With `has_aux`, it gives (df / dx, aux).

    {arguments}

    Example:
        >>> pg.jacobian(lambda x: [x[0] * x[1], x[0] + x[1]])([2.0, 3.0])
        array([[3., 2.],
               [1., 1.]])
    """
    return _transform(_by_rows, function, argnums, has_aux)


def jacfwd(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return x ↦ df / dx as `jacobian` does, but in forward mode: its cost grows with x's size.

    {arguments}

    Example:
        >>> pg.jacfwd(lambda p: p[0] * np.arange(3) + p[1])([2.0, 5.0])
        array([[0., 1.],
               [1., 1.],
               [2., 1.]])
    """
    return _transform(_by_columns, function, argnums, has_aux)


def hessian(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return x ↦ d²f / dx², with the containers and axes of x twice. f returns one number.

    With `has_aux`, it gives (d²f / dx², aux).

    {arguments}

    Example:
        >>> pg.hessian(lambda x: x[0] ** 2 * x[1])([1.0, 3.0])
        array([[6., 2.],
               [2., 0.]])
    """
    return _transform(_second, function, argnums, has_aux)


for _function in (value_and_grad, grad, jacobian, jacfwd, hessian):
    _function.__doc__ = inspect.cleandoc(_function.__doc__ or "").replace("{arguments}", _ARGUMENTS)


def _vectors(role: str, tree: object, like: object) -> list[Tensor]:
    """Return a tree's leaves as tensors with the dtypes of another's, whose shapes it must have."""
    if isinstance(like, Tensor) and not trees.is_container(leaf := map_arrays(to_tensor, tree)):
        if leaf is not None and leaf.shape == like.shape:
            return [leaf._cast(_float_tensor(like).dtype)]
    elif trees.is_container(like) and trees.is_container(tree):
        keys = [x.keys() if isinstance(x, dict) else len(x) for x in (tree, like)]  # type: ignore[arg-type]
        if keys[0] == keys[1]:
            pairs = zip(trees.items_of(trees.in_order_of(like, tree)), trees.items_of(like))
            return [x for pair in pairs for x in _vectors(role, *pair)]
    elif like is None:
        return []
    wanted, found = (map_arrays(lambda x: to_tensor(x).shape, x) for x in (like, tree))
    raise ValueError(f"{role} need the containers and shapes {wanted}, not {found}")


def jvp(
    function: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Return (f(*primals), J · tangents): the value, and its slope in one direction.

    Args:
        function: The f to differentiate. It gets tensors, and returns a tensor or a tree of them.
        primals: A tuple of f's arguments.
        tangents: The direction, in the containers and shapes of `primals`.
        has_aux: Whether f returns a pair (value, aux). Then aux comes third in the result.

    Example:
        >>> pg.jvp(lambda x: x**2, ([1.0, 2.0],), ([1.0, 10.0],))
        (array([1., 4.]), array([ 2., 40.]))
    """
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("jvp takes a tuple of arguments and one of tangents: jvp(f, (x,), (v,))")

    def convert(_: object) -> tuple[list[object], bool]:
        return [map_arrays(_float_tensor, x) for x in primals], has_tensors((primals, tangents))

    def push_forward(*point: object) -> tuple[object, ...]:
        vectors = _vectors("the tangents", tangents, point)
        f = _Evaluation(lambda x: function(*x), point, has_aux)
        create_graph = f.needs_graph(vectors)
        with Setting(cusps, "give_nan", create_graph):
            slopes = f.like_outputs(_backward(create_graph, pull_back, *f.transposed(), vectors))
        return (f.value, slopes, f.aux) if has_aux else (f.value, slopes)

    return boundary.call(push_forward, convert, (), {})  # type: ignore[no-any-return]


def vjp(function: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return (f(*primals), v ↦ vᵀ J). v is like f's result, and vᵀ J is a tuple like `primals`.

    Args:
        function: The f to differentiate. It gets tensors, and returns a tensor or a tree of them.
        *primals: f's arguments.
        has_aux: Whether f returns a pair (value, aux). Then aux comes third in the result.

    Example:
        >>> value, pull_back = pg.vjp(lambda x: x**2, [1.0, 2.0])
        >>> pull_back([1.0, 10.0])
        (array([ 2., 40.]),)
    """
    given_tensors = has_tensors(primals) or boundary.is_nested()

    def convert(args: Sequence[object]) -> tuple[list[object], bool]:
        return list(args), given_tensors or has_tensors(args)

    def evaluate() -> tuple[object, ...]:
        point = tuple(map_arrays(_float_tensor, x) for x in primals)
        f = _Evaluation(lambda x: function(*x), point, has_aux)

        def product(v: object) -> object:
            return f.like_inputs(f.pull_back(_vectors("the cotangents", v, f.value)))

        def pull_back(v: object) -> object:
            return boundary.call(product, convert, [v], {})

        return (f.value, pull_back, f.aux) if has_aux else (f.value, pull_back)

    return boundary.call(evaluate, convert, (), {})  # type: ignore[no-any-return]
