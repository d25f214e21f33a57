"""Translators from `where` to the filter syntax of LangChain's vector stores."""
