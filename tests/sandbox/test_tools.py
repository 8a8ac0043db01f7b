import platform

import pytest

from harness.sandbox.tools import SYSTEM, release, tools_in


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("v20.11.1", "20"),
        ("go version go1.22.3 linux/amd64", "1.22"),
        ("x86_64-linux-gnu-gcc (Debian 12.2.0-14) 12.2.0\nCopyright 2022", "12"),
        ("jq-1.6", "1.6"),
        ("ruff 0.6.9", "0.6"),
        ("20240115.0", ""),
        ("2024-01-15T10:00:05.123Z listening\nprotocol 1.1", ""),
    ],
)
def test_a_release_is_what_a_routine_update_keeps(said, expected):
    assert release(said) == expected


@pytest.mark.slow
async def test_the_system_and_the_commands_that_tell_a_version_are_found(opened):
    async with opened() as sandbox:
        tools = await tools_in(sandbox, ["git", "cd", "false", "absent"])
    assert tools.pop(SYSTEM).split()[0] == platform.freedesktop_os_release()["ID"]
    assert tools == {"git": "2"}
