import os

import torch

# Triton reads this on being imported, which PyG sees to.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")
