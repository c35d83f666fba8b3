"""What passes between the driver and its workers. The queue's process imports this too, so it needs no torch."""

import pickle
from typing import Any, NamedTuple

import numpy as np

_SMALLEST_APART = 2**16


class Ticket(NamedTuple):
    """What the queue holds. The job's payload and the pickled dataset lie in the object store."""

    number: int
    job: Any
    dataset: Any
    hub_settings: Any  # a reference too, so that no log or file of Ray's or Tune's can show the token


class Payload:
    """A pickled value, which Tune cannot spend seconds formatting for its debug log.

    Large arrays of bytes, which are checkpoints, stay beside the pickle, so that they are read in the object store and
    not copied. Other arrays are copied: one that is kept would hold the whole payload there.
    """

    def __init__(self, value: Any) -> None:
        self._apart: list[np.ndarray] = []
        self._pickled = pickle.dumps(value, 5, buffer_callback=self._stays_inside)

    def _stays_inside(self, buffer: pickle.PickleBuffer) -> bool:
        view = memoryview(buffer)
        if view.format != "B" or view.nbytes < _SMALLEST_APART:
            return True
        self._apart.append(np.frombuffer(buffer.raw(), np.uint8))
        return False

    def take(self) -> Any:
        """Once, since Tune keeps each worker's last result."""
        apart, self._apart = self._apart, []
        return pickle.loads(self._pickled, buffers=apart)
