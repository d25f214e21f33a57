"""Code shared by the LangChain and LlamaIndex adapters. It imports neither framework."""
