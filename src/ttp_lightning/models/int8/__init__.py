"""A ResNet's forward pass and input gradient in int8."""
