"""Runs a study: its plan, and the stages that fill its ledger."""
