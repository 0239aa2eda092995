"""The part of the check that runs in the user's interpreter, Python 3.9 or later.

It is copied there under the name `autodiff_fix_probe`, so its imports are relative, and it needs
only the standard library and the framework under test.
"""
