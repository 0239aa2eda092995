"""Runs a program abstractly, without importing it, and yields facts about what happens in it."""
