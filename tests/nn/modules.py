"""One record for each class in nn: (its arguments, its keywords, strategies for its inputs)."""

from hypothesis import strategies as st

from pygrad import nn
from pygrad.testing import tensors

ROWS, SEQUENCES = [tensors((2, 3))], [tensors((2, 3, 2))]
PAIRS, CHANCES = ROWS * 2, [tensors((2, 3), 0.1, 0.9)] * 2
IMAGES = [tensors((1, 2, 3, 2))]
LABELLED = [*ROWS, st.just([2, 0])]
MODULES = {
    **{getattr(nn, name): ((), {}, ROWS) for name in [
        "Identity", "Step", "ReLU", "LeakyReLU", "ELU", "GELU", "SiLU", "Softplus", "Sigmoid",
        "Tanh", "Softmax", "LogSoftmax", "Dropout"]},
    **dict.fromkeys([nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.HalfSSELoss], ((), {}, PAIRS)),
    nn.BCELoss: (([1.0, 2, 3],), {}, CHANCES),
    nn.BCEWithLogitsLoss: ((), {"pos_weight": [1.0, 2, 3]}, CHANCES),
    nn.CrossEntropyLoss: (([1.0, 2, 3],), {"label_smoothing": 0.1}, LABELLED),
    nn.NLLLoss: ((), {}, LABELLED),
    nn.PerceptronLoss: ((), {}, CHANCES),
    nn.Linear: ((3, 2), {}, ROWS),
    nn.Flatten: ((), {}, SEQUENCES),
    nn.Permute: (((0, 2, 1),), {}, SEQUENCES),
    nn.ZeroPad1d: (((2, -1),), {}, SEQUENCES),
    nn.ZeroPad2d: (((1, 0, -1, 2),), {}, IMAGES),
    nn.Embedding: ((3, 2), {}, [st.just([[2, 0, 2]])]),
    nn.Sequential: ((nn.Linear(3, 2), nn.Tanh(), nn.Linear(2, 2)), {}, ROWS),
    nn.MLP: (([3, 4, 2], "relu", "softmax", 0.2), {}, ROWS),
    nn.Perceptron: ((3, 2), {}, ROWS),
    nn.Normalization: ((-1, [1.0, 2, 3], [4.0, 0, 1]), {}, ROWS),
    nn.ManyToOne: ((2, 2, 2), {"output": "softmax"}, [*SEQUENCES, st.just([1, 3])]),
    nn.ManyToMany: ((2, 2, 2), {"vocab_size": 3}, [st.just([[2, 0, 9]]), st.just([2])]),
    nn.OneToMany: ((3, 2, 2, 2), {"feedback": "value"}, ROWS),
    nn.EncoderDecoder: ((2, 2, 2, 3), {}, [*SEQUENCES, st.just([1, 3]), *SEQUENCES]),
    nn.Conv1d: ((3, 2, 2), {"padding": "same", "padding_mode": "reflect"}, SEQUENCES),
    nn.Conv2d: ((2, 2, 2, 2, 1), {"groups": 2}, IMAGES),
    nn.MaxPool2d: ((2,), {"ceil_mode": True}, IMAGES),
    nn.AvgPool2d: ((2, 1, 1), {"count_include_pad": False}, IMAGES),
    nn.LayerNorm: (((3, 2), 0.1), {}, SEQUENCES),
    nn.BatchNorm1d: ((3, 0.1), {"momentum": None}, ROWS),
    nn.BatchNorm2d: ((2, 0.1), {}, IMAGES),
    nn.MultiheadAttention: ((2, 2, 0.2), {"add_bias_kv": True}, SEQUENCES * 3),
    **dict.fromkeys([nn.LSTMCell, nn.GRUCell], ((3, 1), {}, ROWS)),
    **dict.fromkeys([nn.LSTM, nn.GRU], ((2, 1, 2), {"batch_first": True}, SEQUENCES)),
    nn.Recurrent: ((2, 2), {}, [*SEQUENCES, st.sampled_from([None, [1, 3]])]),
    nn.RNNCell: ((3, 2), {}, [*ROWS, tensors((2, 2))]),
    nn.RNN: ((2, 2, 2), {"batch_first": True, "bidirectional": True, "dropout": 0.2},
             [*SEQUENCES, tensors((4, 2, 2)), st.sampled_from([None, [1, 3]])]),
}  # fmt: skip
