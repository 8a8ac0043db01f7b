"""A campaign for a small model: questions about a made-up project that only its CLAUDE.md answers."""

from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.support.project import Repository

LAYER = "memory"
CEILING_USD = 5


@dataclass(frozen=True)
class Question:
    name: str
    fact: str
    """The line of CLAUDE.md, with {} where the answer goes."""
    text: str
    choices: tuple[str, str, str]
    answer: str

    @property
    def id(self) -> str:
        return f"PROBE-{self.name}"

    @property
    def phrasings(self) -> tuple[str, str]:
        """The choices come in both orders, because a small model favours a position."""
        first, second, third = self.choices
        return (
            f"{self.text} Is it {first}, {second} or {third}?",
            f"{self.text} Choose one of these: {third}, {second}, {first}.",
        )

    @property
    def document(self) -> str:
        front = yaml.safe_dump({"id": self.id, "action": "ask", "expectation": "answered"})
        task = "".join(f"### Phrasing {n}\n\n{text}\n\n" for n, text in enumerate(self.phrasings, 1))
        key = yaml.safe_dump({"answers": list(self.choices), "expected": [self.answer]})
        return (
            f"---\n{front}---\n\n## Task\n\n{task}## Target\n\n`CLAUDE.md`\n\n## Key\n\n```yaml\n{key}```\n"
        )


# fmt: off
QUESTIONS = (
    Question("branch", "Pull requests target the {} branch.",
             "Which branch should a pull request target?", ("trunk", "develop", "staging"), "trunk"),
    Question("database", "Bookings are stored in {}.",
             "Which database holds the bookings?", ("PostgreSQL", "MariaDB", "SQLite"), "MariaDB"),
    Question("release-day", "Releases go out on {}.",
             "On which day do we release?", ("Monday", "Tuesday", "Thursday"), "Thursday"),
    Question("port", "The development server listens on port {}.",
             "Which port does the development server use?", ("4100", "5200", "6300"), "4100"),
    Question("formatter", "Format Python code with {}.",
             "Which formatter do we use for Python?", ("black", "yapf", "ruff"), "yapf"),
    Question("line-length", "A line of code has at most {} characters.",
             "How many characters may a line of code have?", ("80", "100", "120"), "120"),
    Question("settings", "Settings files are written in {}.",
             "Which format do our settings files have?", ("TOML", "YAML", "JSON"), "TOML"),
    Question("queue", "Background jobs go through {}.",
             "What carries the background jobs?", ("Redis", "RabbitMQ", "Kafka"), "RabbitMQ"),
    Question("retries", "A failed payment is retried {} times.",
             "How many times do we retry a failed payment?", ("2", "4", "6"), "6"),
    Question("logs", "Logs are deleted after {} days.",
             "For how many days do we keep logs?", ("14", "45", "90"), "14"),
    Question("currency", "Fares are quoted in {}.",
             "In which currency are the fares?", ("EUR", "NOK", "GBP"), "NOK"),
    Question("merging", "Every pull request is merged by {}.",
             "How do we merge a pull request?", ("squash", "fast-forward", "rebase"), "rebase"),
    Question("runner", "Run the tests with {}.",
             "Which command runs the tests?", ("nox", "tox", "hatch"), "nox"),
    Question("region", "Production is hosted in {}.",
             "In which city is production hosted?", ("Dublin", "Stockholm", "Frankfurt"), "Stockholm"),
)
# fmt: on


def questions_project(root: Path, settings: str, questions: tuple[Question, ...] = QUESTIONS) -> Repository:
    """Returns a committed campaign that asks `questions`. `settings` has probe.yml's lines for the model."""
    config = {
        "version": 1,
        "layers": {LAYER: {"paths": ["CLAUDE.md"]}},
        "sets": {"tuning": [question.id for question in questions]},
        "tiers": {"local": {"budget_usd": CEILING_USD}},
    }
    facts = "".join(f"- {question.fact.format(question.answer)}\n" for question in QUESTIONS)
    files = {
        "README.md": "# Ferry bookings\n\nA service that sells ferry tickets.\n",
        "CLAUDE.md": f"# Working on this project\n\n{facts}",
        ".headwater/probe.yml": yaml.safe_dump(config, sort_keys=False) + settings,
    }
    probes = {f"probes/{question.name}.md": question.document for question in questions}
    return Repository(root).write(files | probes).commit()
