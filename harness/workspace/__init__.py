"""Pin, layers, seal and the captured change."""
