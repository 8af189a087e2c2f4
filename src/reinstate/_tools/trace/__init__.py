"""Which passage of a document is a head retrieving? docs/trace.md gives the method."""
