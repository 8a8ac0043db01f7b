"""The name that each kind of study gives its plans."""

SCENARIO, LAYER = "scenario", "layer"
SCREEN, CONFIRM, MEASURE, FINAL = "screen", "confirm", "measure", "final"
ABLATE, ATTRIBUTE = "ablate", "attribute"

REGISTERED = (SCENARIO, LAYER, MEASURE)
"""These compare whole layers over the whole tuning set, on sessions that selected nothing."""
