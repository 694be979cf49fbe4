import sys

import pytest

from tests.selftest.families.generated.files import save

pytest.importorskip("torch")

from pytest_hwparity.families.torch.generated.sizes import SMALL, SizeChooser
from pytest_hwparity.families.torch.generated.source import SizedFile

PROBLEM = """
import numpy as np

class Model(nn.Module):
    def __init__(self, width, groups, scale):
        super().__init__()
        self.layers, self.scale = nn.Sequential(nn.Linear(width, width), nn.GroupNorm(groups, width)), scale

    def forward(self, x):
        return self.layers(x) * self.scale

width: int = 65536 * 4
groups, scale = 16384, 100
shape = (1000001, width)

def get_inputs():
    return [INPUT]

def get_init_inputs():
    return [width, groups, scale]
"""


@pytest.fixture
def shrunk(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(making, **settings):
        shrinker = SizeChooser(SizedFile(save(tmp_path / "p.py", PROBLEM.replace("INPUT", making))), settings)
        sizes = shrinker.shrunk()
        assert shrinker.cost(sizes) <= SMALL
        return {str(size): value for size, value in sizes.items()}

    return run


@pytest.mark.parametrize(
    "making",
    [
        "torch.rand(*shape)",
        "torch.rand(*shape, device='cuda')",
        "torch.rand(*shape).cuda() * torch.rand(()).item()",
        "torch.from_numpy(np.zeros(shape, 'float32')).to('cuda')",
    ],
)
def test_a_terabyte_shrinks_and_keeps_what_the_model_needs(shrunk, making):
    sizes = shrunk(making)
    assert sizes["shape[0]"] % 2, "an odd size stays odd"
    assert sizes["width"] >= 4 * sizes["groups"] >= 8
    assert sizes["scale"] == 100, "a number that costs nothing is no size"


def test_a_size_with_no_name_shrinks_too(shrunk):
    assert shrunk("torch.rand(999999, width)")["the number 999999"] < 1000


def test_what_is_derived_from_a_setting_follows_it(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    path = tmp_path / "p.py"
    path.write_bytes("a = b = 64\r\nc, d = 32, a * 2  # größe\r\n".encode("utf-8-sig"))
    module = SizedFile(path).run({}, {"a": 5, "c": [1, 2]})
    assert (module.a, module.b, module.c, module.d) == (5, 64, [1, 2], 10)
