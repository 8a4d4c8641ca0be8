"""From a source to a verdict: receive each delivery raw, then judge and load its batch."""
