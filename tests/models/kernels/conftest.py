import pytest

from beamchat.models.kernels import _native
from beamchat.models.kernels.native import NativeKernels


@pytest.fixture(scope="module", params=_native.instruction_sets())
def native(request):
    return NativeKernels(request.param, threads=3)
