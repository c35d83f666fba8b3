"""Runs packs of members on Ray Tune's workers, or in this process."""
