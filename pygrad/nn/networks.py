"""Complete networks: the perceptron, the MLP, and four for tasks on sequences."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Sized
from itertools import pairwise

from ..autograd import no_grad
from ..creation import zeros
from ..functions import concatenate, where
from ..kernels.dtypes import TensorLike
from ..sampling import rand_like
from ..tensor import Tensor, as_tensor
from . import functional as F
from .activation_lookup import ActivationLike, activation_layer
from .activations import BY_NAME, check_activation
from .functional.layers import check_dropout
from .functional.sequences import lengths_and_mask
from .init import kaiming_normal_, kaiming_uniform_, xavier_normal_, xavier_uniform_, zeros_
from .layers import Dropout, Embedding, Linear, Sequential, uniform_parameter
from .module import Module, Parameter, check_size
from .recurrent import (
    BY_CELL,
    Carry,
    RecurrentStack,
    State,
    check_cell,
    top_hidden_state,
)

_RELU_LIKE = {BY_NAME[name] for name in ("relu", "leaky_relu", "elu", "gelu", "silu")}
_INITIALIZERS: dict[str, Callable[[Tensor], object]] = {
    "he_normal": kaiming_normal_,
    "he_uniform": kaiming_uniform_,
    "glorot_normal": xavier_normal_,
    "glorot_uniform": xavier_uniform_,
}


class Perceptron(Module):
    """Returns step(x weightᵀ + bias), from (..., n_features) to (..., n_outputs) zeros and ones.

    It starts from zero. SGD on `perceptron_loss`, one row at a time, is Rosenblatt's algorithm.

    Args:
        n_features: The number of inputs.
        n_outputs: The number of units, each with its own weights and bias.

    Example:
        >>> unit = nn.Perceptron(2)
        >>> unit([[1.0, 1.0]]).tolist()
        [[0.0]]
        >>> F.perceptron_loss(unit([[1.0, 1.0]]), [1]).backward()
        >>> optim.SGD(unit.parameters(), lr=1).step()
        >>> unit([[1.0, 1.0]]).tolist()
        [[1.0]]
    """

    def __init__(self, n_features: int, n_outputs: int = 1) -> None:
        self.n_features = check_size("n_features", n_features)
        self.n_outputs = check_size("n_outputs", n_outputs)
        self.weight = Parameter(zeros(n_outputs, n_features))
        self.bias = Parameter(zeros(n_outputs))

    def forward(self, x: TensorLike) -> Tensor:
        return F.step(F.linear(x, self.weight, self.bias))


class MLP(Sequential):
    """A multilayer perceptron: linear layers from (..., sizes[0]) to (..., sizes[-1]).

    Each hidden layer is dropout(activation(x Wᵀ + b)), and the last is output(x Wᵀ + b). Biases
    start at zero.

    A hidden size of "auto" is √(inputs · outputs), of the sizes on either side. Several in a row
    shrink or grow by equal ratios.

    Args:
        sizes: The widths of the input, of each hidden layer, and of the output.
        activation: The hidden layers' activation: a name as in `functional` ("relu", "tanh",
            "sigmoid", ...), "linear" or None for none, a function of a tensor, or a layer such as
            `nn.LeakyReLU(0.2)`, of which each gets a copy. A function of your own is not saved:
            `load_model` then needs `network=`, and the model cannot be exported.
        output: The last layer's activation, such as "softmax", or None for raw scores.
        dropout: The dropout probability after each hidden layer.
        bias: Whether the linear layers have biases.
        init: How the weights are drawn: "he_normal", "he_uniform", "glorot_normal",
            "glorot_uniform", or a function that fills one, such as `nn.init.orthogonal_`. The
            default is "he_normal" for ReLU and its variants, and otherwise "glorot_uniform".

    Example:
        >>> net = nn.MLP([16, "auto", 4], output="softmax")
        >>> [type(layer).__name__ for layer in net]
        ['Linear', 'ReLU', 'Linear', 'Softmax']
        >>> net[0].out_features, net(pg.ones(5, 16)).shape
        (8, (5, 4))
    """

    def __init__(
        self,
        sizes: Sequence[int | str],
        activation: ActivationLike = "relu",
        output: ActivationLike = None,
        dropout: float = 0.0,
        bias: bool = True,
        init: str | Callable[[Tensor], object] | None = None,
    ) -> None:
        if not isinstance(sizes, Sized):
            raise TypeError(f"sizes is one list, as in MLP([4, 8, 3]), not {sizes!r}")
        if len(sizes) < 2:
            raise ValueError(f"sizes needs at least the input's and the output's, not {sizes}")
        hidden, last = activation_layer(activation), activation_layer(output)
        if init is None:
            init = "he_normal" if type(hidden) in _RELU_LIKE else "glorot_uniform"
        if not callable(init) and init not in list(_INITIALIZERS):
            raise ValueError(f"init is a function or one of {list(_INITIALIZERS)}, not {init!r}")
        check_dropout(dropout)
        layers: list[Module] = []
        initialize = init if callable(init) else _INITIALIZERS[init]
        for index, (width_in, width_out) in enumerate(pairwise(_resolve_auto_sizes(sizes))):
            linear, is_hidden = Linear(width_in, width_out, bias), index < len(sizes) - 2
            with no_grad():
                filled = initialize(linear.weight)
            if filled is not None and filled is not linear.weight:
                raise TypeError("init must fill its tensor in place, as those of nn.init do")
            if linear.bias is not None:
                zeros_(linear.bias)
            layers.append(linear)
            if (layer := activation_layer(activation) if is_hidden else last) is not None:
                layers.append(layer)
            if is_hidden and dropout:
                layers.append(Dropout(dropout))
        super().__init__(*layers)


def _resolve_auto_sizes(sizes: Sequence[int | str]) -> list[int]:
    """Replace each run of "auto" by a geometric series between the sizes on either side."""
    ends = (0, len(sizes) - 1)
    given = {i: check_size("a size", n) for i, n in enumerate(sizes) if n != "auto" or i in ends}
    filled = [given[0]]
    for (start, first), (stop, last) in pairwise(given.items()):
        intervals = stop - start
        filled += [
            round(first * (last / first) ** (i / intervals)) for i in range(1, intervals)
        ] + [last]
    return filled


class SequenceNetwork(Module):
    """The base of the networks for sequences: an embedding, recurrent layers and a linear head.

    All are batch first. The embedding is there only if `vocab_size` is given.
    """

    reads_steps = True  # whether the input has a time axis

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        output_size: int,
        cell: str = "rnn",
        vocab_size: int | None = None,
        output: str | None = None,
        num_layers: int = 1,
    ) -> None:
        check_cell(cell)
        self.input_size = check_size("input_size", input_size)
        self.hidden_size = check_size("hidden_size", hidden_size)
        self.output_size = check_size("output_size", output_size)
        self.cell = cell
        self.vocab_size = None if vocab_size is None else check_size("vocab_size", vocab_size)
        self.output = check_activation(output)
        self.num_layers = check_size("num_layers", num_layers)
        self.embedding = None if vocab_size is None else Embedding(vocab_size, input_size)
        self._add_recurrent_layers()
        self.head = Linear(hidden_size, output_size)

    def _add_recurrent_layers(self) -> None:
        self.rnn = self._new_recurrent(self.input_size)

    def _new_recurrent(self, inputs: int) -> RecurrentStack[State]:
        return BY_CELL[self.cell](inputs, self.hidden_size, self.num_layers, batch_first=True)

    def _features(self, x: TensorLike, lengths: TensorLike | None = None) -> Tensor:
        """Check the input, and return what the recurrent layers read."""
        axes = ["batch", "steps"] if self.reads_steps else ["batch"]
        if self.embedding is None:
            axes.append("features")
        tensor = as_tensor(x)
        if tensor.ndim != len(axes):
            raise ValueError(
                f"this {type(self).__name__} needs {'tokens' if self.embedding else 'input'} of "
                f"shape ({', '.join(axes)}), not {tensor.shape}"
            )
        if self.embedding is None:
            return as_tensor(x, self.head.weight.dtype)
        if lengths is not None:  # the padding may hold values that are not valid tokens
            tensor = where(lengths_and_mask(lengths, tensor)[1], tensor, 0)
        return self.embedding(tensor)

    def _run_recurrent(
        self, x: TensorLike, lengths: TensorLike | None, carry: Carry | None
    ) -> tuple[Tensor, State]:
        features = self._features(x, lengths)
        if carry is None:
            return self.rnn(features, None, lengths)
        return carry.run(self.rnn, features, lengths)

    def _activate(self, scores: Tensor) -> Tensor:
        if self.output is not None:
            scores = BY_NAME[self.output]()(scores)
        return scores


class ManyToOne(SequenceNetwork):
    """Returns output(h Wᵀ + b) for the state h after each sequence's last unpadded step.

    From (batch, steps, input_size) to (batch, output_size), as for a sentence's sentiment.

    Args:
        input_size: The number of input features, or with `vocab_size`, the width of the embedding.
        hidden_size: The width of the recurrent state.
        output_size: The number of output values or classes.
        cell: The kind of recurrent layer: "rnn", "lstm" or "gru".
        vocab_size: The number of different tokens. If it is given, the input is integer tokens with
            no feature axis, and the network learns their embedding.
        output: The name of an activation for the result, such as "softmax", or None for raw scores.
        num_layers: The number of stacked recurrent layers.

    Call:
        `net(x, lengths=None, carry=None)`. `lengths` (batch,) gives each sequence's length before
        padding. With a `Carry`, it starts from the state in which its last call ended.

    Example:
        >>> net = nn.ManyToOne(4, 8, 2, cell="lstm", vocab_size=10)
        >>> net([[3, 1, 4], [5, 9, 0]], lengths=[3, 2]).shape
        (2, 2)
    """

    def forward(
        self, x: TensorLike, lengths: TensorLike | None = None, carry: Carry | None = None
    ) -> Tensor:
        _, state = self._run_recurrent(x, lengths, carry)
        return self._activate(self.head(top_hidden_state(state)))


class ManyToMany(SequenceNetwork):
    """Returns output(hₜ Wᵀ + b) at every step t, as for tagging or the next character.

    From (batch, steps, input_size) to (batch, steps, output_size).

    Args:
        input_size: The number of input features, or with `vocab_size`, the width of the embedding.
        hidden_size: The width of the recurrent state.
        output_size: The number of output values or classes.
        cell: The kind of recurrent layer: "rnn", "lstm" or "gru".
        vocab_size: The number of different tokens. If it is given, the input is integer tokens with
            no feature axis, and the network learns their embedding.
        output: The name of an activation for the result, such as "softmax", or None for raw scores.
        num_layers: The number of stacked recurrent layers.

    Call:
        `net(x, lengths=None, carry=None)`. `lengths` (batch,) gives each sequence's length before
        padding. With a `Carry`, it starts from the state in which its last call ended.

    Example:
        >>> nn.ManyToMany(3, 8, 2)(pg.ones(4, 5, 3)).shape
        (4, 5, 2)
    """

    def forward(
        self, x: TensorLike, lengths: TensorLike | None = None, carry: Carry | None = None
    ) -> Tensor:
        states, _ = self._run_recurrent(x, lengths, carry)
        return self._activate(self.head(states))


class DecoderNetwork(SequenceNetwork):
    """Generates `steps` outputs. Each step reads a context vector and the previous output.

    Given the true outputs as `teacher`, it reads those instead. `feedback` says how an output is
    read: "class" (the greatest), "binary" (0 or 1 each), "value" (as it is) or "none". Unless you
    set it, it follows the loss that `Model.compile` was given.
    """

    decoder: RecurrentStack[State]
    task: str | None = None  # see `set_decoder_task`

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        output_size: int,
        steps: int,
        cell: str = "rnn",
        vocab_size: int | None = None,
        output: str | None = None,
        num_layers: int = 1,
        feedback: str | None = None,
    ) -> None:
        if feedback not in (None, "class", "binary", "value", "none"):
            raise ValueError(f"feedback is 'class', 'binary', 'value' or 'none', not {feedback!r}")
        super().__init__(input_size, hidden_size, output_size, cell, vocab_size, output, num_layers)
        self.steps = check_size("steps", steps)
        self.feedback = feedback
        self.feedback_weight = uniform_parameter((output_size, hidden_size), 1, None)

    def _default_feedback(self, task: str) -> str:
        return task

    def _feedback(self) -> str:
        has_classes = self.vocab_size is not None or self.output in ("softmax", "log_softmax")
        task = self.task or ("class" if has_classes else "value")
        return self.feedback or self._default_feedback(task)

    def _encode(self, x: TensorLike, lengths: TensorLike | None) -> tuple[Tensor, State | None]:
        """Return the context, and the decoder's first state."""
        raise NotImplementedError

    def _decode(
        self, context: Tensor, previous: Tensor, state: State | None
    ) -> tuple[Tensor, State]:
        repeated = context[:, None].broadcast_to((*previous.shape[:2], context.shape[1]))
        outputs, last = self.decoder(concatenate([repeated, previous], -1), state)
        return self.head(outputs), last

    def _embed_feedback(self, outputs: Tensor) -> Tensor:
        """From (batch, steps) classes or (batch, steps, output_size) to the decoder's input."""
        weight = self.feedback_weight
        if self._feedback() == "none":
            return zeros(*outputs.shape[:2], self.hidden_size, dtype=weight.dtype)
        if outputs.ndim == 3:
            return outputs._cast(weight.dtype) @ weight
        if self._feedback() != "class":
            raise ValueError("to read class labels, this network needs feedback='class'")
        return F.embedding(outputs, weight)

    def _decode_with_teacher(
        self, context: Tensor, state: State | None, teacher: TensorLike
    ) -> Tensor:
        """Decode with teacher forcing: each step reads the true previous output."""
        target = as_tensor(teacher)
        if target.ndim == 2 and self.output_size == 1:
            target = target[..., None]
        has_labels_or_values = target.ndim >= 2 and target.shape[2:] in ((), (self.output_size,))
        if not has_labels_or_values or len(target) != len(context):
            raise ValueError(
                f"the teacher has shape {target.shape}, but must be ({len(context)}, steps) labels "
                f"or ({len(context)}, steps, {self.output_size}) values"
            )
        previous = self._embed_feedback(target[:, :-1]).pad([(0, 0), (1, 0), (0, 0)])
        return self._decode(context, previous, state)[0]

    def _decode_stepwise(
        self, context: Tensor, state: State | None, steps: int, choose: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Decode a step at a time, feeding back `choose(scores)`. Return scores and choices."""
        previous = zeros(len(context), 1, self.hidden_size, dtype=context.dtype)
        scores, chosen = [], []
        for _ in range(steps):
            score, state = self._decode(context, previous, state)
            scores.append(score)
            chosen.append(choose(score))
            previous = self._embed_feedback(chosen[-1])
        return concatenate(scores, 1), chosen

    def _greedy(self, scores: Tensor) -> Tensor:
        if self._feedback() == "class":
            return scores.argmax(-1)
        return scores > 0 if self._feedback() == "binary" else self._activate(scores)

    def _generate(
        self, x: TensorLike, lengths: TensorLike | None, teacher: TensorLike | None
    ) -> Tensor:
        context, state = self._encode(x, lengths)
        if teacher is None and self._feedback() == "none":
            teacher = zeros(len(context), self.steps)  # it is not read, so all steps run at once
        if teacher is None:
            scores, _ = self._decode_stepwise(context, state, self.steps, self._greedy)
        else:
            scores = self._decode_with_teacher(context, state, teacher)
        return self._activate(scores)

    @no_grad()
    def sample(
        self,
        x: TensorLike,
        steps: int | None = None,
        temperature: float = 1.0,
        lengths: TensorLike | None = None,
    ) -> Tensor:
        """Return (batch, steps) classes, each drawn from softmax(scores / temperature).

        Args:
            x: The input, as for a call of the network.
            steps: The number of steps to generate, by default the network's own.
            temperature: 0 always picks the highest score. The higher it is, the more the draws
                vary.
            lengths: The length of each input sequence before padding, for an `EncoderDecoder`.

        Raises:
            ValueError: If the feedback is not "class", or the temperature is negative.

        Example:
            >>> nn.OneToMany(3, 8, 5, steps=4, feedback="class").sample(pg.ones(2, 3), 6).shape
            (2, 6)
        """
        if self._feedback() != "class":
            raise ValueError(f"sampling needs feedback='class', not {self._feedback()!r}")
        if not temperature >= 0:
            raise ValueError(f"the temperature cannot be {temperature}")

        def draw(scores: Tensor) -> Tensor:  # Gumbel-max trick: add noise, then take the argmax
            return (scores - temperature * (-rand_like(scores).clip(1e-30).log()).log()).argmax(-1)

        count = self.steps if steps is None else check_size("steps", steps)
        return concatenate(self._decode_stepwise(*self._encode(x, lengths), count, draw)[1], 1)


class OneToMany(DecoderNetwork):
    """From (batch, input_size) to (batch, steps, output_size), as for text from its first letter.

    Each step reads the input and the previous output. By default only classes are fed back, as the
    errors in values would add up from step to step.

    Args:
        input_size: The number of input features, or with `vocab_size`, the width of the embedding.
        hidden_size: The width of the recurrent state.
        output_size: The number of output values or classes.
        steps: The number of steps to generate.
        cell: The kind of recurrent layer: "rnn", "lstm" or "gru".
        vocab_size: The number of different tokens. If it is given, the input is integer tokens with
            no feature axis, and the network learns their embedding.
        output: The name of an activation for the result, such as "softmax", or None for raw scores.
        num_layers: The number of stacked recurrent layers.
        feedback: How a step reads the previous output: "class" (the highest-scoring one), "binary"
            (0 or 1 each), "value" (as it is) or "none". By default it follows the loss given to
            `Model.compile`. Before that, it is "class" if there is a `vocab_size` or a softmax
            output.

    Call:
        `net(x, teacher=None)`. `teacher` holds the true outputs, as labels (batch, steps) or values
        (batch, steps, output_size). They are fed back in place of the network's own (teacher
        forcing), and set the number of steps. `net.sample(x)` draws classes at random.

    Example:
        >>> net = nn.OneToMany(3, 8, 5, steps=4, output="softmax")
        >>> net(pg.ones(2, 3)).shape, net.sample(pg.ones(2, 3)).shape
        ((2, 4, 5), (2, 4))
    """

    reads_steps = False

    def _add_recurrent_layers(self) -> None:
        self.decoder = self._new_recurrent(self.input_size + self.hidden_size)

    def _default_feedback(self, task: str) -> str:
        return "class" if task == "class" else "none"

    def _encode(self, x: TensorLike, lengths: TensorLike | None) -> tuple[Tensor, State | None]:
        return self._features(x), None

    def forward(self, x: TensorLike, teacher: TensorLike | None = None) -> Tensor:
        return self._generate(x, None, teacher)


class EncoderDecoder(DecoderNetwork):
    """From (batch, any steps, input_size) to (batch, steps, output_size), as for translation.

    The decoder starts from the encoder's last state, and also reads that state at every step.

    Args:
        input_size: The number of input features, or with `vocab_size`, the width of the embedding.
        hidden_size: The width of the recurrent state.
        output_size: The number of output values or classes.
        steps: The number of steps to generate.
        cell: The kind of recurrent layer: "rnn", "lstm" or "gru".
        vocab_size: The number of different tokens. If it is given, the input is integer tokens with
            no feature axis, and the network learns their embedding.
        output: The name of an activation for the result, such as "softmax", or None for raw scores.
        num_layers: The number of stacked recurrent layers.
        feedback: How a step reads the previous output: "class" (the highest-scoring one), "binary"
            (0 or 1 each), "value" (as it is) or "none". By default it follows the loss given to
            `Model.compile`. Before that, it is "class" if there is a `vocab_size` or a softmax
            output.

    Call:
        `net(x, lengths=None, teacher=None)`. `lengths` (batch,) gives each input's length before
        padding. `teacher` holds the true outputs, as labels (batch, steps) or values
        (batch, steps, output_size). They are fed back in place of the network's own (teacher
        forcing), and set the number of steps. `net.sample(x)` draws classes at random.

    Example:
        >>> net = nn.EncoderDecoder(4, 8, 6, steps=5, cell="gru", vocab_size=10)
        >>> net([[3, 1, 4]]).shape, net([[3, 1, 4]], teacher=[[2, 5]]).shape
        ((1, 5, 6), (1, 2, 6))
    """

    def _add_recurrent_layers(self) -> None:
        self.encoder = self._new_recurrent(self.input_size)
        self.decoder = self._new_recurrent(2 * self.hidden_size)

    def _encode(self, x: TensorLike, lengths: TensorLike | None) -> tuple[Tensor, State | None]:
        _, state = self.encoder(self._features(x, lengths), None, lengths)
        return top_hidden_state(state), state

    def forward(
        self, x: TensorLike, lengths: TensorLike | None = None, teacher: TensorLike | None = None
    ) -> Tensor:
        return self._generate(x, lengths, teacher)


def set_decoder_task(network: Module, task: str | None) -> None:
    """Tell a network's decoders the kind of their targets: "class", "binary" or "value"."""
    for module in network.modules():
        if isinstance(module, DecoderNetwork):
            module.task = task
