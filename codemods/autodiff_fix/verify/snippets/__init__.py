"""Snippet mode: the affected code, cut out and given stand-ins for what it lacks.

`cutting` chooses the statements, `roles` guesses what each missing name is, `drivers` calls what
nobody calls, and `drafting` writes the scripts. `rehearsal` mends them until the original runs.
"""
