"""Probability distributions with PyTorch's interface. Their draws come from pygrad's generator."""

import re
import sys
from typing import TYPE_CHECKING

from ..lazy import loader
from .base import Distribution, Independent, kl_divergence
from .continuous import Beta, Exponential, Gamma, LogNormal, Normal, StudentT, Uniform
from .discrete import Bernoulli, Categorical, Poisson
from .multivariate import Dirichlet, MultivariateNormal

__all__ = [
    "Bernoulli", "Beta", "Categorical", "Dirichlet", "Distribution", "Exponential", "Gamma",
    "Independent", "LogNormal", "MultivariateNormal", "Normal", "Poisson", "StudentT", "Uniform",
    "kl_divergence",
]  # fmt: skip

# PyTorch has a module for each, as in `from torch.distributions.log_normal import LogNormal`.
for _name in ["kl", "studentT", *(re.sub(r"\B([A-Z])", r"_\1", x).lower() for x in __all__[:-1])]:
    globals()[_name] = sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]

if not TYPE_CHECKING:  # a missing name's error says what to write instead
    __getattr__, __dir__ = loader(__name__)
