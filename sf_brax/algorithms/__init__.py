"""What learns from a batch. The workers see an algorithm only through `protocol`."""
