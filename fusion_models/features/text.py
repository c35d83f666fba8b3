"""Features from a Hugging Face text model."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from fusion_models.errors import InputError
from fusion_models.features.encoders import Pinned, loading
from fusion_models.features.extractor import default_device, to_half
from fusion_models.features.spec import FeatureSpec
from fusion_models.features.words import clean_text
from fusion_models.matmul import speed_up_linears

_TOKENS_PER_BATCH = {"cpu": 1024, "cuda": 16384}


class TextModel:
    """A tokenizer and model that run texts in batches of like length."""

    def __init__(self, source: Pinned, classifier: bool) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        kind: Any = transformers.AutoModelForSequenceClassification if classifier else transformers.AutoModel
        revision = None if source.is_local else source.revision
        with loading(source.name):
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(source.name, revision=revision)
            model, report = kind.from_pretrained(
                source.name, revision=revision, dtype=torch.float32, output_loading_info=True
            )
            if untrained := sorted(key for key in report["missing_keys"] if "pooler" not in key):
                raise ValueError(f"it has no weights for {untrained[0]}")
            if len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
                raise ValueError("it has no tokenizer")
        self.model = model.get_encoder() if model.config.is_encoder_decoder and not classifier else model
        self.model.requires_grad_(False).eval().to(default_device())
        speed_up_linears(self.model)

    def token_ids(self, texts: Sequence[str], limit: int) -> list[list[int]]:
        positions = getattr(self.model.config, "max_position_embeddings", limit)
        limit = min(limit, self.tokenizer.model_max_length, positions)
        encoded = self.tokenizer(list(texts), truncation=True, max_length=limit)["input_ids"]
        return [ids or [self.tokenizer.unk_token_id or 0] for ids in encoded]

    def batches(self, texts: Sequence[str], limit: int) -> Iterator[tuple[list[int], Tensor, Any]]:
        """Positions in `texts`, their mask and the model's output."""
        ids, device = self.token_ids(texts, limit), default_device()
        longest_first = sorted(range(len(ids)), key=lambda position: -len(ids[position]))
        while longest_first:
            count = max(1, _TOKENS_PER_BATCH[device.type] // len(ids[longest_first[0]]))
            chosen, longest_first = longest_first[:count], longest_first[count:]
            rows = [torch.tensor(ids[position]) for position in chosen]
            padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1).to(device)
            mask = padded >= 0
            padded = padded.where(mask, self.tokenizer.pad_token_id or 0)
            yield (
                chosen,
                mask,
                self.model(input_ids=padded, attention_mask=mask.long(), output_hidden_states=True),
            )


@lru_cache(maxsize=2)
def text_model(source: Pinned, classifier: bool = False) -> TextModel:
    return TextModel(source, classifier)


def _pool(states: Tensor, mask: Tensor, pooling: str) -> Tensor:
    if pooling == "first":
        return states[:, 0]
    if pooling == "mean":
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
    if pooling == "max":
        return states.masked_fill(~mask[..., None], -torch.inf).amax(1)
    return torch.cat([_pool(states, mask, part) for part in pooling.split("_")], dim=-1)


class TextExtractor:
    def __init__(self, specs: Sequence[FeatureSpec]) -> None:
        self.specs = specs
        self.text_model = text_model(specs[0].sources[0])
        layers = self.text_model.model.config.num_hidden_layers
        for spec in specs:
            if not -layers - 1 <= spec.layer <= layers:
                raise InputError(f"text_layer {spec.layer}: {spec.sources[0].name} has layers 0 to {layers}.")

    def _prepared(self, texts: Sequence[str]) -> Sequence[str]:
        return [clean_text(text) for text in texts] if self.specs[0].clean else texts

    def sizes(self, items: Sequence[str]) -> np.ndarray:
        tokens = np.array([len(ids) for ids in self.text_model.token_ids(self._prepared(items), self.specs[0].limit)])
        width = self.text_model.model.config.hidden_size
        per_spec = [
            2 * width * tokens if spec.name == "tokens" else 4 * width * len(spec.pooling.split("_"))
            for spec in self.specs
        ]
        return sum(per_spec, start=tokens)  # a byte a token, so that sorting by size sorts by length

    @torch.no_grad()
    def __call__(self, items: Sequence[str]) -> list[list[np.ndarray]]:
        results: list[dict[int, np.ndarray]] = [{} for _ in self.specs]
        for positions, mask, output in self.text_model.batches(self._prepared(items), self.specs[0].limit):
            for spec, result in zip(self.specs, results, strict=True):
                states = output.hidden_states[spec.layer]
                if spec.name == "tokens":
                    rows = np.split(to_half(states[mask]), mask.sum(1).cumsum(0).tolist()[:-1])
                else:
                    rows = list(_pool(states, mask, spec.pooling)[:, None].cpu().numpy().copy())
                result.update(zip(positions, rows, strict=True))
        return [[result[position] for position in range(len(items))] for result in results]


@torch.no_grad()
def class_probabilities(source: Pinned, texts: Sequence[str]) -> np.ndarray:
    rows: dict[int, np.ndarray] = {}
    for positions, _, output in text_model(source, classifier=True).batches(texts, 256):
        rows.update(zip(positions, output.logits.softmax(-1).cpu().numpy(), strict=True))
    return np.stack([rows[position] for position in range(len(texts))])
