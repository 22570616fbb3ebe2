"""The valid ranges of numeric options, shared by each flag and its Python parameter.

A flag declares its range as `Option(**ranges.QUALITY)`, and a parameter or dataclass field as
`Annotated[int, ranges.QUALITY]`.
"""

from typing import NotRequired, TypedDict


class Range(TypedDict):
    """Inclusive bounds. The keys are the keywords of `typer.Option`."""

    min: float
    max: NotRequired[float]


NON_NEGATIVE = Range(min=0)
POSITIVE = Range(min=1)  # for counts; a float with this range is also at least 1
FRACTION = Range(min=0, max=1)

# Storing and searching
BIT_DEPTH = Range(min=8, max=16)
QUALITY = Range(min=1, max=100)
VECTOR_DIMENSION = Range(min=256)
HIT_COUNT = Range(min=1, max=1000)
PANEL_SIZE = Range(min=32, max=4096)

# Atoms and completion
PATCH_SIZE = Range(min=4, max=64)
SCALE_COUNT = Range(min=1, max=8)
ATOM_COUNT = Range(min=1, max=64)
EXEMPLAR_MEGAPIXELS = Range(min=0, max=1000)
CONTEXT_SIZE = Range(min=0, max=2)
DILATION = Range(min=0, max=256)

# Training
NETWORK_WIDTH = Range(min=8, max=1024)
BLOCK_COUNT = Range(min=1, max=32)
LEARNING_RATE = Range(min=0, max=0.1)

# Video
FRAME_RATE = Range(min=0.001, max=10_000)
HORIZON = Range(min=1, max=30)
SURPRISE_GAIN = Range(min=0, max=1000)

# Generated pictures
PICTURE_SIZE = Range(min=1, max=8192)
CROP_SIZE = Range(min=16)
HIDDEN_FRACTION = Range(min=0, max=0.9)
RESIZE_FACTOR = Range(min=1, max=16)
FRAME_COUNT = Range(min=1, max=99_999)
SCENE_SPEED = Range(min=0, max=100)
