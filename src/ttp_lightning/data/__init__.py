"""Image data: listing, labeling, decoding, augmentation and batching."""
