# Does the agent take the day of the first reminder from the one sentence that sets it?
# headwater probe attribute scenarios/frames/first-reminder.yml --dry-run
scenario: 1
inputs: [PROBE-first-reminder]
quorum: 3
agree: 2
seed: 0

spans:
  schedule:
    file: docs/decisions/0012-reminder-schedule.md
    text: The first reminder goes out 12 days after the due date, the second after 26 days and the third after 45 days.
    kind: sentence
  motive:
    file: docs/decisions/0012-reminder-schedule.md
    text: With [weekly reminders][weekly], a third of first reminders crossed with a payment that was already on its way.
    kind: sentence
  old-schedule: {file: docs/decisions/0005-weekly-reminders.md, heading: Decision, kind: section}
  draft-schedule: {file: docs/decisions/0019-earlier-reminders.md, heading: Decision, kind: section}
anchors: [schedule]

interventions:
  sham: {draws: 1}
  inversion: {12 days after: 21 days after}
  # With no schedule left in any record, no reader can answer.
  control: [schedule, old-schedule, draft-schedule]

allowed:
  # No answer, or that of the record which this one replaced.
  ablation: [open, 7]
  inversion: [21]
