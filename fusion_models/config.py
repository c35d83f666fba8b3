"""The settings that every model has, and the groups that several share."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from fusion_models.formats import Added, former_values


class Needs:
    """Marks a setting as idle unless all these switches are on; "a|b" asks for either."""

    def __init__(self, *switches: str) -> None:
        self.switches = switches


class NeedsFeature:
    """Marks a setting as idle unless the model reads one of these features."""

    def __init__(self, *features: str) -> None:
        self.features = features


BOTH_MODALITIES = Needs("use_text", "use_image")

BatchSize = Annotated[int, Field(ge=1, description="posts per training step")]
Epochs = Annotated[int, Field(ge=1, description="most passes over the training posts")]
DropoutRate = Annotated[float, Field(ge=0, lt=1, description="dropout probability")]
RateDecay = Annotated[
    float, Field(gt=0, le=1, description="factor on lr after an epoch whose validation F1 did not rise")
]
FeatureDim = Annotated[int, Field(ge=1, le=8192, description="width that each input is projected to")]
LstmHidden = Annotated[int, Field(ge=1, le=4096, description="LSTM hidden size, per direction")]
RegionGrid = Annotated[int, Field(ge=1, le=28, description="image regions per side"), Needs("use_image")]
EmbeddingDim = Annotated[int, Field(ge=1, le=4096, description="word vector width"), Needs("use_text")]
Optimizer = Annotated[
    Literal["adam", "adamw"], Field(description="with adamw, weight decay shrinks the weights directly"), Added("adam")
]
Schedule = Annotated[
    Literal["constant", "linear", "cosine"], Field(description="how the rate falls to 0 over epochs"), Added("constant")
]
Warmup = Annotated[float, Field(ge=0, lt=1, description="share of the steps over which the rate rises"), Added(0.0)]
SimilarityFusion = Annotated[
    bool, Field(description="add the product and cosine of a paired encoder's vectors"), BOTH_MODALITIES, Added(False)
]


class ModelConfig(BaseModel):
    """Model and training settings. A subclass adds its own and says which features it reads."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    # feature -> the switch that makes the model read it
    features: ClassVar[dict[str, str]] = {"text": "use_text", "image": "use_image"}
    # Whether its default encoders are the two towers of one model.
    is_for_paired_encoders: ClassVar[bool] = False

    use_text: bool = Field(True, description="read the text")
    use_image: bool = Field(True, description="read the image")
    lr: float = Field(1e-3, gt=0, description="learning rate")
    batch_size: BatchSize = 64
    epochs: Epochs = 30
    patience: int | None = Field(5, ge=1, description="epochs without a gain before stopping; null: never")
    wait_for_loss: Annotated[bool, Added(False)] = Field(
        True, description="go on past patience while each epoch brings the lowest validation loss yet"
    )
    dropout: DropoutRate = 0.1
    weight_decay: float = Field(0.0, ge=0, description="Adam's L2 penalty, or AdamW's decay")
    optimizer: Optimizer = "adam"
    schedule: Schedule = "constant"
    warmup: Warmup = 0.0
    lr_decay: RateDecay = 1.0
    standardize: bool = Field(False, description="scale features by the training split's mean and spread")
    loss_weighting: Literal["none", "class", "image_group"] = Field(
        "none", description="give each post, each class or each image group the same weight"
    )
    max_train_loss: Annotated[float | None, Added(None)] = Field(
        5.0, gt=0, description="a run fails if an epoch's training loss is higher; null: never"
    )
    encoder_precision: Annotated[Literal["float32", "bfloat16"], Added("float32")] = Field(
        "float32", description="of the frozen encoders; bfloat16 by default where it is faster and known to be as good"
    )
    tune_layers: Annotated[int, NeedsFeature("text", "tokens"), Added(0)] = Field(
        0, ge=0, description="top layers of the text encoder that are trained"
    )
    encoder_lr: Annotated[float, Needs("tune_layers"), Added(1e-4)] = Field(
        1e-4, gt=0, description="learning rate of those layers"
    )
    lora_rank: Annotated[int, Needs("tune_layers"), Added(0)] = Field(
        0, ge=0, le=1024, description="train those layers through LoRA of this rank; 0: in full"
    )
    image_stand_in: Annotated[bool, NeedsFeature("image", "regions", "tags"), Added(False)] = Field(
        False, description="keep posts without an image, with a learned stand-in for it"
    )
    image_dropout: Annotated[float, Needs("image_stand_in"), Added(0.1)] = Field(
        0.1, ge=0, lt=1, description="share of training images that the stand-in also replaces"
    )
    use_features: Annotated[bool, Added(False)] = Field(
        False, description="read data.features; on by default if there are any"
    )
    without_features: Annotated[str, Needs("use_features"), Added("")] = Field(
        "", description="names in data.features that are left out, separated by spaces"
    )
    features_dim: Annotated[int, Needs("use_features"), Added(32)] = Field(
        32, ge=1, le=8192, description="width that each of data.features is projected to"
    )

    @classmethod
    @cache
    def needs(cls, name: str) -> tuple[str, ...]:
        needs: list[str] = []
        for mark in cls.model_fields[name].metadata:
            if isinstance(mark, Needs):
                needs += mark.switches
            elif isinstance(mark, NeedsFeature) and cls.has_use_for(name):
                needs.append("|".join(dict.fromkeys(cls.features[f] for f in mark.features if f in cls.features)))
        return tuple(needs)

    @classmethod
    @cache
    def has_use_for(cls, name: str) -> bool:
        """False for a setting of a feature that this model never reads."""
        marks = cls.model_fields[name].metadata
        return all(cls.features.keys() & set(mark.features) for mark in marks if isinstance(mark, NeedsFeature))

    @classmethod
    def is_active(cls, name: str, value_of: Callable[[str], Any]) -> bool:
        """Whether a setting has any effect, given a way to look up the others."""
        return cls.has_use_for(name) and all(
            any(cls.is_active(switch, value_of) and value_of(switch) for switch in need.split("|"))
            for need in cls.needs(name)
        )

    @classmethod
    def switches(cls) -> list[str]:
        return [name for name, field in cls.model_fields.items() if field.annotation is bool]

    @model_validator(mode="after")
    def _settle_idle_settings(self) -> Self:
        # An idle switch reads as off, so a model need not repeat the conditions.
        active = self.active()
        for name, field in type(self).model_fields.items():
            if name not in active:
                object.__setattr__(self, name, False if field.annotation is bool else field.default)
        if not (self.reads() or common_setting(self, "use_features")):
            switches = ", ".join(dict.fromkeys(self.features.values()))
            raise ValueError(f"the model would read nothing; switch on one of {switches}")
        return self

    def active(self) -> dict[str, Any]:
        """The settings that have an effect: two configs that agree on these train alike."""
        values = vars(self)
        return {name: value for name, value in values.items() if self.is_active(name, values.__getitem__)}

    def reads(self) -> list[str]:
        return [feature for feature, switch in self.features.items() if getattr(self, switch)]


def common_setting(config: ModelConfig, name: str) -> Any:
    """One of those that format 1 lacked. A user's model may have a field of that name, with a meaning of its own."""
    is_ours = name in former_values(type(config))
    return getattr(config, name) if is_ours else ModelConfig.model_fields[name].default


class TextSettings(ModelConfig):
    clean_text: Annotated[bool, Needs("use_text")] = Field(
        False, description="drop punctuation, digits and short words before encoding"
    )
    text_layer: Annotated[int, Needs("use_text")] = Field(
        -1, description="text encoder layer that is read; 0 is the embeddings, -1 the last"
    )
    max_tokens: Annotated[int, Needs("use_text")] = Field(256, ge=2, description="tokens read of a post")

    @model_validator(mode="after")
    def _layers_to_tune_exist(self) -> Self:
        if 0 <= self.text_layer < common_setting(self, "tune_layers"):
            raise ValueError(f"tune_layers {self.tune_layers} is more than lie below text_layer {self.text_layer}")
        return self


class PooledTextSettings(TextSettings):
    text_pooling: Annotated[Literal["mean", "max", "mean_max", "first", "last"], Needs("use_text")] = Field(
        "mean", description="how token states become one vector"
    )


class WordSettings(ModelConfig):
    features: ClassVar[dict[str, str]] = {"words": "use_text", "image": "use_image"}

    embedding_dim: EmbeddingDim = 200
    max_words: Annotated[int, Needs("use_text")] = Field(75, ge=1, description="words read of a post")


class EmotionSettings(ModelConfig):
    use_emotion: bool = Field(True, description="read the emotion features")
    emotion_category: Annotated[bool, Needs("use_emotion")] = Field(
        False, description="probabilities of encoders.emotion_classifier; on by default if one is named"
    )
    emotion_lexicon: Annotated[bool, Needs("use_emotion")] = Field(True, description="emotion word rates")
    emotion_intensity: Annotated[bool, Needs("use_emotion")] = Field(
        True, description="emotion word rates, weighted by strength"
    )
    emotion_auxiliary: Annotated[bool, Needs("use_emotion")] = Field(
        True, description="emoticons, punctuation, pronouns, capitals and polarity"
    )

    def emotion_groups(self) -> tuple[str, ...]:
        groups = ("category", "lexicon", "intensity", "auxiliary")
        return tuple(group for group in groups if getattr(self, f"emotion_{group}"))

    @model_validator(mode="after")
    def _some_emotion_group(self) -> Self:
        if self.use_emotion and not self.emotion_groups():
            raise ValueError("every emotion group is off; switch one on, or set use_emotion: false")
        return self


class AdversarySettings(ModelConfig):
    event_classifier: bool = Field(True, description="train against an event classifier")
    grl_lambda: Annotated[float, Needs("event_classifier")] = Field(
        1.0, ge=0, description="strength of the reversed gradient"
    )
    # It does not need the event classifier, so that an ablation of that changes one thing.
    normalize_fused: Annotated[bool, Added(False)] = Field(
        True, description="normalise the fused features, which the event adversary would otherwise blow up"
    )


class SimilaritySettings(ModelConfig):
    similarity_fusion: SimilarityFusion = False


class PretrainSettings(ModelConfig):
    pretrain: bool = Field(
        True, description="train on the source domains first; off by default if the data has no domains"
    )
    pretrain_epochs: Annotated[int, Needs("pretrain")] = Field(
        30, ge=1, description="most passes over the source domains"
    )
    finetune_lr: Annotated[float, Needs("pretrain")] = Field(
        1e-4, gt=0, description="learning rate on the target domains, after pretraining at lr"
    )
