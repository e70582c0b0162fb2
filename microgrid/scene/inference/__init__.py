"""Finding structure that no block recorded, such as hand-written neurons, statements and loops."""
