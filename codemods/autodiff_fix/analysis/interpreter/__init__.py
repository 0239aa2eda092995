"""The abstract interpreter. `machine` holds the state, and each other module one kind of step."""
