"""Recurrent layers in ONNX. onnxruntime runs them only with the steps as the first axis."""

from collections.abc import Sequence

import numpy as np

from ... import nn
from ...nn.activations import BY_NAME
from ...nn.networks import DecoderNetwork
from ..flatten import (
    reorder_gates,
    single_layers,
)
from .graph import Graph, Table
from .layers import step

#: By cell: ONNX's op, which of our gates each of its gates is, and how many parts its state has.
_CELLS = {
    "rnn": ("RNN", [0], 1),
    "lstm": ("LSTM", [0, 3, 1, 2], 2),  # i, o, f, c
    "gru": ("GRU", [1, 0, 2], 1),  # z, r, h
}


def _cell(g: Graph, layer: nn.Recurrent, x: str, lengths: str, state: Sequence[str]) -> list[str]:
    """Add a recurrent op, and return its outputs and then each part of its last state."""
    op, gates, parts = _CELLS[layer.cell]
    options: dict[str, object] = {"hidden_size": layer.hidden_size}
    if op == "RNN":
        options["activations"] = [layer.nonlinearity.title()]
    elif op == "GRU":
        options["linear_before_reset"] = 1
    w, r, *biases = (reorder_gates(p.numpy(), gates)[None] for p in layer.rnn.parameters())
    bias = np.hstack(biases) if biases else ""
    return g.add_node(1 + parts, op, x, w, r, bias, lengths, *state, **options)


def _encode(g: Graph, layer: nn.Recurrent, x: str) -> tuple[str, list[str]]:
    """Return the time-first outputs, and the last state, for time-first x."""
    # Runtimes differ on empty sequences, so those run for a step and are zeroed after.
    lengths = g.cast(g("Max", g.lengths, 1), "int32") if g.lengths else ""
    outputs, *state = _cell(g, layer, x, lengths, ())
    if g.lengths:
        has_steps = g("Unsqueeze", g("Greater", g.lengths, 0), [1])
        state = [g("Where", has_steps, part, 0.0) for part in state]
    return g("Squeeze", outputs, [1]), state


def _swap_batch_and_time(g: Graph, x: str) -> str:
    return g("Transpose", x, perm=[1, 0, 2])


def _recurrent(g: Graph, layer: nn.Recurrent, x: str) -> str:
    outputs, state = _encode(g, layer, _swap_batch_and_time(g, x))
    if not layer.return_sequences:
        return g("Squeeze", state[0], [0])
    outputs = _swap_batch_and_time(g, outputs)
    if not g.lengths:
        return outputs
    return g("Where", g("Unsqueeze", g.step_mask(x), [2]), outputs, 0.0)


def _one_to_many(g: Graph, network: nn.OneToMany, x: str) -> str:
    context = x if network.embedding is None else g.add(network.embedding, x)
    return _decode(g, network, context, [[] for _ in range(network.num_layers)])


def _encoder_decoder(g: Graph, network: nn.EncoderDecoder, x: str) -> str:
    x = _swap_batch_and_time(g, x if network.embedding is None else g.add(network.embedding, x))
    states = []
    for layer in single_layers(network.encoder):
        x, state = _encode(g, layer, x)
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
