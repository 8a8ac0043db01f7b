"""The `api` agent: a short tool loop on the Anthropic SDK, whose tools run in the sandbox."""
