"""A routine update keeps a store's sessions, and another release of a tool is kept apart from them."""

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from harness import Measure, Project
from harness.campaign.conditions import SCRIPT, Scope
from harness.runner.systems import build_name
from harness.store.store import open_store
from tests.support.tuning import note_project


def test_tools_keep_their_name_until_one_that_both_know_differs(tmp_path):
    said = []
    with open_store(tmp_path / "store") as store:

        def name(build="built", **tools):
            return build_name(store, Scope("rehearsal", SCRIPT), build, tools, said.append)

        assert name(jq="1.6") == name(jq="1.6", node="18") == name() == "built"
        assert name("other", node="20") == "other" and not said
        newer = name(jq="1.6", node="20")
        assert (newer != "built", name(node="20"), name(node="18")) == (True, newer, "built")
    assert said == [
        "Earlier sessions had other tools than today's (node: 18 and 20), so they are not reused."
    ]


@pytest.mark.slow
async def test_sessions_are_reused_until_setup_downloads_another_release(tmp_path, monkeypatch):
    versions = iter(["3.1.0", "3.2.4", "4.0.0"])

    async def latest(_):
        return web.Response(text=f"#!/bin/sh\necho tool {next(versions)}")

    async def sessions_on(machine):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / machine))
        return {record.id for record in (await project.execute(Measure())).records}

    async with RawTestServer(latest) as server:
        setup = f"""cd "$TOOLCHAIN/bin" && no_proxy=127.0.0.1 python -c \\
            'from urllib.request import *; urlretrieve("{server.make_url("/")}", "tool")' && chmod +x tool"""
        project = Project.open(note_project(tmp_path / "project").configure(sandbox={"setup": setup}).root)
        project.close_layers("note")
        first, updated, upgraded = [await sessions_on(machine) for machine in "abc"]
    assert first and first == updated and first.isdisjoint(upgraded)
