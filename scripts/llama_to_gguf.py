# /// script
# dependencies = ["gguf", "huggingface-hub", "ml-dtypes", "safetensors"]
# ///
"""Fetch a small Llama-architecture model with a byte-level vocabulary, and write it as GGUF.

Usage: uv run llama_to_gguf.py MODEL OUTPUT. llama.cpp's own converter would need PyTorch.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file


def describe(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def add_vocabulary(writer, tokenizer):
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {added["content"] for added in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_add_bos_token(False)


def add_weights(writer, weights, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, stored in weights.items():
        tensor = stored.astype("float32" if stored.ndim == 1 else "float16")
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbours, and not a head's halves
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), tensor)


def main(model, output):
    def fetch(name):
        return Path(hf_hub_download(model, name))

    config = json.loads(fetch("config.json").read_bytes())
    partial = Path(f"{output}.partial")
    writer = gguf.GGUFWriter(partial, "llama")
    describe(writer, config)
    add_vocabulary(writer, json.loads(fetch("tokenizer.json").read_bytes()))
    add_weights(writer, load_file(fetch("model.safetensors")), config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
