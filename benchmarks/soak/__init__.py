"""Many questions at once, with faults injected, checked against what fanfuse promises under load."""
