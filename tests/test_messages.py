"""What the driver and its workers send each other."""

import pickle
import subprocess
import sys

import numpy as np

from search.execution.ray.messages import Payload


def through_the_object_store(payload):
    """As Ray does it: the buffers lie in shared memory, where the receiver reads them."""
    buffers = []
    pickled = pickle.dumps(payload, 5, buffer_callback=buffers.append)
    store = [np.array(buffer.raw()) for buffer in buffers]
    return pickle.loads(pickled, buffers=store), store


def test_checkpoints_are_read_in_place_and_all_else_is_copied():
    random = np.random.default_rng(0)
    sent = {
        "checkpoint": random.integers(0, 256, 200_000, dtype=np.uint8),
        "noise": random.integers(0, 256, 5_056, dtype=np.uint8),
        "weights": random.random((300, 400), dtype=np.float32).T,
    }
    payload, store = through_the_object_store(Payload(sent))
    received = payload.take()
    assert all(np.array_equal(received[name], array) for name, array in sent.items())
    assert [name for name in sent if any(np.shares_memory(received[name], part) for part in store)] == ["checkpoint"]


def test_a_payload_shows_and_then_keeps_nothing_large():
    payload = Payload([np.zeros(200_000, np.uint8)])
    assert len(repr(payload)) < 100
    payload.take()
    assert len(pickle.dumps(payload)) < 1000


def test_the_queue_can_read_a_ticket_without_torch_or_tune():
    code = "import sys, search.execution.ray.messages; print({'torch', 'ray.tune'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
