"""Support for jobs with many inputs: input errors, shards, signals, progress and printed rows."""
