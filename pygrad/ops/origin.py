"""Moved."""  # FORWARD

from .provenance import activation_of, logits_of, raw_logits, record, try_bypass

kind_of = activation_of
remember = record
bypass = try_bypass
__all__ = ["bypass", "kind_of", "logits_of", "raw_logits", "remember"]
