"""The tables of docs/settings.md, from the settings' types and docstrings. Run this file to rewrite them."""

import ast
import inspect
import json
from itertools import pairwise
from operator import attrgetter
from pathlib import Path

from rfwarden.federated import settings
from rfwarden.federated.settings_validation import allowed_values, with_values

PAGE = Path(__file__).parents[1] / "docs/settings.md"
MARK = "<!-- The tables of keys are written by tests/settings_page.py. -->\n"
END = "## Combinations that are refused\n"
COMMON = (
    "network.start",
    "training.rounds",
    "verdict.wrong_rejections",
    "aggregation.rule",
    "compression.top_k",
    "compression.bits",
    "training.personal_epochs",
    "privacy.unit_s",
)
DEFAULT = settings.recipe_settings("default", federated=True)
VARIANTS = {
    "for one sensor": settings.recipe_settings("default", federated=False),
    "if private": settings.recipe_settings("default", federated=True, private=True),
    "from scratch": with_values(DEFAULT, {"network": {"start": "scratch"}}, ""),
}
OTHERS = {name: [settings.recipe_settings(name, each) for each in (True, False)] for name in ("windows", "paper")}


def meanings():
    """Return each key's docstring. Pydantic could read them too, but at a cost to every import."""
    found = {}
    for section, values in DEFAULT:
        for field, after in pairwise(ast.parse(inspect.getsource(type(values))).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[f"{section}.{field.target.id}"] = " ".join(after.value.value.split())
    return found


def shown(value):
    return "unset" if value is None else f"`{json.dumps(value)}`"


def row(key, meaning):
    value = attrgetter(key)
    variants = {} if key == "network.start" else VARIANTS
    others = [f"{shown(value(each))} {case}" for case, each in variants.items() if value(each) != value(DEFAULT)]
    recipes = []
    for name, (federated, alone) in OTHERS.items():
        if value(federated) != value(alone):
            recipes.append(f"`{name}`: {shown(value(federated))}, and {shown(value(alone))} for one sensor")
        elif value(federated) != value(DEFAULT):
            recipes.append(f"`{name}`: {shown(value(federated))}")
    allowed = allowed_values(*key.split(".")).replace(" that is", ",")
    if isinstance(value(DEFAULT), tuple):
        allowed = f"{len(value(DEFAULT))} values, each {allowed}"
    return (
        f"| `{key}` | {'; '.join([shown(value(DEFAULT)), *others])} | {'; '.join(recipes)} | {meaning} | {allowed} |\n"
    )


def table(keys):
    head, meaning = "| Key | Default | Other recipes | Meaning | Accepts |\n|---|---|---|---|---|\n", meanings()
    return head + "".join(row(key, meaning[key]) for key in keys)


def page():
    """Return the page as it should be: fresh tables between its own introduction and its last section."""
    text = PAGE.read_text("utf-8")
    parts = [text.partition(MARK)[0] + MARK, "## Settings that most users need\n", table(COMMON)]
    parts.append("## All other settings\n")
    for section, values in DEFAULT:
        if keys := [f"{section}.{name}" for name, _ in values if f"{section}.{name}" not in COMMON]:
            parts += [f"### {section.capitalize()}\n", f"{inspect.getdoc(values)}\n", table(keys)]
    return "\n".join([*parts, text[text.index(END) :]])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
