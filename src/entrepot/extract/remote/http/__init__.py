"""Sources that are HTTP APIs with JSON replies."""
