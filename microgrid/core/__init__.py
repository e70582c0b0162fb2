"""The machinery that makes the engine quick and safe. Backpropagation itself is in `engine`."""
