"""What `Model.fit` calls as it trains: stopping rules, checkpoints and a gradient monitor."""

from .base import Callback
from .reporting import Checkpoint, GradientMonitor
from .stopping import (
    EarlyStopping,
    GradientNormBelow,
    TargetAccuracy,
    TargetLoss,
    TimeLimit,
    WeightChangeBelow,
)

__all__ = [
    "Callback",
    "Checkpoint",
    "EarlyStopping",
    "GradientMonitor",
    "GradientNormBelow",
    "TargetAccuracy",
    "TargetLoss",
    "TimeLimit",
    "WeightChangeBelow",
]
