"""A pytest plugin that puts another build of the extension in place of the installed one."""

import importlib.util
import os
import sys

_spec = importlib.util.spec_from_file_location("salient._native", os.environ["SALIENT_NATIVE"])
assert _spec.name not in sys.modules, "salient was imported before its extension was replaced"
sys.modules[_spec.name] = _native = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_native)


def pytest_sessionstart():
    from salient.sampling import engine

    assert engine._native is _native, "salient did not take the sanitized extension"


def pytest_configure():
    # The runtime is loaded by now, and the programs that tests start have no use for it.
    del os.environ["LD_PRELOAD"]
