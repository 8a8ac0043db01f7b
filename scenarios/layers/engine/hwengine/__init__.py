"""Types a repository's documents and checks them as a graph."""

VERSION = "0.1.0"


class RefusalError(Exception):
    """The verb cannot run. The message is one sentence for standard error."""
