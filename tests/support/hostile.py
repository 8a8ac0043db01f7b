"""A run in which all that a user or an agent wrote tries to be more than text."""

from harness.campaign.plan import Comparison
from harness.campaign.tree import File
from tests.support.made_up_runs import ended, log_of, made_up_records, made_up_run, save

HOSTILE = (
    '=1+1"\'></script></option><img src=x onerror="window.hit=1"><script>window.hit=1</script>'
    "[bold red]loud[/] \x1b]0;title\x07\x9b2J\u202e | **b** [link](x) ![i](x) `c` @team #12 {{ 7*7 }}"
)


def hostile_run(store):
    run = made_up_run(
        5,
        arms={HOSTILE: (HOSTILE, "hooks"), "-base": ()},
        actions=(HOSTILE,),
        comparisons=[Comparison(treated=HOSTILE, base="-base", label=HOSTILE)],
        title=HOSTILE,
    )
    facts = {"axes": {HOSTILE: HOSTILE}, "prompts": (HOSTILE, HOSTILE)}
    run = run.replace(probes={id: own.replace(**facts) for id, own in run.probes.items()}, sandbox=HOSTILE)
    records = [ended(record, record.grade.reason, HOSTILE) for record in made_up_records(run)]
    log = log_of([(HOSTILE, {HOSTILE: HOSTILE}, f"{HOSTILE}\ud83d")], hook=HOSTILE, message=HOSTILE)
    change = {f"{HOSTILE}\udcff": File(HOSTILE.encode() + b"\xff\n")}
    return save(store, run, records, log=log, change=change)
