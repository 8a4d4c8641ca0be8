"""What a change log's batches need besides: values carried over, times that keep their order, and reloads."""
