"""Models as a paper names them. Reading a study's results so needs neither torch nor a user's file."""

_SHIPPED = {
    **{name: name.upper() for name in ("bpmf", "trimoon", "pmfd", "lstm", "vqa", "eann", "mvae", "bdann", "clip")},
    "att_mfnn": "att-MFNN",
    "att_rnn": "att-RNN",
    "m_model": "M-Model",
    "neuraltalk": "NeuralTalk",
}


def model_name(model: str) -> str:
    """Of a shipped model, or of `file.py:Class`."""
    return model.rpartition(":")[2] if ":" in model else _SHIPPED.get(model, model.capitalize())
