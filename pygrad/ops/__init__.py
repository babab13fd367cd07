"""The differentiable operations. Each is a function that calls a kernel, and its gradient rule.

Start with `linalg`, which shows the pattern. `Tensor` imports the ops as its methods, so they
cannot import it: they make tensors with their arguments' `_apply`, `_wrap` and `_operand`.
"""
