"""The differentiable operations. Each is a function that calls a kernel, and its gradient rule.

`Tensor` imports them as its methods. So they cannot import it, and use their arguments' methods.
"""
