# /// script
# requires-python = ">=3.11"
# dependencies = ["gguf==0.19.0", "huggingface-hub==2.9.0", "ml-dtypes==0.7.0", "safetensors==0.8.0"]
# ///
"""Downloads SmolLM2-1.7B-Instruct from its hub, and writes it as a 16-bit GGUF file for llama.cpp.

The model is by Hugging Face, under the Apache License 2.0. llama.cpp's own converter is not in its
conda-forge package, and needs PyTorch.

`uv run --script` supplies the packages above. The harness has none of them, so each is imported where it is
used, and the rest of this file can be imported without them.
"""

import argparse
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
REVISION = "31b70e2e869a7173562077fd711b654946d38674"
_WEIGHTS = "model.safetensors"
_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", _WEIGHTS)


def pair_rotary_rows(weights: NDArray[Any], heads: int) -> NDArray[Any]:
    """Returns the rows of a query or key matrix in llama.cpp's order.

    Position encoding rotates a head's rows in pairs. The hub's files keep the two rows of a pair half a head
    apart, and llama.cpp wants them side by side.
    """
    size = len(weights) // heads
    order = [
        start + row + offset
        for start in range(0, len(weights), size)
        for row in range(size // 2)
        for offset in (0, size // 2)
    ]
    return weights[order]


def vocabulary(tokenizer: Mapping[str, Any]) -> list[tuple[str, bool]]:
    """Returns each token of a tokenizer.json in the order of their ids, and whether it is a control token."""
    ids = tokenizer["model"]["vocab"]
    control = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    return [(text, text in control) for text in sorted(ids, key=ids.get)]


def download() -> Path:
    """Returns the model's folder in the hub's cache."""
    from huggingface_hub import hf_hub_download

    try:
        paths = [hf_hub_download(REPOSITORY, name, revision=REVISION) for name in _FILES]
    except Exception as error:  # The client passes on the errors of each of its transports as they are.
        sys.exit(f"{REPOSITORY} could not be downloaded: {error}")
    return Path(paths[0]).parent


def convert(folder: Path, target: Path) -> None:
    import gguf
    import ml_dtypes  # noqa: F401 (it teaches numpy the bfloat16 type of the weights)
    from safetensors import safe_open

    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, arch="llama")
    writer.add_name(REPOSITORY)
    writer.add_license("apache-2.0")
    _add_dimensions(writer, config)

    tokens = vocabulary(json.loads((folder / "tokenizer.json").read_bytes()))
    kinds = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.NORMAL}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kinds[control] for _, control in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)

    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    with safe_open(folder / _WEIGHTS, framework="numpy") as stored:
        for name in stored.keys():  # noqa: SIM118 (it is not a mapping)
            module, weights = name.removesuffix(".weight"), stored.get_tensor(name)
            if heads := rotated.get(module.rpartition(".")[2]):
                weights = pair_rotary_rows(weights, heads)
            # llama.cpp takes the vectors of its norms only in 32 bits.
            precision = np.float16 if weights.ndim > 1 else np.float32
            writer.add_tensor(f"{names[module]}.weight", weights.astype(precision))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_dimensions(writer: Any, config: Mapping[str, Any]) -> None:
    for add, key in (
        (writer.add_vocab_size, "vocab_size"),
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_rope_freq_base, "rope_theta"),
    ):
        add(config[key])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", type=Path, help="the file to write")
    arguments = parser.parse_args()
    convert(download(), arguments.target)
