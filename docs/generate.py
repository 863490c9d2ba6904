"""Write the reference, and the tables of the environments' pages, from the code. `make docs` runs it."""

import inspect
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import griffe
import gymnasium as gym
import typer

from spicegym import cli, recipes
from spicegym.agents.curation.settings import DataSettings, DocumentSettings
from spicegym.agents.search.tree import SearchSettings
from spicegym.benchmarks.evaluation.plan import EvalSettings
from spicegym.cli.commands import app
from spicegym.envs.adapters.openenv import Limits
from spicegym.envs.spice.flaws import FEEDBACK
from spicegym.envs.tools.challenge.flaws import Flaw
from spicegym.llm.settings import ModelSettings, TrainableSettings
from spicegym.settings import AgentSettings, PlaySettings, SamplingSettings, Settings
from spicegym.training.recipe import MATHS, Recipe, Setup
from spicegym.training.settings import RLSettings, TrainSettings
from spicegym.world_models.language import ExperienceSettings

DOCS = Path(__file__).parent
START, END = "<!-- Generated -->", "<!-- End of generated -->"
BLOCK = re.compile(f"{START}.*?{END}", re.DOTALL)
MISSING = "*No description.*"
_FLAWS = {
    "SPICE-Corpus-v0": [(flaw.value, text) for flaw, text in FEEDBACK.items()],
    "SelfChallenge-v0": [(flaw.label, flaw.value) for flaw in Flaw],
}


def pages() -> dict[Path, str]:
    """Each page that is generated in whole or in part, as it should be."""
    package = griffe.load("spicegym", search_paths=[DOCS.parent / "src"], allow_inspection=False)
    assert isinstance(package, griffe.Module)
    reference = {"python": python_page(package), "settings": settings_page(), "commands": commands_page()}
    found = {DOCS / f"reference/{name}.md": _block(parts) + "\n" for name, parts in reference.items()}
    index = []
    for env_id, kind in environments().items():
        name = f"{env_id.lower().removesuffix('-v0')}.md"
        index.append((f"[`{env_id}`]({name})", re.split(r"(?<=\.)\s", kind.__doc__ or MISSING)[0]))
        tables = [_table(("Argument", "Type", "Default", "Meaning"), arguments_of(kind, package))]
        if env_id in _FLAWS:
            rows = ((f"`{flaw}`", text) for flaw, text in _FLAWS[env_id])
            tables.insert(0, _table(("`flaw`", "The agent is told"), rows))
        found |= _filled(DOCS / "environments" / name, tables)
    return found | _filled(DOCS / "environments/index.md", [_table(("Id", "Task"), index)])


def _block(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, [START, *parts, END]))


def _filled(path: Path, tables: Sequence[str]) -> dict[Path, str]:
    first, *rest = BLOCK.split(path.read_text("utf-8"))
    return {path: first + "".join(_block([table]) + text for table, text in zip(tables, rest, strict=True))}


def _prose(text: str) -> str:
    """A tag such as <think> would vanish outside code."""
    return re.sub(r"(`[^`]*`)|<", lambda found: found[1] or "&lt;", text)


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = [[_prose(" ".join(cell.split())).replace("|", "&#124;") for cell in row] for row in rows]
    lines = [heads, ["---"] * len(heads), *cells] if cells else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _type(annotation: object) -> str:
    """No bar in a table's code shows rightly both on the site and in a git viewer."""
    choices = re.split(r" \| (?![^\[]*\])", str(annotation)) if annotation else []
    return " or ".join(f"`{choice.replace(' | ', ' or ')}`" for choice in choices)


# Environments


def environments() -> dict[str, type]:
    targets = {env_id: str(spec.entry_point) for env_id, spec in gym.registry.items()}
    load: Any = gym.envs.registration.load_env_creator
    return {env_id: load(target) for env_id, target in targets.items() if target.startswith("spicegym.")}


def arguments_of(kind: type, package: griffe.Module) -> Iterator[tuple[str, str, str, str]]:
    """Its own, then those that `**base` reaches. The nearest `Args:` describes each; TextEnv's is last."""
    bases = [base for base in kind.__mro__ if base.__module__.startswith("spicegym.")]
    sources = [package.modules_collection[f"{base.__module__}.{base.__name__}"] for base in bases]
    meanings: dict[str, str] = {}
    for source in [sources[-1], package["envs"], *reversed(sources[:-1])]:
        for section in source.docstring.parse("google", warnings=False) if source.docstring else ():
            if isinstance(section, griffe.DocstringSectionParameters):
                meanings |= {each.name: each.description for each in section.value}
    seen = {"self"}
    for base, source in zip(bases, sources, strict=True):
        parameters = inspect.signature(base.__dict__["__init__"]).parameters
        for name, each in parameters.items():
            is_required = each.default is each.empty
            # A subclass fills in what its base requires.
            if name not in seen and each.kind is not each.VAR_KEYWORD and (base is kind or not is_required):
                seen.add(name)
                default = "required" if is_required else f"`{each.default!r}`"
                annotation = source["__init__"].parameters[name].annotation
                yield f"`{name}`", _type(annotation), default, meanings.get(name, MISSING)
        if all(each.kind is not each.VAR_KEYWORD for each in parameters.values()):
            return


# Public names

_PROMISE = """\
These names, the environment ids and the commands keep working in later releases, with their arguments and \
the fields of their results. So do the methods and `reset` options that the rest of the manual names. All \
else may change, so make bundled environments by id and not by class, and give an `Episode` its fields by \
name.

Later releases open what earlier ones stored. A run folder's `format` is in its `config.toml`, and a file \
that states none is of format 1."""


def python_page(package: griffe.Module) -> Iterator[str]:
    yield from ("# Python", _PROMISE)
    for module in _exporting(package):
        yield from (f"## `{module.path}`", _doc(module))
        for name in sorted(map(str, module.exports or ())):
            found = module[name].final_target if module[name].is_alias else module[name]
            yield from (f"### `{module.path}.{name}`", _signature(found), _doc(found) or MISSING)
            if isinstance(found, griffe.Class):
                yield from _members(found)


def _exporting(module: griffe.Module) -> Iterator[griffe.Module]:
    if module.exports:
        yield module
    for _, member in sorted(module.members.items()):
        if isinstance(member, griffe.Module):
            yield from _exporting(member)


def _doc(found: Any) -> str:
    """An `Args:` section becomes a table."""
    if "Args:" not in (text := found.docstring.value if found.docstring else ""):
        return _prose(text)
    parts = []
    for section in found.docstring.parse("google", warnings=False):
        if isinstance(section, griffe.DocstringSectionParameters):
            parts.append(
                _table(("Argument", "Meaning"), ((f"`{p.name}`", p.description) for p in section.value))
            )
        elif isinstance(section, griffe.DocstringSectionText):
            parts.append(_prose(section.value))
        else:
            raise ValueError(f"{found.path} has a docstring section that is not shown: {section.kind.value}.")
    return "\n\n".join(parts)


def _signature(found: Any, owner: str = "") -> str:
    if isinstance(found, griffe.Attribute):
        return f"```python\n{found.name} = {found.value}\n```"
    if found.is_class and not found.parameters:
        return ""
    listed: list[str] = []
    for each in found.parameters:
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(each.kind.value, "")
        if each.kind.value == "keyword-only" and not any(text.startswith("*") for text in listed):
            listed.append("*")
        if each.name not in ("self", "cls"):
            default = "" if stars or each.default is None else f" = {each.default}"
            listed.append(f"{stars}{each.name}: {each.annotation}{default}")
    head = f"{'async ' if 'async' in found.labels else ''}{owner}{found.name}"
    tail = "" if found.is_class else f" -> {found.returns}"
    if len(line := f"{head}({', '.join(listed)}){tail}") > 80:
        line = "".join([f"{head}(\n", *(f"    {each},\n" for each in listed), f"){tail}"])
    return f"```python\n{line}\n```"


def _members(kind: griffe.Class) -> Iterator[str]:
    bases = [base.name for base in kind.mro()]
    if "Settings" in bases:
        yield "Its fields are in [the settings](settings.md#shared-settings)."
        return
    every: dict[str, Any] = kind.members if "TextEnv" in bases else kind.inherited_members | kind.members
    members = [member for name, member in every.items() if name[0] != "_"]
    # What `__init__` merely keeps is no field.
    fields = (m for m in members if m.is_attribute and (m.docstring or m.annotation))
    rows = ((f"`{field.name}`", _type(field.annotation), _doc(field)) for field in fields)
    yield _table(("Field", "Type", "Meaning"), rows)
    for method in (member for member in members if member.is_function):
        yield from (_signature(method, f"{kind.name}."), _doc(method))


# Settings

# A group comes after those whose defaults it changes.
_SHARED: dict[type[Settings], str] = {
    SamplingSettings: "Sampling",
    PlaySettings: "Playing episodes",
    AgentSettings: "An agent program",
    ModelSettings: "Any model",
    TrainableSettings: "A model that learns",
    TrainSettings: "Every training recipe",
    RLSettings: "Policy gradients",
    DataSettings: "Every data recipe",
    DocumentSettings: "Documents",
}


@dataclass(frozen=True)
class _AssumedSetup(Setup):
    """So that no model's config has to be downloaded."""

    is_small: bool

    @property
    def has_small_model(self) -> bool:
        return self.is_small


def settings_page() -> Iterator[str]:
    yield "# Settings"
    yield (
        "Give a setting as `--set NAME=VALUE`, or as a keyword in Python. A small model has 50 to 250 "
        "million parameters. A few defaults follow from other settings, so see a run's `config.toml`. "
        "A table has its own settings, and the shared ones whose default or meaning it changes."
    )
    yield "## Shared settings"
    for kind, title in _SHARED.items():
        yield from (f"### {title}", *_settings(kind))
    for title, use, kind in (
        ("eval", "For `spicegym eval` and `evaluate`.", EvalSettings),
        ("search", "For `spicegym.agents.search.search`.", SearchSettings),
        ("serve", "For `spicegym serve`.", Limits),
        ("Experience model", "For the `model_args` of `DreamGym-v0`.", ExperienceSettings),
    ):
        yield from (f"## {title}", use, *_settings(kind))
    yield "## Training recipes"
    for name in recipes.TRAINING:
        yield from (f"### {name}", *_training(recipes.open_recipe(name)[0]))
    yield "## Data recipes"
    for name in recipes.DATA:
        data = recipes.open_data_recipe(name)[0]
        yield from (f"### {name}", _summary(data.run), *_settings(data.settings))
    yield "## Presets"
    for name, path in recipes.PRESETS.items():
        yield from (f"### {name}", f"```toml\n{path.read_text('utf-8')}```")


def _summary(run: Any) -> str:
    return _prose((inspect.getdoc(inspect.getmodule(run)) or MISSING).split("\n\n")[0])


def _training(recipe: Recipe[Any]) -> Iterator[str]:
    def tuned(model: str, env: Any, is_small: bool) -> Any:
        setup = _AssumedSetup(env, model, {}, is_small)
        return recipe.settings.with_defaults(recipe.defaults(setup) if recipe.defaults else {})

    scratch, other = "from-scratch", "SPICE-Corpus-v0" if recipe.env == MATHS else MATHS
    usual = tuned(recipe.model, recipe.env, recipe.model != scratch)
    played = f" It plays `{recipe.env}`{'' if recipe.only_env else ' by default'}." if recipe.plays else ""
    yield f"{_summary(recipe.run)}\n\nThe default model is `{recipe.model}`.{played}"
    yield from _settings(usual)
    larger = "a pretrained model" if recipe.model == scratch else "a model that is not small"
    variants = {f"With {larger}": tuned("another", recipe.env, is_small=False)}
    variants[f"With `--model {scratch}`"] = tuned(scratch, recipe.env, is_small=False)
    if not recipe.only_env:
        variants[f"With `--env {other}`"] = tuned(recipe.model, other, recipe.model != scratch)
    shown = {""}
    for case, kind in variants.items():
        changed = (name for name in kind.model_fields if _default(kind, name) != _default(usual, name))
        if (listed := ", ".join(f"`{name}={_default(kind, name)}`" for name in changed)) not in shown:
            shown.add(listed)
            yield f"{case}: {listed}."


def _default(kind: type[Settings], name: str) -> str:
    return "required" if kind.model_fields[name].is_required() else json.dumps(kind.default_of(name))


def _settings(kind: type[Settings]) -> Iterator[str]:
    """Its own, and the shared ones to which it gives another default or meaning."""
    groups = [group for group in _SHARED if issubclass(kind, group) and kind is not group]
    rows = {name: _setting(kind, name) for name in kind.model_fields}
    shared = {name: _setting(group, name) for group in groups for name in group.model_fields}
    own = (row for name, row in rows.items() if name not in shared)
    changed = (row for name, row in rows.items() if row != shared.get(name, row))
    yield _table(("Setting", "Default", "Meaning"), [*own, *changed])
    if groups and kind not in _SHARED:
        links = (f"[{_SHARED[g].lower()}](#{_SHARED[g].lower().replace(' ', '-')})" for g in groups)
        yield f"It also takes the settings of {', '.join(links)}."


def _setting(kind: type[Settings], name: str) -> tuple[str, str, str]:
    meaning, annotation = kind.description_of(name) or MISSING, kind.model_fields[name].annotation
    literals = (each for each in (annotation, *get_args(annotation)) if get_origin(each) is Literal)
    if choices := [f"`{choice}`" for literal in literals for choice in get_args(literal)]:
        meaning += f" One of {', '.join(choices)}."
    return f"`{name}`", f"`{_default(kind, name)}`", meaning


# Commands


def commands_page() -> Iterator[str]:
    yield from ("# Commands", _prose(inspect.getdoc(cli.main) or MISSING))
    group: Any = typer.main.get_command(app)
    commands: Mapping[str, Any] = group.commands
    for name, command in commands.items():
        rows, usage = [], f"spicegym {name}"
        for each in command.params:
            if each.param_type_name == "argument":
                label = each.metavar or each.name.upper()
            else:
                label = each.opts[0] + ("" if each.is_flag else f" {each.metavar or 'VALUE'}")
            usage += f" {label}" if each.required else ""
            default = "" if each.default is None or each.default is False else f"`{each.default}`"
            repeats = " It may be repeated." if each.multiple else ""
            rows.append(
                (f"`{label}`", "required" if each.required else default, (each.help or MISSING) + repeats)
            )
        yield from (f"## {name}", f"`{usage}`", _prose(command.help or MISSING))
        yield _table(("Option", "Default", "Meaning"), rows)


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, "utf-8")
