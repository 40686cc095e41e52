"""`accelerate`: deferred tensors, the rules that defer an operation, and fusing.

`docs/architecture.md` describes how the modules here fit together.
"""
