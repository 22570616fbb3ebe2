"""Print constriction's CPU time to decode the symbols in an .npz file, as JSON in milliseconds.

constriction has no build for Python 3.15, so this runs in an environment of its own.
"""

import json
import sys
import time
from typing import Any

import constriction
import numpy as np

REPEAT_COUNT = 10


def main() -> None:
    """Encode the symbols in the file that the first argument names, and time their decoding."""
    arrays = np.load(sys.argv[1])
    symbols, group_offsets = arrays["symbols"], arrays["group_offsets"]
    model = constriction.stream.model.QuantizedLaplace(-4095, 4095)
    means, scales = np.zeros(len(symbols)), abs(symbols) + 0.3
    encoder = constriction.stream.queue.RangeEncoder()
    encoder.encode(symbols, model, means, scales)

    def time_decoding(offsets: Any) -> float:
        """Return the mean CPU milliseconds to decode, with a new call at each of `offsets`."""
        calls = list(zip(np.split(means, offsets), np.split(scales, offsets), strict=True))
        start_time = time.process_time()
        for _ in range(REPEAT_COUNT):
            decoder = encoder.get_decoder()
            for parameters in calls:
                decoder.decode(model, *parameters)
        return 1000 * (time.process_time() - start_time) / REPEAT_COUNT

    offsets_by_label = {"a call for each group": group_offsets, "one call": []}
    print(json.dumps({label: time_decoding(value) for label, value in offsets_by_label.items()}))


if __name__ == "__main__":
    main()
