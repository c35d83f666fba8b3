"""Data, frozen-encoder features, models and training. Needs no Ray, Optuna or MLflow."""
