"""Query sources: each file proposes one kind of query."""
