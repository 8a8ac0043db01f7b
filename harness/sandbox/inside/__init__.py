"""Code that also runs in a container, on the image's Python: 3.9 or later, the standard library alone."""
