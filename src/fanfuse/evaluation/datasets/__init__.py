"""Questions, qrels and rewrites, and the files that hold them."""
