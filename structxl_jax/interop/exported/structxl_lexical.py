"""A module for sentence-transformers that adds a text's lexical vectors to the encoder's vector.

StructXL copies this file into an adapted model's folder, and never imports it.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch.nn.functional import embedding_bag, normalize


class LexicalVectors(torch.nn.Module):
    def __init__(self, tokens: torch.Tensor, vectors: torch.Tensor, settings: dict[str, Any]) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("tokens", tokens)
        self.register_buffer("vectors", vectors.float())

    def forward(self, features: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        ids = features["input_ids"].sort(dim=1).values
        rows = torch.searchsorted(self.tokens.long(), ids).clamp(max=len(self.tokens) - 1)
        counts = self.tokens[rows] == ids  # padding has no vector
        counts[:, 1:] &= ids[:, 1:] != ids[:, :-1]  # a piece counts once
        total = embedding_bag(
            rows, self.vectors, mode="sum", per_sample_weights=counts.to(self.vectors.dtype)
        )
        own = features["sentence_embedding"][:, : total.shape[1]]
        features["sentence_embedding"] = normalize(own) + self.settings["weight"] * normalize(total.float())
        return features

    def save(self, folder: str, **_: Any) -> None:
        shutil.copy(__file__, Path(folder).parent)  # sentence-transformers loads it from there
        Path(folder, "config.json").write_text(json.dumps(self.settings, indent=2))
        tensors = {"tokens": self.tokens, "vectors": self.vectors.half()}
        safetensors.torch.save_file(tensors, Path(folder, "model.safetensors"))

    @staticmethod
    def load(folder: str) -> "LexicalVectors":
        tensors = safetensors.torch.load_file(Path(folder, "model.safetensors"))
        return LexicalVectors(**tensors, settings=json.loads(Path(folder, "config.json").read_text()))
