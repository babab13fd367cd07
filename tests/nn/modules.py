"""One record for each class in nn: (its arguments, its keywords, strategies for its inputs)."""

from hypothesis import strategies as st

from pygrad import nn
from pygrad.testing import tensors

ROWS, SEQUENCES = [tensors((2, 3))], [tensors((2, 3, 2))]
PAIRS, CHANCES = ROWS * 2, [tensors((2, 3), 0.1, 0.9)] * 2
IMAGES = [tensors((1, 2, 3, 2))]
LABELLED = [*ROWS, st.just([2, 0])]
SIGNS, STEPS = st.just([1, -1]), [tensors((2, 2))]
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
    nn.Denormalization: ((-1, [1.0, 2, 3], [4.0, 0, 1]), {}, ROWS),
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
    **{getattr(nn, name): ((), {}, ROWS) for name in [
        "SELU", "CELU", "Mish", "LogSigmoid", "Softsign", "Tanhshrink", "Hardtanh", "ReLU6",
        "Hardsigmoid", "Hardswish", "Hardshrink", "Softshrink", "Softmin", "Dropout1d"]},
    nn.Threshold: ((0.1, 2.0), {}, ROWS),
    nn.GLU: ((0,), {}, ROWS),
    nn.PReLU: ((3, 0.5), {}, ROWS),
    nn.Dropout2d: ((0.3,), {}, IMAGES),
    **dict.fromkeys([nn.MaxPool1d, nn.AvgPool1d], ((2,), {"ceil_mode": True}, ROWS)),
    **dict.fromkeys([nn.AdaptiveAvgPool1d, nn.AdaptiveMaxPool1d], ((2,), {}, ROWS)),
    **dict.fromkeys([nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d], (([2, None],), {}, IMAGES)),
    **dict.fromkeys([nn.ReflectionPad1d, nn.ReplicationPad1d], (((2, 1),), {}, ROWS)),
    **dict.fromkeys([nn.ReflectionPad2d, nn.ReplicationPad2d], ((1,), {}, IMAGES)),
    nn.Upsample: ((), {"scale_factor": (1.5, 2), "mode": "bilinear"}, IMAGES),
    nn.PixelShuffle: ((2,), {}, [tensors((4, 1, 2))]),
    nn.PixelUnshuffle: ((2,), {}, [tensors((1, 2, 4))]),
    nn.Unflatten: ((1, (1, -1)), {}, ROWS),
    **{getattr(nn, name): ((), {}, PAIRS) for name in [
        "CosineSimilarity", "PairwiseDistance", "SoftMarginLoss", "PoissonNLLLoss"]},
    nn.SmoothL1Loss: ((), {"beta": 0.5}, PAIRS),
    nn.KLDivLoss: ((), {"reduction": "batchmean"}, CHANCES),
    nn.GaussianNLLLoss: ((), {"full": True}, [*PAIRS, CHANCES[0]]),
    nn.MarginRankingLoss: ((0.5,), {}, ROWS * 3),
    nn.TripletMarginLoss: ((), {"swap": True}, ROWS * 3),
    nn.HingeEmbeddingLoss: ((0.5,), {}, [tensors((2,)), SIGNS]),
    nn.CosineEmbeddingLoss: ((), {}, [*PAIRS, SIGNS]),
    nn.ConvTranspose1d: ((3, 2, 2, 2, 1, 1), {}, SEQUENCES),
    nn.ConvTranspose2d: ((2, 2, 2, (1, 2)), {"groups": 2}, IMAGES),
    nn.RMSNorm: ((3, 0.1), {}, ROWS),
    nn.GroupNorm: ((1, 3, 0.1), {"bias": False}, SEQUENCES),
    nn.InstanceNorm1d: ((3, 0.1, 0.2, True, True), {}, SEQUENCES),
    nn.InstanceNorm2d: ((2, 0.1), {}, IMAGES),
    nn.Rescaling: (([1, 2, 3], 0.5), {}, ROWS),
    nn.MeanPool: ((), {}, [*SEQUENCES, st.sampled_from([None, [0, 2]])]),
    nn.MaskZero: ((nn.Embedding(3, 2), nn.Recurrent(2, 1, "lstm", True, "selu", True, True)), {},
                  [st.just([[0, 2, 0, 1], [1, 2, 2, 0]])]),
    nn.TimeDistributed: ((nn.Linear(2, 2), nn.Unflatten(1, (2, 1))), {}, SEQUENCES),
    nn.Bilinear: ((3, 3, 1), {}, PAIRS),
    nn.EmbeddingBag: ((3, 2), {"mode": "max"}, [st.just([2, 0, 2, 1]), st.just([0, 3, 3])]),
}  # fmt: skip

#: These only hold or call other modules, whose gradients are checked, or need data to run.
HOLDERS = {
    nn.TableEncoder: ((4, ["a", "b"], ["b"]), {}, None),
    nn.TextEncoder: ((50, 7, "characters", False), {}, None),
    nn.ModuleList: (([nn.Linear(3, 2), nn.ReLU()],), {}, None),
    nn.ModuleDict: (({"a": nn.Linear(3, 2)},), {}, None),
    nn.ParameterList: (([nn.Parameter([1.0]), nn.Parameter([[2.0, 3.0]])],), {}, None),
    nn.ParameterDict: (({"a": nn.Parameter([1.0])},), {}, None),
    nn.TransformerEncoderLayer: ((2, 1, 2, 0.2, "gelu", 0.1), {"norm_first": True}, STEPS),
    nn.TransformerDecoderLayer: ((2, 1, 1, 0.2, "gelu", 0.1), {"bias": False}, STEPS * 2),
    nn.TransformerEncoder: ((nn.TransformerEncoderLayer(2, 1, 2), 2), {}, STEPS),
    nn.TransformerDecoder: ((nn.TransformerDecoderLayer(2, 1, 2), 1, nn.RMSNorm(2)), {}, STEPS * 2),
    nn.Transformer: ((2, 2, 1, 1, 3), {"activation": "gelu", "norm_first": True}, STEPS * 2),
}
