"""Recurrent layers in ONNX. onnxruntime runs them only with the steps as the first axis."""

from collections.abc import Sequence

import numpy as np

from ... import nn
from ...nn.activations import BY_NAME
from ...nn.networks import DecoderNetwork
from ..flatten import (
    Unsupported,
    reorder_gates,
    single_layers,
)
from .activations import step
from .graph import Graph, Table

#: By cell: ONNX's op, which of our gates each of its gates is, and how many parts its state has.
_CELLS = {
    "rnn": ("RNN", [0], 1),
    "lstm": ("LSTM", [0, 3, 1, 2], 2),  # i, o, f, c
    "gru": ("GRU", [1, 0, 2], 1),  # z, r, h
}
#: By our name: ONNX's, with its alpha and beta.
_NONLINEARITIES: dict[str, tuple[str, list[float], list[float]]] = {
    **{
        name: (name.title(), [], []) for name in ("tanh", "relu", "sigmoid", "softplus", "softsign")
    },
    "elu": ("Elu", [1.0], []),
    "linear": ("Affine", [1.0], [0.0]),
}


def _cell(g: Graph, layer: nn.Recurrent, x: str, lengths: str, state: Sequence[str]) -> list[str]:
    """Add a recurrent op, and return its outputs and then each part of its last state."""
    op, gates, parts = _CELLS[layer.cell]
    if layer.nonlinearity not in _NONLINEARITIES:
        raise Unsupported(f"ONNX's has no nonlinearity={layer.nonlinearity!r}")
    (name, alpha, beta), directions = _NONLINEARITIES[layer.nonlinearity], 1 + layer.bidirectional
    options = {
        "hidden_size": layer.hidden_size,
        "direction": "bidirectional" if layer.bidirectional else "forward",
        "activations": ([name] if op == "RNN" else ["Sigmoid", *[name] * parts]) * directions,
        "activation_alpha": alpha * parts * directions or None,
        "activation_beta": beta * parts * directions or None,
        "linear_before_reset": 1 if op == "GRU" else None,
    }
    arrays = [reorder_gates(p.numpy(), gates) for p in layer.rnn.parameters()]
    each = len(arrays) // directions
    w, r, *biases = (np.stack(arrays[i::each]) for i in range(each))
    bias = np.hstack(biases) if biases else ""
    return g.add_node(1 + parts, op, x, w, r, bias, lengths, *state, **options)


def _encode(g: Graph, layer: nn.Recurrent, x: str, lengths: str | None) -> tuple[str, list[str]]:
    """Return the time-first outputs, and the last state, for time-first x."""
    # Runtimes differ on empty sequences, so those run for a step and are zeroed after.
    nonzero = g.cast(g("Max", lengths, 1), "int32") if lengths else ""
    outputs, *state = _cell(g, layer, x, nonzero, ())
    if lengths:
        has_steps = g("Unsqueeze", g("Greater", lengths, 0), [1])
        state = [g("Where", has_steps, part, 0.0) for part in state]
    return _join_directions(g, layer, outputs, 1), state


def _join_directions(g: Graph, layer: nn.Recurrent, x: str, axis: int) -> str:
    if layer.bidirectional:
        x = g("Concat", *g.add_node(2, "Split", x, axis=axis), axis=-1)
    return g("Squeeze", x, [axis])


def _swap_batch_and_time(g: Graph, x: str) -> str:
    return g("Transpose", x, perm=[1, 0, 2])


def _run(g: Graph, layer: nn.Recurrent, x: str, lengths: str | None) -> str:
    outputs, state = _encode(g, layer, _swap_batch_and_time(g, x), lengths)
    if layer.return_sequences:
        return _swap_batch_and_time(g, outputs)
    return _join_directions(g, layer, state[0], 0)


def _recurrent(g: Graph, layer: nn.Recurrent, x: str) -> str:
    if g.padding_mask:
        return _skipping(g, layer, x, g("Not", g.padding_mask))
    y = _run(g, layer, x, g.lengths)
    if not (g.lengths and layer.return_sequences):
        return y
    return g("Where", g("Unsqueeze", g.step_mask(x), [2]), y, 0.0)


def _skipping(g: Graph, layer: nn.Recurrent, x: str, is_kept: str) -> str:
    """Add what `Recurrent._skipping` does."""

    def steps_at(x: str, indices: str) -> str:
        return g("GatherND", x, g("Unsqueeze", indices, [2]), batch_dims=1)

    kept, count = g.cast(is_kept, "int64"), g("Shape", x, start=1, end=2)
    _, order = g.add_node(2, "TopK", kept, count)  # of equal values, the earliest comes first
    kept_so_far = g("CumSum", kept, 1)
    y = _run(g, layer, steps_at(x, order), g("Gather", kept_so_far, -1, axis=1))
    if not layer.return_sequences:
        return y
    has_output = is_kept if layer.bidirectional else g("Greater", kept_so_far, 0)
    y = steps_at(y, g("Max", g("Sub", kept_so_far, 1), 0))
    return g("Where", g("Unsqueeze", has_output, [2]), y, 0.0)


def _one_to_many(g: Graph, network: nn.OneToMany, x: str) -> str:
    context = x if network.embedding is None else g.add(network.embedding, x)
    return _decode(g, network, context, [[] for _ in range(network.num_layers)])


def _encoder_decoder(g: Graph, network: nn.EncoderDecoder, x: str) -> str:
    x = _swap_batch_and_time(g, x if network.embedding is None else g.add(network.embedding, x))
    states = []
    for layer in single_layers(network.encoder):
        x, state = _encode(g, layer, x, g.lengths)
        states.append(state)
    return _decode(g, network, g("Squeeze", states[-1][0], [0]), states)


def _decode(g: Graph, network: DecoderNetwork, context: str, states: list[list[str]]) -> str:
    """Add a decoder, with its steps unrolled."""

    def activate(scores: str) -> str:
        return scores if network.output is None else g.add(BY_NAME[network.output](), scores)

    g.shape = (network.hidden_size,)  # what the head takes
    shape = g("Concat", g("Shape", context, end=1), [network.hidden_size], axis=0)
    previous, layers, scores = g("ConstantOfShape", shape), single_layers(network.decoder), []
    feedback = network._feedback()
    for time in range(network.steps):
        x = g("Unsqueeze", g("Concat", context, previous, axis=1), [0])
        for depth, layer in enumerate(layers):
            _, *states[depth] = _cell(g, layer, x, "", states[depth])
            x = states[depth][0]
        score = g.add(network.head, g("Squeeze", x, [0]))
        scores.append(g("Unsqueeze", score, [1]))
        if feedback == "none" or time == network.steps - 1:
            continue
        if feedback == "class":
            previous = g("Gather", network.feedback_weight, g("ArgMax", score, axis=1, keepdims=0))
        else:
            value = step(g, score) if feedback == "binary" else activate(score)
            previous = g("MatMul", value, network.feedback_weight)
    return activate(g("Concat", *scores, axis=1))


LAYERS: Table = {
    nn.Recurrent: _recurrent,
    nn.OneToMany: _one_to_many,
    nn.EncoderDecoder: _encoder_decoder,
}
