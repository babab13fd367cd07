"""The differentiable operations. Each is a function that calls a kernel, and its gradient rule.

They reach `Tensor` only through the tensors that they are handed, and it adopts them as methods.
"""
