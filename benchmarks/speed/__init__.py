"""Times fanfuse beside LangChain, LlamaIndex and Haystack."""
