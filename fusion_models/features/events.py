"""Finds events where the data names none."""

import numpy as np

MAX_EVENTS = 32
_SAME_EVENT_COSINE = 0.2


def discover_events(vectors: np.ndarray) -> np.ndarray:
    """Single-pass clustering: a post joins the nearest centre if it is close enough, else starts its own."""
    centred = vectors - vectors.mean(0)  # raw encoder vectors all point the same way
    units = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-9)
    totals = np.zeros((MAX_EVENTS, units.shape[1]), dtype=units.dtype)
    centres = totals.copy()
    events, count = np.empty(len(units), dtype=np.int64), 0
    for post, unit in enumerate(units):
        similarity = centres[:count] @ unit
        if count < MAX_EVENTS and similarity.max(initial=-1) < _SAME_EVENT_COSINE:
            event, count = count, count + 1
        else:
            event = int(similarity.argmax())
        events[post] = event
        totals[event] += unit
        centres[event] = totals[event] / max(float(np.linalg.norm(totals[event])), 1e-9)
    return events
