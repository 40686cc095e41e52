"""This module runs a script as `python` would, but with the patch applied."""

import builtins
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from salient.patching.api import patch


class Script(NamedTuple):
    path: str
    arguments: list[str]
    accelerates_models: bool

    def run(self) -> None:
        """Runs the script as `__main__`.

        `runpy` would leave its frames in tracebacks, and take `__main__` away at the end.
        """
        file = Path(self.path).absolute()
        main = ModuleType("__main__")
        loader = SourceFileLoader("__main__", str(file))
        vars(main).update(__file__=str(file), __loader__=loader, __builtins__=builtins)
        sys.modules["__main__"], sys.argv = main, [self.path, *self.arguments]
        if not getattr(sys.flags, "safe_path", False):
            sys.path[0] = str(file.resolve().parent)
        patch(models=self.accelerates_models)
        try:
            exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(main))
        except SystemExit:
            raise
        except BaseException as error:
            traceback = error.__traceback__
            if traceback is not None:
                traceback = traceback.tb_next  # The first frame is ours, and not the script's.
            sys.excepthook(type(error), error.with_traceback(traceback), traceback)
            # Python still decides the exit status, which for Ctrl-C is the signal.
            sys.excepthook = lambda *_: None
            raise
