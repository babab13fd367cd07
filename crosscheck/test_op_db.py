"""PyTorch's own sample inputs for its ops, with their arguments unchanged.

Each sample goes to the function, the method and the method in place, where pygrad has them. It must
give PyTorch's values and gradients, or be refused with an error. Few may be refused.
`python -m crosscheck.test_op_db` prints the counts and the refusals, for all or for a pattern.
"""

import collections
import functools
import re
import statistics
import sys
import warnings

import numpy as np
import torch

import pygrad as pg

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    from torch.testing._internal.common_methods_invocations import op_db

LEAST_PRESENT = 190
MOST_REFUSED = 0.05
REFUSALS = (TypeError, ValueError, IndexError, NotImplementedError, np.linalg.LinAlgError)
#: With none of PyTorch's keywords these keep NumPy's divisor, so they are compared with that.
NUMPY_DIVISOR = {"var", "std"}
#: The generators differ, so only the shapes and dtypes of these can agree.
#: So it is with the values that `empty` leaves.
RANDOM = (
    "normal",
    "bernoulli",
    "dropout",
    "rand",
    "multinomial",
    "uniform",
    "exponential",
    "empty",
)

DIFFERENTIABLE = {op.full_name for op in op_db if op.supports_autograd}


def look_up(root, path):
    try:
        return functools.reduce(getattr, path.split("."), root)
    except AttributeError:
        return None


def method(name):
    def call(x, *args, **options):
        found = getattr(x, name)
        return found(*args, **options) if callable(found) else found

    return call


def in_place(name):
    return lambda x, *args, **options: getattr(x.clone(), name)(*args, **options)


def squares_of_vectors(f, a, *args, **options):
    """A vector has either sign, and those that `full_matrices` adds are any basis."""
    k, results = min(a.shape[-2:]), f(a, *args, **options)
    if len(results) == 2:
        return results.eigenvalues, results.eigenvectors**2
    return results.U[..., :k] ** 2, results.S, results.Vh[..., :k, :] ** 2


def on_one_triangle(f, b, factor, upper=False):
    """PyTorch gives a gradient to the triangle that it does not read."""
    return f(b, factor.triu() if upper else factor.tril(), upper=upper)


def on_symmetric(f, a, **options):
    """The samples claim to be symmetric, and are not."""
    return f(a + a.mT, **options)


def with_constant_singular_values(f, *args, **options):
    """PyTorch's have no gradient."""
    *others, singular_values = f(*args, **options)
    return *others, singular_values.detach()


def flat_at_zero(f, x, *args, **options):
    """Of the subgradients of a norm at 0, pygrad always gives 0."""
    return f(x * (x != 0), *args, **options)


#: Both libraries are called through these, which leave only what the mathematics defines.
FAIR = {
    "linalg.eigh": squares_of_vectors,
    "linalg.svd": squares_of_vectors,
    "cholesky_solve": on_one_triangle,
    "linalg.pinv.hermitian": on_symmetric,
    "linalg.lstsq": with_constant_singular_values,
    "linalg.lstsq.grad_oriented": with_constant_singular_values,
    "linalg.norm.subgradients_at_zero": flat_at_zero,
}


def variants(op):
    """Return (ours, theirs) for each way of calling an entry that both libraries have."""
    found = {}
    ours, theirs = look_up(pg, op.name), look_up(torch, op.name)
    if callable(ours) and callable(theirs) and not isinstance(ours, type):
        found["function"] = ours, theirs
    for name, make in ((op.name, method), (f"{op.name}_", in_place)):
        has_it = op.inplace_variant is not None or make is method
        if has_it and hasattr(pg.Tensor, name) and hasattr(torch.Tensor, name):
            found[name] = make(name), make(name)
    return found


def arguments(op, sample, variant):
    """A few entries list their samples' arguments in another order than the function has."""
    args = (sample.input, *sample.args)
    if op.name == "where" and variant == "function":
        return args[1], args[0], args[2]
    if op.name == "einsum":
        return args[1], args[0]
    if op.name in ("nn.functional.embedding", "nn.functional.embedding_bag"):
        return args[1], args[0], *args[2:]
    return args


def converted(value, make):
    if isinstance(value, torch.Tensor):
        return make(value)
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(converted(x, make) for x in value)
    if isinstance(value, dict):
        return {name: converted(x, make) for name, x in value.items()}
    return make(value) if isinstance(value, torch.dtype | torch.device) else value


def flattened(value):
    if isinstance(value, list | tuple):
        return [x for part in value for x in flattened(part)]
    return [value]


def run(library, function, args, options):
    """Return the results, and the gradients of a weighted sum of them."""
    made = {}

    def make(value):
        if not isinstance(value, torch.Tensor):
            name = str(value).removeprefix("torch.")
            return value if library is torch else getattr(pg, name, name)
        if id(value) not in made:
            x = value.detach().clone() if library is torch else pg.Tensor(value.detach().numpy())
            made[id(value)] = x.requires_grad_(value.requires_grad)
        return made[id(value)]

    result = function(*converted(args, make), **converted(options, make))
    outputs = [y if hasattr(y, "detach") else library.tensor(y) for y in flattened(result)]
    random = np.random.default_rng(0)
    leaves = [x for x in made.values() if x.requires_grad]
    weights = [library.tensor(np.asarray(random.normal(size=tuple(y.shape)))) for y in outputs]
    ends = [(y * w).sum() for y, w in zip(outputs, weights) if y.requires_grad]
    found = [None] * len(leaves)
    if ends and leaves:
        found = library.autograd.grad(ends, leaves, allow_unused=True)
    gradients = [library.zeros_like(x) if g is None else g for x, g in zip(leaves, found)]
    values = [[y.detach().numpy() for y in each] for each in (outputs, gradients)]
    return isinstance(result, list | tuple), *values


def difference(ours, theirs, is_random, has_float32):
    """Return what differs, or None."""
    if ours[0] != theirs[0] or len(ours[1]) != len(theirs[1]):
        return "structure"
    for what, mine, other in (("value", ours[1], theirs[1]), ("gradient", ours[2], theirs[2])):
        for a, b in zip(mine, other, strict=True):
            if (a.shape, a.dtype) != (b.shape, b.dtype):
                return f"{what}: {a.dtype}{a.shape} for {b.dtype}{b.shape}"
            # Where PyTorch's gradient is NaN, pygrad's may be the 0 of a branch not taken.
            known = ~np.isnan(b) if what == "gradient" else ...
            tolerance = 1e-4 if has_float32 or b.dtype == "float32" else 1e-7
            if not (is_random or np.allclose(a[known], b[known], tolerance, tolerance, True)):
                return what
    return None


def samples(op):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        takes_floats = op.supports_autograd or torch.float64 in op.supported_dtypes("cpu")
        dtype = torch.float64 if takes_floats else torch.int64
        return list(op.sample_inputs("cpu", dtype, requires_grad=op.supports_autograd))


def outcomes(op):
    """Return, for each call, "same", or "refused" or "differs" with the reason."""
    found = []
    is_random = any(word in op.name for word in RANDOM)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for sample, (variant, (ours, theirs)) in (
            (sample, each) for sample in samples(op) for each in variants(op).items()
        ):
            args, options = arguments(op, sample, variant), sample.kwargs
            if fair := FAIR.get(op.full_name):
                ours, theirs = functools.partial(fair, ours), functools.partial(fair, theirs)
            has_keywords = {"dim", "keepdim", "correction", "unbiased"} & set(options)
            keeps_divisor = op.name in NUMPY_DIVISOR and not has_keywords and len(args) == 1
            try:
                expected = run(torch, theirs, args, {"correction": 0} if keeps_divisor else options)
            except (RuntimeError, TypeError, AttributeError):
                continue  # a sample for the function need not suit the methods
            call = f"{variant}: {sample.summary()}"
            try:
                result = run(pg, ours, args, options)
            except REFUSALS as error:
                found.append(("refused", f"{call}: {error}"))
                continue
            draws = is_random or options.get("dropout_p", 0) > 0
            what = difference(result, expected, draws, "float32" in call)
            found.append(("differs", f"{call}: {what}") if what else ("same", call))
    return found


def function_calls():
    """Yield (function, args, options) for each sample that goes to a function of pygrad's."""
    for op in op_db:
        if "function" in (found := variants(op)):
            for sample in samples(op):
                yield found["function"][0], arguments(op, sample, "function"), sample.kwargs


def all_outcomes(pattern=""):
    return {
        op.full_name: outcomes(op)
        for op in op_db
        if variants(op) and re.search(pattern, op.full_name)
    }


def counts(calls):
    return collections.Counter(kind for kind, _ in calls)


def counts_of_differentiable(found):
    return [counts(calls) for name, calls in found.items() if calls and name in DIFFERENTIABLE]


# One test, since it ends with a share of all the samples.
def test_no_sample_differs_and_few_are_refused():
    found = all_outcomes()
    assert [(name, x) for name in found for kind, x in found[name] if kind == "differs"] == []
    each = counts_of_differentiable(found)
    total = sum(each, collections.Counter())
    assert sum(kinds["same"] > 0 for kinds in each) >= LEAST_PRESENT
    assert total["refused"] < MOST_REFUSED * total.total()


if __name__ == "__main__":
    found = all_outcomes("".join(sys.argv[1:]))
    for name, calls in found.items():
        others = sorted(outcome for outcome in calls if outcome[0] != "same")
        if others or not calls:
            print(name, dict(counts(calls)))
        for kind, call in others[:3]:
            print(f"    {kind} {call}")
    each = counts_of_differentiable(found)
    print(
        f"{sum(kinds['same'] > 0 for kinds in each)} of {len(DIFFERENTIABLE)} entries are present"
    )
    print(dict(sum(each, collections.Counter())))
    shares = [kinds["refused"] / kinds.total() for kinds in each]
    print(f"refused, with each entry weighted alike: {statistics.mean(shares):.1%}")
