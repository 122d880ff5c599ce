"""What can run on this machine, and how small a change it can detect."""
