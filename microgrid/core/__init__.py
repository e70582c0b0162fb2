"""What makes the engine quick and safe. Nothing here is needed to understand backpropagation."""
