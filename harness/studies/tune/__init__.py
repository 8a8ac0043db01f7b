"""Phase A: screen variants of a layer, confirm the winner, and keep it or not."""
