"""The arguments of `mine`, and its run from the first commit to the result."""

from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Self

from pydantic import Field, model_validator

from harness.authoring.mine.candidate import Rules
from harness.authoring.mine.miner import Miner
from harness.authoring.mine.result import MineResult
from harness.authoring.mine.rewriting import rewritten
from harness.authoring.mine.writer import open_writer
from harness.campaign.source import Arguments
from harness.common.errors import Refused, Stopped
from harness.runner.context import RunContext
from harness.runner.options import MOST_USD
from harness.sandbox.scratch import scratch_folder

_LOCK = "mine"


class MineStopped(Stopped):
    """Mining stopped early. The probes in `result` are in the campaign."""

    def __init__(self, message: str, result: MineResult) -> None:
        super().__init__(message)
        self.result = result


class MineArguments(Arguments):
    revisions: str
    count: int = Field(ge=1, le=1000)
    command: str | None
    timeout_s: float = Field(gt=0, allow_inf_nan=False)
    live: bool
    ceiling_usd: float | None = Field(ge=0, le=MOST_USD)
    tier: str | None

    @model_validator(mode="after")
    def _has_a_ceiling(self) -> Self:
        if self.live and self.ceiling_usd is None:
            raise Refused(
                "--live needs --ceiling-usd N, the most that writing the tasks may cost. 2 is ample."
            )
        return self

    async def mine(self, context: RunContext) -> MineResult:
        async with AsyncExitStack() as stack:
            stack.enter_context(context.store.locks.hold(_LOCK))
            writer = None
            if self.live and self.ceiling_usd is not None:
                writer = await stack.enter_async_context(open_writer(context, self.ceiling_usd, self.tier))
            rules = Rules(self.timeout_s, self.command, has_writer=self.live)
            await stack.enter_async_context(context.started())
            miner = Miner(context, rules, self.count, stack.enter_context(scratch_folder()), writer)
            try:
                await miner.mine(self.revisions)
                for index, probe in enumerate(miner.existing if writer else ()):
                    assert writer is not None
                    miner.existing[index] = await rewritten(context, writer, probe)
            except Stopped as stopped:
                raise MineStopped(str(stopped), replace(miner.result(), ending=None)) from None
            return miner.result()
