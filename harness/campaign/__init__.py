"""The typed vocabulary: probe.yml, probes, plans and records."""
