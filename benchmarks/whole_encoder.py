"""Fine-tuning the ordinary way, with the encoder in the training loop."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from fusion_models.batch import Batch, Feature, Shapes
from fusion_models.training.recipe import Run


class WholeEncoder(nn.Module):
    """The ordinary way, for a BERT: tokens go through every layer, the lower ones frozen, none with dropout."""

    def __init__(self, run: Run, texts: Sequence[str]) -> None:
        from transformers import AutoModel, AutoTokenizer

        super().__init__()
        config, name = run.recipe.config, run.recipe.encoders["text"].name
        self.texts, self.tokenizer = texts, AutoTokenizer.from_pretrained(name)
        self.encoder: Any = AutoModel.from_pretrained(name).requires_grad_(False)
        self.top = self.encoder.encoder.layer[-config.tune_layers :].requires_grad_(True)
        width = self.encoder.config.hidden_size
        self.model = run.recipe.architecture.build(config, Shapes({"text": width, "tokens": width}), run.seed)
        self.groups: list[dict[str, Any]] = [
            {"params": self.model.parameters()},
            {"params": self.top.parameters(), "lr": config.encoder_lr},
        ]

    def forward(self, posts: np.ndarray) -> Any:
        texts = [self.texts[post] for post in posts]
        tokens = self.tokenizer(texts, padding=True, truncation=True, max_length=256, return_tensors="pt")
        states, mask = self.encoder.eval()(**tokens).last_hidden_state, tokens["attention_mask"].bool()
        mean = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return self.model(Batch({"text": Feature(mean), "tokens": Feature.of_posts(states, mask, mask.sum(1))}))
