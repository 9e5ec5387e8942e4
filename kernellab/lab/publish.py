"""The released name of `kernellab.maintenance.publish`."""

import importlib
import sys

_command = importlib.import_module("kernellab.maintenance.publish")
if __name__ == "__main__":
    sys.exit(_command.main())
sys.modules[__name__] = _command
