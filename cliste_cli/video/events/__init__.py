"""Event detection in the video of a fixed camera. The entry point is `detector.EventDetector`.

Every threshold here was tuned on synthetic scenes made from the training photographs. Lengths are
in pixels of the working size (`detector.compute_working_shape`), and intensities in levels of
0..255. A ghost is the difference from the background that remains where an object has left.
A blob is a region of one frame that may be an object, and a track follows a blob over time.
"""
