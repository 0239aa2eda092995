"""Builds the change records of repairs that are too long for their rule, or that rules share."""
