"""Finds the stored picture that a cue came from. `pipeline` is the entry point.

cue               The picture to look up. A *query* is a cue prepared for the search; beside
                  "reference", it also means the cue's samples.
reference         A stored picture, as its thumbnail, while it is compared with a cue.
hypothesis        An approximate transform from a reference to the cue, found in the index.
candidate         A hypothesis after alignment and verification, either verified or rejected.
match             A verified candidate that reranking accepts as the cue's source.
template          What different pictures share, such as a blank form, a frame or a logo.
sample            The mean luma in one cell of a grid over the reference; −1 if it is unknown.
block             A square of samples that is compared as a unit; 4×4, except in `difference`.
window            A rectangle of a picture, such as one that is hashed.
crop              The cue's most detailed window, at most 128 px a side, fitted to the pixel.
evidence          How much detail agrees. `AlignmentScore` sums it over blocks, without a unit.
                  `CropFit` and `WindowMatch` count nats. The two are not comparable.
coverage          The fractions of the cue's and of the reference's area that match.
lost fraction     The fraction of the reference's detail that the cue lacks.
changed fraction  The fraction of either picture's detail that differs, additions included.
"""
