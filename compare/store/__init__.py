"""What is kept on disk: records, run folders and the history."""
