"""The names under which released pickles look for the store's modules."""

import sys

sys.modules.update(
    {
        name.replace("salient", __name__, 1): module
        for name, module in list(sys.modules.items())
        if name.startswith("salient.store")
    }
)
