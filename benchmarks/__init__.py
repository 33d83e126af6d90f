"""The measurements in docs/. Most modules take the path of an ImageNet directory."""
