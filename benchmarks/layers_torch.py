"""How often `hw.check_layers` names a planted fault in a PyTorch model, and whether it blames a clean one.

    python benchmarks/layers_torch.py [faults] [clean] [depth] [--only TEXT]

The reference is always the clean model in float32. `faults` downloads three small models.
"""

from __future__ import annotations

import argparse
import copy
import math
import re
import subprocess
import sys
import time
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import torch
import transformers
from torch import nn
from transformers.pytorch_utils import Conv1D

from pytest_hwparity import ParityError
from pytest_hwparity.families.torch import TorchDevice

TEXTS = ["The quick brown fox jumps over the lazy dog, and then it runs back into the woods.", "Rain is due."]
#: int8 is torch's dynamic quantisation. w8 has int8 weights, with a scale a row, and computes in f32.
PRECISIONS = ("f32", "bf16", "int8", "w8")
TEXT_MODELS = ("T5", "Llama", "Mixtral")


def distilgpt2():
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    for name, old in list(model.named_modules()):
        if isinstance(old, Conv1D):  # torch quantises nn.Linear only
            new = nn.Linear(*old.weight.shape)
            new.load_state_dict({"weight": old.weight.T, "bias": old.bias})
            model.set_submodule(name, new)
    tokens = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")(
        TEXTS[0], return_tensors="pt"
    )
    return model, dict(tokens)


def whisper():
    """The encoder, cut to two seconds of sound."""
    encoder, frames = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder, 100
    encoder.config.max_source_positions = frames
    encoder.embed_positions = nn.Embedding.from_pretrained(encoder.embed_positions.weight[:frames].clone())
    seconds = torch.arange(32_000) / 16_000
    chirp = 0.3 * torch.sin(2 * math.pi * (200 + 600 * seconds) * seconds) + 0.02 * torch.randn(32_000)
    features = transformers.WhisperFeatureExtractor()(
        chirp.numpy(), sampling_rate=16_000, return_tensors="pt"
    )
    return encoder, (features.input_features[..., : 2 * frames],)


def minilm():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXTS, padding=True, return_tensors="pt")
    return transformers.AutoModel.from_pretrained(name), dict(tokens)


class Int8Weights(nn.Module):
    def __init__(self, linear):
        super().__init__()
        self.register_buffer("scale", linear.weight.data.abs().amax(1).clamp(min=1e-12) / 127)
        self.register_buffer("weight", (linear.weight.data / self.scale[:, None]).round().to(torch.int8))
        self.bias = linear.bias

    def forward(self, x):
        return nn.functional.linear(x, self.weight * self.scale[:, None], self.bias)


def in_precision(model, precision):
    if precision == "w8":
        for name, module in list(model.named_modules()):
            if isinstance(module, nn.Linear):
                model.set_submodule(name, Int8Weights(module))
        return model
    if precision == "int8":
        return torch.ao.quantization.quantize_dynamic(model, {nn.Linear}, inplace=True)
    return model.to({"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}[precision])


# Each fault takes the module that should be blamed. It is planted before the model changes precision.


def last_columns_lost(linear):
    linear.weight[:, -32:] = 0


def one_row_lost(linear):
    linear.weight[7] = 0


def bias_lost(module):
    module.bias.zero_()


def scaled(factor, linear):
    linear.weight.mul_(factor)


def setting(name, value, module):
    setattr(module, name, value)


def formula(function, module):
    module.forward = function


def through_float16(module):
    module.register_forward_hook(lambda _, args, y: y.half().to(y.dtype))


def last_token_stale(module):
    module.register_forward_hook(lambda _, args, y: torch.cat([y[:, :-1], y[:, -2:-1]], 1))


def residual_lost(output):
    output.forward = lambda hidden, residual: output.LayerNorm(output.dense(hidden))


def residual_after_norm(block):
    def forward(hidden, *args, **kwargs):
        hidden = hidden + block.attn(block.ln_1(hidden), cache=args[0])[0]
        normed = block.ln_2(hidden)
        return normed + block.mlp(normed)

    block.forward = forward


def residual_scaled(layer):
    def forward(hidden, *args, **kwargs):
        hidden = hidden + layer.self_attn(layer.self_attn_layer_norm(hidden))[0]
        return 0.95 * hidden + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden))))

    layer.forward = forward


def mask_lost(attention):
    def forward(hidden, *args, **kwargs):
        return attention.output(attention.self(hidden, attention_mask=None)[0], hidden), None

    attention.forward = forward


def quick_gelu(x):
    return x * torch.sigmoid(1.702 * x)


TANH_GELU = partial(nn.functional.gelu, approximate="tanh")
ALL, F32 = PRECISIONS, ("f32",)
#: The module, what is wrong with it, and the precisions. Faults below bf16's rounding skip it.
FAULTS = {
    distilgpt2: [
        ("transformer.h.2.mlp.c_proj", "the last 32 columns zeroed", last_columns_lost, ALL),
        ("transformer.h.2.mlp.act", "GELU by erf, not tanh", partial(formula, nn.functional.gelu), F32),
        ("transformer.h.4.attn.c_attn", "weights 3% too large", partial(scaled, 1.03), ALL),
        ("transformer.h.1", "parent: the residual taken after the norm", residual_after_norm, ALL),
        (
            "transformer.h.3.attn",
            "parent: scores scaled by 1/7, not 1/8",
            partial(setting, "scaling", 1 / 7),
            ALL,
        ),
        ("transformer.h.0.ln_1", "eps 1e-3, not 1e-5", partial(setting, "eps", 1e-3), ALL),
    ],
    whisper: [
        (
            "layers.1.activation_fn",
            "GELU by tanh, not erf",
            partial(formula, TANH_GELU),
            ("f32", "int8", "w8"),
        ),
        ("layers.2.activation_fn", "GELU by sigmoid", partial(formula, quick_gelu), ALL),
        ("conv2", "padding by reflection", partial(setting, "padding_mode", "reflect"), ALL),
        ("layers.3.self_attn.v_proj", "the bias lost", bias_lost, ALL),
        ("layers.2", "parent: the residual scaled by 0.95", residual_scaled, ALL),
        ("layers.0.fc1", "its result passed through float16", through_float16, F32),
    ],
    minilm: [
        ("encoder.layer.3.intermediate.dense", "one row of 1,536 zeroed", one_row_lost, ALL),
        ("encoder.layer.1.output", "parent: no residual", residual_lost, ALL),
        ("encoder.layer.4.attention", "parent: the padding mask not passed on", mask_lost, ALL),
        ("encoder.layer.2.attention.output.LayerNorm", "the last token stale", last_token_stale, ALL),
        ("encoder.layer.5.attention.self.key", "weights 0.1% too large", partial(scaled, 1.001), F32),
    ],
}


def random_model(kind, config, **inputs):
    return lambda: (kind(config), inputs)


def untuned(left_padding):
    """Other architectures, with random weights."""
    t, ids = transformers, torch.randint(1, 500, (2, 24))
    mask = (torch.arange(24) < torch.tensor([[24], [17]])).long()
    mask = mask.flip(1) if left_padding else mask
    text = {"input_ids": ids, "attention_mask": mask}
    sizes = {"vocab_size": 500, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 3}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    t5 = t.T5Config(vocab_size=500, d_model=128, d_ff=256, d_kv=32, num_heads=4, num_layers=2)
    resnet = t.ResNetConfig(depths=[1, 2, 1, 1], hidden_sizes=[32, 64, 128, 256], embedding_size=16)
    vit = t.ViTConfig(image_size=64, **{key: sizes[key] for key in list(sizes)[1:5]})
    image = torch.randn(2, 3, 64, 64)
    return {
        "ResNet": random_model(t.ResNetForImageClassification, resnet, pixel_values=image),
        "T5": random_model(t.T5ForConditionalGeneration, t5, decoder_input_ids=ids[:, :9], **text),
        "Llama": random_model(t.LlamaForCausalLM, t.LlamaConfig(**sizes), **text),
        "Mixtral": random_model(t.MixtralForCausalLM, t.MixtralConfig(**sizes), **text),
        "ViT": random_model(t.ViTModel, vit, pixel_values=image),
    }


def blamed(model, reference, inputs, **options):
    """The modules that were blamed, or None for a pass, and the seconds that it took."""
    start = time.perf_counter()
    try:
        TorchDevice(TorchDevice.find("cpu")).check_layers(
            model, reference=reference, inputs=inputs, **options
        )
    except ParityError as error:
        return error.blamed, time.perf_counter() - start
    return None, time.perf_counter() - start


def measure(models, plans, only):
    """`plans` gives a model's cases: the guilty module or None, words, the fault, and the precision."""
    score = Counter()
    for title, load in models.items():
        cases = [case for case in plans(load) if only in f"{title} {case[3]} {case[1]}"]
        if not cases:
            continue
        torch.manual_seed(0)
        reference, inputs = load()
        for guilty, words, plant, precision in cases:
            model = copy.deepcopy(reference.eval())
            with torch.no_grad():
                plant(model.get_submodule(guilty or ""))
            names, seconds = blamed(in_precision(model, precision), reference, inputs)
            first = names is None if guilty is None else (names or [])[:1] == [guilty]
            score.update(cases=1, right=first, alone=first and len(names or "") < 2)
            print(f"{'ok  ' if first else 'MISS'} {title:11}{precision:5}{seconds:5.1f} s  {words}: {names}")
    return score


def faults(only):
    def plans(load):
        return [(*fault[:3], precision) for fault in FAULTS[load] for precision in fault[3]]

    score = measure({load.__name__: load for load in FAULTS}, plans, only)
    print("of {cases} faults, {right} were blamed first, {alone} of them alone".format_map(score))


def clean(only):
    def eager(model):
        if model.config._attn_implementation == "sdpa":
            model.set_attn_implementation("eager")

    def plans(load):
        same = [(None, "clean", lambda model: None, precision) for precision in ("bf16", "f16", "int8", "w8")]
        return same + [(None, "clean, eager attention", eager, precision) for precision in ("f32", "bf16")]

    torch.manual_seed(0)
    score = measure({load.__name__: load for load in FAULTS} | untuned(left_padding=False), plans, only)
    print("of {cases} clean models, {right} passed".format_map(score))
    torch.manual_seed(0)
    padded = {name: load for name, load in untuned(left_padding=True).items() if name in TEXT_MODELS}
    print("of {cases} padded on the left, {right} passed".format_map(measure(padded, plans, only)))


def peak_mib():
    # getrusage would start from the peak of the process that started this one.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def peak_memory(blocks):
    """What checking adds to the peak of a process that has already run both models."""
    layers = [layer for _ in range(blocks) for layer in (nn.Linear(64, 64), nn.LayerNorm(64), nn.GELU())]
    reference, x = nn.Sequential(*layers), torch.randn(8192, 64)
    model = copy.deepcopy(reference)
    blamed(model, reference, (x[:1],))
    before = peak_mib()
    names, seconds = blamed(model, reference, (x,), memory=32)
    added = peak_mib() - before
    print(
        f"{blocks:4} blocks, {blocks * 6:4} MiB of activations: {added:4.0f} MiB, {seconds:4.1f} s, {names}"
    )


def depth(only):
    for blocks in (10, 100):
        subprocess.run([sys.executable, __file__, "--blocks", str(blocks)], check=True)


def main():
    parts = {part.__name__: part for part in (faults, clean, depth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts), default=list(parts))
    parser.add_argument(
        "--only", default="", help="the cases whose line has this text, such as 'minilm int8'"
    )
    parser.add_argument("--blocks", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    if arguments.blocks:
        return peak_memory(arguments.blocks)
    for part in arguments.parts:
        parts[part](arguments.only)


if __name__ == "__main__":
    main()
