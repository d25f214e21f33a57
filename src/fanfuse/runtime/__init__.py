"""Calls to other people's code (LLMs, retrievers, rerankers), sync or async, behind one interface."""
