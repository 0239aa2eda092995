"""The output formats. Each is imported only when it is asked for."""
