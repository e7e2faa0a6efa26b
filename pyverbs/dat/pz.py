"""Protection zones."""

import pyverbs
from pyverbs.dat._engine.resource import Resource
from pyverbs.dat.constants import HandleType
from pyverbs.dat.errors import translated
from pyverbs.dat.handle import Handle, check_handle
from pyverbs.dat.ia import IA


class PZ(Handle):
    """A protection zone: the endpoints and the memory that may be used together."""

    handle_type = HandleType.PZ
    ia: IA

    def __init__(self, ia: IA) -> None:
        check_handle(ia, HandleType.IA, "ia")
        with translated():
            self.pd = pyverbs.PD(ia.context)
        self._open(Resource(ia.resource.adapter, self.handle_type, self, self.pd.close), ia)
