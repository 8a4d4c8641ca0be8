"""The order of a source's files, and the delivery times that agree with it."""
