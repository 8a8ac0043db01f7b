"""A campaign of memory files, which both agents load, and a model on which they have known effects."""

from tests.support.fake_api import say
from tests.support.project import small_project, solve

API = ("--agent", "api")


def with_rules(root, names, probes=4, **layers):
    """Each name is a layer with one document that holds `rule:NAME`, and that CLAUDE.md imports."""
    project = small_project(root, probes)
    project.write({"CLAUDE.md": "".join(f"@rules/{name}.md\n" for name in names)})
    project.write({f"rules/{name}.md": f"Follow rule:{name}, in every task.\n" for name in names})
    own = {name: {"paths": [f"rules/{name}.md"]} | layers.get(name, {}) for name in names}
    project.configure(scenarios=None, layers=None).configure(layers=own)
    return project.commit()


def helped_by(name, usd=0.01):
    def reply(request):
        return (solve(request) if f"rule:{name}," in request.text else say("No idea.")).costing(usd)

    return reply


def advice(report):
    return {row["name"]: row["advice"] for row in report["layers"]}
