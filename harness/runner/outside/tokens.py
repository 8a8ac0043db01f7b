"""The tokens that the seal must keep out of every tree."""

import os

from harness.campaign.campaign import Campaign
from harness.runner.outside.definition import read_definition
from harness.runner.outside.secrets import is_secret_name, secrets_of
from harness.workspace.agent_setup import SETTINGS, read_json, servers_of
from harness.workspace.pin import Pin
from harness.workspace.seal import Secrets

# A short password such as `postgres` is all over a project, and is no secret from it.
SHORTEST = 16


def secrets_to_seal(campaign: Campaign, pin: Pin) -> Secrets:
    values: set[str] = set()
    variables: set[str] = set()
    for name, layer in campaign.config.layers.items():
        if not layer.outside:
            continue
        shared = servers_of(pin.tree) if layer.servers or ".mcp.json" in layer.paths else {}
        own = {server: entry for server, entry in shared.items() if server in (layer.servers or shared)}
        variables |= set(layer.variables)
        for server, entry in (own | servers_of(pin.layers[name])).items():
            definition = read_definition(server, entry)
            values |= secrets_of(definition.expanded({}), {})
            variables |= set(definition.variables())
    for source in (os.environ, read_json(pin.tree, SETTINGS).get("env") or {}):
        values |= {str(source[name]) for name in variables if name in source and is_secret_name(name)}
    return Secrets(frozenset(value for value in values if len(value) >= SHORTEST), frozenset(variables))
