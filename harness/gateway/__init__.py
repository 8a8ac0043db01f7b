"""The only way out of a sandbox: model proxy, meter and scripted model."""
