"""An algorithm learns from a batch. The workers see it only through `protocol`."""
