"""Our numbers, against those of the C library's headers."""

import enum
import subprocess

from pyverbs.dat import constants
from tests.support.null_device import COMPILER

PATTERNS = {
    "ReturnType": "DAT_{}",
    "ReturnSubtype": "DAT_{}",
    "HandleType": "DAT_HANDLE_TYPE_{}",
    "Close": "DAT_CLOSE_{}_FLAG",
    "Completion": "DAT_COMPLETION_{}_FLAG",
    "Stream": "DAT_EVD_{}_FLAG",
    "Privilege": "DAT_MEM_PRIV_{}_FLAG",
    "EPState": "DAT_EP_STATE_{}",
    "EventNumber": "DAT_{}",
    "DTOStatus": "DAT_DTO_{}",
    "DTO": "DAT_DTO_{}",
    "IBDTO": "DAT_IB_DTO_{}",
    "IBType": "DAT_IB_{}",
}
IRREGULAR = {"REMOTE_ATOMIC": "DAT_IB_MEM_PRIV_REMOTE_ATOMIC", "RMR_OPERATION_FAILED": "DAT_RMR_OPERATION_FAILED"}


def test_every_number_is_the_headers():
    kinds = [kind for kind in vars(constants).values() if isinstance(kind, enum.EnumMeta) and kind.__members__]
    assert {kind.__name__ for kind in kinds} == set(PATTERNS)
    source = "#define DAT_EXTENSIONS\n#include <netinet/in.h>\n"
    source += "#include <dat2/udat.h>\n#include <dat2/dat_ib_extensions.h>\n"
    for kind in kinds:
        for name, value in kind.__members__.items():
            if value is not constants.IBType.SEND_IMMED:
                c_name = IRREGULAR.get(name, PATTERNS[kind.__name__].format(name))
                source += f'_Static_assert({c_name} == {int(value)}, "{c_name}");\n'
    result = subprocess.run([*COMPILER, "-fsyntax-only", "-xc", "-"], input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
