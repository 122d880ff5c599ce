"""`compare tune`: the search for each problem's fastest solution, and the file that records it."""
