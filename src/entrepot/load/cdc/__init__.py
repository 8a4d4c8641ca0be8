"""What change logs and partial updates need: log order, unsent values, and reloads after a late change."""
