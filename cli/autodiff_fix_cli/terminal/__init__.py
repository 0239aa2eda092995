"""What people read: the text report, progress, and messages."""
