"""Mirrors a study's ledger and files into MLflow."""
