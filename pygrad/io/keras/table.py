"""The layers that go to and from Keras. Each has one row, with its reader and its writer.

Bidirectional and TimeDistributed have none: `structure` finds the layers inside them.
"""

from ... import nn
from . import convolution, layers, recurrent
from .translation import FUNCTIONS

ROWS = layers.ROWS + convolution.ROWS + recurrent.ROWS
BY_NAME = {name: row for row in ROWS for name in row.names}
BY_KIND = {kind: row for row in ROWS for kind in row.kinds}
WRITABLE = {*BY_KIND, nn.TimeDistributed}
CHANNELS_FIRST = {kind for kind, row in BY_KIND.items() if row.channels_first}
ELEMENTWISE = {nn.Dropout, *(kind for kind, _ in FUNCTIONS.values())} - {nn.Softmax, nn.LogSoftmax}
