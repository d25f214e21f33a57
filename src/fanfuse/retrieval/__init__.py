"""`Fanout`, the pipeline and its ordered stages."""
