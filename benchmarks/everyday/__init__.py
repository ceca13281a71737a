"""Everyday goals over small tool sets, all model-written, scored on answers and writes."""
