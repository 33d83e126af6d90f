"""Input transformations applied before a victim. No attack adapts to them."""
