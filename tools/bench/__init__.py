"""The benchmark behind scripts/compare."""
