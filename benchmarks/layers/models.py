"""The pretrained models as ONNX files, with their inputs."""

import warnings
from pathlib import Path

import numpy as np

TOKENS = 16
#: Whisper's encoder gives one position for two frames. It was trained on 1500, which is 30 s of sound.
POSITIONS = 100


def model_file(name, folder):
    if name == "minilm-int8":
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    path = folder / f"{name}.onnx"
    if not path.exists():
        import torch

        ((input_name, example),) = inputs_of(name, 0).items()
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                torch_model(name),
                (torch.from_numpy(example),),
                path,
                input_names=[input_name],
                output_names=["output"],
                opset_version=17,
                dynamo=False,
            )
    return path


def torch_model(name):
    """A module that takes one tensor and gives one."""
    import torch
    import transformers

    class Wrapped(torch.nn.Module):
        def __init__(self, model, **options):
            super().__init__()
            self.model, self.options = model, options

        def forward(self, x):
            return self.model(x, **self.options)[0]

    eager = {"attn_implementation": "eager"}
    if name == "distilgpt2":
        model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", **eager)
        mask = torch.full((1, 1, TOKENS, TOKENS), torch.finfo(torch.float32).min).triu(1)
        return Wrapped(model, use_cache=False, attention_mask=mask).eval()
    encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny", **eager).encoder
    if name == "whisper":
        encoder.config.max_source_positions = POSITIONS
        encoder.embed_positions = torch.nn.Embedding.from_pretrained(
            encoder.embed_positions.weight[:POSITIONS]
        )
    return Wrapped(encoder).eval()


def inputs_of(name, seed):
    rng = np.random.default_rng(seed)
    if name == "distilgpt2":
        return {"input_ids": rng.integers(0, 50257, (1, TOKENS))}
    if name == "minilm-int8":
        ids = rng.integers(1000, 30000, (1, 128))
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    frames = 2 * POSITIONS if name == "whisper" else 3000
    return {"features": rng.standard_normal((1, 80, frames), np.float32) / 2}
