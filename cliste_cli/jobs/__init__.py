"""One job for each command: a function from paths and typed options to a typed result."""
