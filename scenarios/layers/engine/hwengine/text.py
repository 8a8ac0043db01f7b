"""Every sentence that the engine prints. A change here changes no result."""

ABOUT = "Types this repository's documents and checks them as a graph."
VERBS = {
    "check": "report what is wrong with the documents",
    "explain": "show one document's kind, summary and relations",
    "route": "list the documents that govern a path or bear on a task",
    "new": "start a draft on the right shelf",
    "taxonomy": "merge taxonomy.yml and overlay.yml into taxonomy.lock",
    "mcp": "serve the read-only verbs over MCP on standard input and output",
}
OPTIONS = {
    "--strict": "exit 1 when there is an error",
    "--fix": "apply the mechanical repairs first",
    "--change": "a unified diff (- for standard input): also name what governs each changed path",
    "--json": "print JSON",
    "--no-cache": "changes nothing: this engine keeps no cache",
    "--relates": "an edge, such as traces_to=ID or governs=PATH; repeatable",
    "--check": "write nothing; exit 1 when the lock is stale",
}

NO_ROOT = "There is no .headwater folder here or above; run this inside the repository."
UNREADABLE = "Cannot read {path}: {cause}."
NO_FILE = "{path} is missing, or is not a file."
NO_LOCK = "There is no {path}; run `headwater taxonomy resolve`."
BAD_TYPE = "In {path}, `{key}` must be a {expected}."
BAD_KEY = "In {path}, `{key}` is not a known key; the known ones are {known}."
MISSING_KEY = "In {path}, `{key}` is required."
BAD_REFERENCE = "In {path}, `{key}` names `{name}`, which is not declared."
NO_FRONT_MATTER = "there is none"
NOT_A_MAPPING = "it, or its `relations`, is not a mapping"
NOT_FOUND = "No document has the path or identifier `{name}`; try `headwater route`."
NO_SHELF = "No shelf holds the kind `{kind}`; the kinds are {known}."
BAD_EDGE = "`{edge}` is not RELATION=TARGET with one of the relations {known}."
NO_IDENTIFIER = "The target of `{edge}` has no identifier; repair its front matter first."
LOCK_HEADER = (
    "# Derived from taxonomy.yml with overlay.yml merged over it. Edit those, then regenerate this.\n"
)
LOCK_WRITTEN = "Wrote {path}. Run `headwater check` to see what the new rules find."
LOCK_CURRENT = "{path} is current."
LOCK_STALE = "{path} is stale; run `headwater taxonomy resolve`."

FINDING = "{path}:{line}: {severity} {rule}: {message}\n    {remediation}"
FIXABLE = " `headwater check --fix` does this."
TOTALS = "{documents} documents, {errors} errors, {warnings} warnings."
FIXED = "Fixed {path}."
CREATED = "Created {path} as {id}, a draft. Write its sections ({sections}), then run `headwater check`."
LINKED = "Added {relation}: {id} to {path}."
DOCUMENT = "{id} ({status}) {path}: {summary}"
KIND = "  kind: {kind}"
OUTBOUND = "  {relation}: {target}"
INBOUND = "  {relation} from: {target}"
NO_ROUTE = "No document clearly bears on that."
POINTER = DOCUMENT + " [{reason}]"
GOVERNS = "governs {path}"
NAMED = "you named it"
MATCHES = "matches {words}"
REPLACES = "replaces {id}, which is superseded"
CONFLICTS = "conflicts with {id}; a current document outranks a draft"

SERVER = "This repository's documents rule its code. Look them up before you answer or change anything."
TOOLS = {
    "route": "List the documents that bear on a task in plain words, or that govern a path.",
    "explain": "Show the kind, summary and relations of one document, by path or identifier.",
    "related": "List the documents that one document points at, and those that point at it.",
    "resolve_identifier": "Give an identifier's path and status, and what replaced it, if anything.",
    "governing_docs_for_path": "List the documents in force that govern a file. Call it before an edit.",
    "check": "Report what is wrong with the documents. It changes nothing.",
}

# Each entry is (message, remediation). A slash picks one wording of a rule that has several.
RULES = {
    "frontmatter.invalid": (
        "The front matter cannot be read: {cause}.",
        "Start the file, in UTF-8, with a YAML mapping between two `---` lines.",
    ),
    "shelf.document.unplaced": (
        "{id} is on no shelf.",
        "Move it to its shelf, or change the shelf's path in the taxonomy and resolve the lock.",
    ),
    "facet.required.missing": ("`{facet}` is missing.", "Add `{facet}` to the front matter."),
    "facet.value.not_permitted": ("`{facet}` cannot be `{value}`.", "Use one of: {known}."),
    "identifier.pattern.not_met": ("`{id}` is not an identifier of this kind.", "Use {prefix}-NNNN."),
    "identifier.pattern.not_met/slug": ("`{id}` is not an identifier of this kind.", "Use {prefix}-WORDS."),
    "identifier.duplicate": ("{id} is also the identifier of {other}.", "Give the newer one a free number."),
    "summary.length.exceeded": (
        "The summary has {count} words, and the limit is {limit}.",
        "Shorten it and keep its meaning.",
    ),
    "section.required.missing": ("The section `{section}` is missing or empty.", "Write `## {section}`."),
    "relation.type.unknown": ("`{relation}` is not a relation.", "Use one of: {known}."),
    "relation.target.unresolved": (
        "`{relation}` points at {target}, which does not exist.",
        "Point it at the present name of what it meant.",
    ),
    "relation.required.missing": ("This kind needs a `{relation}` edge.", "Add it under `relations`."),
    "relation.reciprocity.missing": (
        "`{relation}: {target}` has no far half.",
        "Add `{inverse}: {id}` to {other}.",
    ),
    "relation.target.superseded": (
        "`{relation}` points at {target}, which is superseded.",
        "Point it at what replaced it ({successors}), and see that the text still agrees.",
    ),
    "relation.conflict.open": (
        "This document conflicts with {target}.",
        "Follow the current one until one of them is superseded or withdrawn.",
    ),
    "lifecycle.status.mismatch": (
        "{target} supersedes this document, but its status is `{status}`.",
        "Set `status: superseded`.",
    ),
    "lifecycle.status.mismatch/orphan": (
        "This document is superseded, but names no successor.",
        "Add `superseded_by`, or set `status: deprecated` if nothing replaces it.",
    ),
    "link.path.unresolved": ("The link to {target} leads nowhere.", "Point it at the file's present path."),
    "link.fragment.unresolved": (
        "The link to {target} names no heading there.",
        "Point it at the heading's present name.",
    ),
    "language.retired_term.used": ("`{term}` is a retired term.", "Write `{replacement}`."),
    "language.retired_term.used/reword": ("`{term}` is a retired term.", "Say it another way."),
    "language.controlled.not_met": (
        "A sentence has {count} words, and the limit is {limit}: {start} ...",
        "Split it and keep its meaning.",
    ),
    "language.controlled.not_met/contraction": ("`{word}` is a contraction.", "Write it in full."),
    "change.path.governed": (
        "{id} ({status}) governs this changed path: {summary}",
        "Read {other} and hold the change against it.",
    ),
}
