"""A TableEncoder in ONNX, with an input for each column that it uses, under that column's name.

Text is a string, with "" for a gap. All else is float64, with NaN for a gap; a date is its seconds
since 1970 in UTC.
"""

import numpy as np

from ... import nn
from ...nn.module import is_users_code
from ...nn.table_features import SECONDS_PER_DAY, Category, Number
from .graph import ML_DOMAIN, Graph

#: The calendar repeats after so many days, which are 400 years.
_DAYS_PER_CYCLE = 146_097


def split_off_encoder(network: nn.Module) -> tuple[nn.TableEncoder | None, nn.Module]:
    """Return a TableEncoder that starts the network and the layers after it, or (None, network)."""
    if network._forward_hooks or is_users_code(network, "forward"):
        return None, network
    if type(network) is nn.TableEncoder:
        network._require_adapted()
        return network, nn.Dropout(0.0)  # it does nothing, but an exported network needs a layer
    if type(network) is nn.Sequential and len(network):
        (name, first), *others = network._named()
        encoder, rest = split_off_encoder(first)
        if encoder is not None:
            return encoder, nn.Sequential({name: rest, **dict(others)})
    return None, network


def add_encoder(g: Graph, encoder: nn.TableEncoder) -> str:
    """Declare the inputs, and return the encoder's output."""
    inputs: dict[str, str] = {}
    for feature in encoder._features:
        if isinstance(feature, Number | Category) and (name := feature.column) not in inputs:
            if name in ("", "output"):
                raise ValueError(f"cannot export a column named {name!r} to ONNX; rename it")
            is_text = isinstance(feature, Category) and feature.kind == "text"
            inputs[name] = g("Unsqueeze", g.add_input(name, "O" if is_text else "f8", ()), [1])

    parts, offsets = [], iter(encoder.offsets.tolist())
    for feature in encoder._used:
        x = _date_part(g, inputs[feature.column], feature.part)
        if isinstance(feature, Number):
            parts += _number(g, feature, x)
        elif feature.is_embedded:
            rows = g("Add", _codes(g, feature, x), next(offsets))
            parts.append(g("Flatten", g("Gather", encoder.embedding, rows)))
        else:
            parts.append(g("Equal", _codes(g, feature, x), np.arange(1 + len(feature.values))))
    features = g("Concat", *(g.cast(part, "float32") for part in parts), axis=1)
    if encoder.weight is None:
        return features
    return g("Gemm", features, encoder.weight, encoder.bias, transB=1)


def _number(g: Graph, feature: Number, x: str) -> list[str]:
    is_gap = _is_nan(g, x)
    filled = g("Where", is_gap, g.float64(feature.median), x)
    scaled = g("Div", g("Sub", filled, g.float64(feature.mean)), g.float64(feature.std))
    return [scaled, is_gap] if feature.has_flag else [scaled]


def _is_nan(g: Graph, x: str) -> str:  # older runtimes have IsNaN only for float32
    return g("IsNaN", g.cast(x, "float32"))


def _codes(g: Graph, feature: Category, x: str) -> str:
    """Return (batch, 1): each value's place among those of the feature, or 0."""
    values = feature.values
    if feature.kind == "text":
        keys, codes = [value or "" for value in values], range(1, 1 + len(values))
        options = {"keys_strings": keys, "values_int64s": list(codes), "default_int64": 0}
        g.has_ml_ops = True
        return g("LabelEncoder", x, domain=ML_DOMAIN, **options)
    if inexact := [value for value in values if value is not None and float(value) != value]:
        raise ValueError(
            f"cannot export the column {feature.column!r} to ONNX: float64 would round its "
            f"value {inexact[0]}; make it text"
        )
    known = np.array([None, *values], float)  # with no match, ArgMax gives the first place
    codes_found = g("ArgMax", g.cast(g("Equal", x, g.float64(known)), "float32"), axis=1)
    if None not in values:
        return codes_found
    return g("Where", _is_nan(g, x), 1 + values.index(None), codes_found)


def _date_part(g: Graph, seconds: str, part: str | None) -> str:
    """Return what `table_features` takes from a date, in arithmetic that keeps a NaN."""

    def divide(x: str, by: int) -> tuple[str, str]:
        quotient = g("Floor", g("Div", x, g.float64(by)))
        return quotient, g("Sub", x, g("Mul", quotient, g.float64(by)))

    def linear(x: str, factor: int, term: int) -> str:
        return g("Add", g("Mul", x, g.float64(factor)), g.float64(term))

    if part is None or part == "time":
        return seconds
    days, rest = divide(seconds, SECONDS_PER_DAY)
    if part == "hour":
        return divide(rest, 3600)[0]
    if part == "weekday":
        return divide(linear(days, 1, 3), 7)[1]
    # Count from 1 March 2000, so that a leap day ends its year, its four years and its cycle. In
    # quarters of a day, centuries are then equally long, and so are years.
    of_century = divide(divide(linear(days, 4, 3 - 4 * 11_017), _DAYS_PER_CYCLE)[1], 4)[0]
    of_year = divide(divide(linear(of_century, 4, 3), 4 * 365 + 1)[1], 4)[0]
    months, fifths = divide(linear(of_year, 5, 2), 153)  # from March, 5 months have 153 days
    from_zero = divide(linear(months, 1, 2), 12)[1] if part == "month" else divide(fifths, 5)[0]
    return linear(from_zero, 1, 1)
