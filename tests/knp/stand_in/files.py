"""The stand-in's files. They are little-endian, and ours: KNP's own layouts are not public.

model             "HWPSNN01", then backend.h's Sizes, Neuron array and Synapse array
val_images.bin    "HWPIMG01", then uint32 images, steps and lines, then that many uint8 numbers of spikes
_counts.bin       int32, images by the neurons of the last population
_classes.csv      each image's first neuron with the most spikes
_spikes.bin       uint8, images by steps by all neurons
_potentials.bin   float32, likewise

Each image starts from the network's starting state.
"""

import numpy as np

from pytest_hwparity.families.knp import Activity
from pytest_hwparity.families.knp.network import Network, spans_of

OUTPUTS = ("_counts.bin", "_classes.csv", "_spikes.bin", "_potentials.bin")
FLAGS = ("is_diff", "is_reset", "leak_rev", "saturate", "do_not_save")
NEURON = np.dtype(
    [
        ("threshold", "<f8"),
        ("timer", "<i8"),
        *((name, "<f4") for name in ("potential", "bound", "leak", "reset")),
        *((name, "<u4") for name in ("flags", "first", "end", "unused")),
    ]
)


def write_inputs(folder, network, images=None):
    """The settings that run `network` on `images`, or else on its own input as one image."""
    parsed = Network.parse(network)
    images = parsed.inputs[None] if images is None else images
    assert images.max(initial=0) < 256
    header = np.array(images.shape, "<u4").tobytes()
    (folder / "val_images.bin").write_bytes(b"HWPIMG01" + header + images.astype(np.uint8).tobytes())
    (folder / "model.bin").write_bytes(_model(parsed))
    return {"model": folder / "model.bin", "data": folder}


def _model(parsed):
    given = parsed.neurons
    synapses = parsed.synapses[np.argsort(parsed.synapses["target"], kind="stable")]
    neurons = np.zeros(given["potential"].size, NEURON)
    neurons["threshold"] = given["activation_threshold"] + given["additional_threshold"]
    neurons["timer"] = given["activity_time"]
    neurons["potential"] = given["potential"]
    neurons["bound"] = given["negative_activation_threshold"]
    neurons["leak"] = given["potential_leak"]
    neurons["reset"] = given["potential_reset_value"]
    neurons["flags"] = sum(given[flag].astype(np.uint32) << bit for bit, flag in enumerate(FLAGS))
    edges = np.searchsorted(synapses["target"], np.arange(neurons.size + 1))
    neurons["first"], neurons["end"] = edges[:-1], edges[1:]
    outputs = neurons.size - list(parsed.populations.values())[-1].start
    sizes = [parsed.revision == "master", *parsed.inputs.shape, neurons.size, synapses.size, outputs]
    return b"HWPSNN01" + np.array(sizes, "<u4").tobytes() + neurons.tobytes() + synapses.tobytes()


def read_activity(prefix, network, image=0):
    spans = spans_of(network)
    shape = (-1, network["steps"], max(span.stop for span in spans.values()))
    arrays = (
        np.fromfile(f"{prefix}{suffix}", dtype).reshape(shape)[image]
        for suffix, dtype in (("_spikes.bin", "u1"), ("_potentials.bin", "<f4"))
    )
    return Activity(*({name: array[:, span] for name, span in spans.items()} for array in arrays))
