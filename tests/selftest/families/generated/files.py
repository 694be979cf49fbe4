"""Problems and candidates of our own, in KernelBench's format."""

import textwrap

HEAD = "import os, sys, time\nimport torch\nimport torch.nn as nn\nimport torch.nn.functional as F\n"

NORM = """
class Model(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.norm = nn.LayerNorm(features)

    def forward(self, x):
        return torch.relu(self.norm(x)) * 2

batch_size, features = 8, 32

def get_inputs():
    return [torch.rand(batch_size, features)]

def get_init_inputs():
    return [features]
"""

#: Sixteen terabytes of input.
HUGE = """
class Model(nn.Module):
    def forward(self, x):
        return x - x.amax(1, keepdim=True)

rows = 1024 * 2048
columns = 2097152

def get_inputs():
    return [torch.rand(rows, columns)]

def get_init_inputs():
    return []
"""


def candidate(forward, init="self.norm = nn.LayerNorm(features)", top=""):
    return f"""{top}
class ModelNew(nn.Module):
    def __init__(self, features=0):
        super().__init__()
{textwrap.indent(init, " " * 8)}

    def forward(self, x):
{textwrap.indent(forward, " " * 8)}
"""


RIGHT = candidate("return 2 * self.norm(x).relu()")


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(HEAD + text)
    return path
