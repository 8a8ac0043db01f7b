"""The commands that `init` and `mine` suggest when they end."""

SuggestedCommand = tuple[str, str]
"""A command's words after `headwater probe`, and what it does."""

MINE: SuggestedCommand = ("mine", "makes probes from the fixes in your history")
AUDIT: tuple[SuggestedCommand, ...] = (
    ("audit", "rehearses for free, with a scripted model"),
    ("audit --live --ceiling-usd 100", "says which layers are worth keeping"),
)


def next_steps(*steps: SuggestedCommand) -> list[str]:
    """Returns lines that can be pasted into a shell."""
    width = max(len(command) for command, _ in steps)
    return ["Next:", *(f"  headwater probe {command:{width}}  # {purpose}" for command, purpose in steps)]
