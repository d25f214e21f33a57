"""Benchmarks of fanfuse beside LangChain, LlamaIndex and Haystack."""
