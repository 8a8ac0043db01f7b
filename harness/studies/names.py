"""The name that each kind of study gives its plans."""

SCENARIO, LAYER = "scenario", "layer"
SCREEN, CONFIRM, MEASURE, FINAL = "screen", "confirm", "measure", "final"
ROW = "row"
"""One row of `final`, asked again on the tuning set."""
ABLATE, ATTRIBUTE = "ablate", "attribute"

REGISTERED = (SCENARIO, LAYER, MEASURE)
"""These compare whole layers over the whole tuning set, on sessions that selected nothing."""
