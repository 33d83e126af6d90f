"""Reading and writing stored files: generators, results, image pairs, and older formats."""
