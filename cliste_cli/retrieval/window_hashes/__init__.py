"""Window hashing, which finds a small, low-contrast or partly hidden crop."""
