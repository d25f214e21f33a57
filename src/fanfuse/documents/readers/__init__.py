"""One module for each format, with `read_document(path)`, and the code that formats share."""
