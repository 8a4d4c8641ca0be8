"""What each command does, step by step. This is the only package that knows all the others."""
