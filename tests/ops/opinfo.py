"""Torch's own descriptions of its operators, with their samples."""

from torch.testing._internal import common_utils
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo import core

# Each request for samples would search the stack's source files for a unittest, and find none.
common_utils.extract_test_fn = core.extract_test_fn = lambda: None

INFOS = {info.name: info for info in op_db if not info.variant_test_name}
