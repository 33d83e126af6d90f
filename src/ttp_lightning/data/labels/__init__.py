"""Labels from directory names and from label files."""
