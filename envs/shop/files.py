"""A user's own products and goals. WebShop's names for the fields are read too."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from spicegym.envs.shop.browser import BUTTONS, FILLER, MAX_ARGUMENT, as_label
from spicegym.envs.shop.catalogue import Catalogue, Goal, Product, grade, words
from spicegym.errors import InputError
from spicegym.tasks import Task, read_tasks
from spicegym.tasks.columns import as_text, is_blank, read_literal
from spicegym.tasks.reader import ColumnNames, Source, shared_until_changed

_MAX_LABEL = MAX_ARGUMENT // 2 - 1  # An option's label may be its name and its value.
_PRICE = re.compile(r"\$? ?(\d+(?:\.\d{1,2}0*)?)")


@shared_until_changed
def read_catalogue(source: Source, columns: ColumnNames, split: str) -> Catalogue:
    fields = ("query", "product_category", "attributes", "options", "description")
    products: dict[str, Product] = {}
    for row in read_tasks(source, required=("asin", "name", "price"), optional=fields):
        label, title = _label(row["asin"], row), _shown(row["name"])
        if label in products or label in BUTTONS:
            raise InputError(f"{row.where}: the asin {label!r} is taken. Give each product its own.")
        options = _nested(row, "options") or {}
        if not isinstance(options, Mapping):
            raise InputError(f'{row.where}: write the options like {{"color": ["red", "blue"]}}.')
        products[label] = Product(
            id=label,
            title=title,
            kind=as_label(row.text("query")),
            category=tuple(filter(None, map(as_label, re.split("[›>]", row.text("product_category"))))),
            nouns=frozenset(word for word in words(title) if word.isalpha() and word not in FILLER),
            attributes=_labels(_nested(row, "attributes"), row),
            options={_label(n, row): _labels(v, row) for n, v in options.items() if not is_blank(v)},
            price=_price(row, "price"),
            description=_shown(row.get("description")),
        )
    return Catalogue(list(products.values()))


@shared_until_changed
def read_goal_rows(source: Source, columns: ColumnNames, split: str) -> Sequence[Task]:
    optional = ("attributes", "goal_options", "price_upper")
    return read_tasks(source, required=("instruction_text", "asin"), optional=optional, columns=columns)


def goal_of(row: Task, catalogue: Catalogue) -> Goal:
    product = catalogue.by_id.get(_label(row["asin"], row))
    if product is None:
        raise InputError(f"{row.where}: the catalogue has no product {row.text('asin')!r}.")
    goal = Goal(
        _shown(row["instruction_text"]),
        product,
        _labels(_nested(row, "attributes"), row),
        _wanted_options(row, product),
        _price(row, "price_upper") if "price_upper" in row else math.inf,
    )
    if unmet := [part for part, share in grade(goal, product, goal.options)[1].items() if share < 1]:
        raise InputError(f"{row.where}: the product {product.id} does not meet this goal's {unmet[0]}.")
    return goal


def _wanted_options(row: Task, product: Product) -> dict[str, str]:
    """WebShop gives them by name in some goals, and as a list of values in others."""
    wanted, options = _nested(row, "goal_options"), dict[str, str]()
    pairs: list[tuple[str | None, str]]
    if isinstance(wanted, Mapping):
        pairs = [(_label(n, row), _label(value, row)) for n, value in wanted.items() if not is_blank(value)]
    else:
        pairs = [(None, value) for value in _labels(wanted, row)]
    for name, value in pairs:
        offering = [n for n, values in product.options.items() if value in values and name in (n, None)]
        if not (free := [n for n in offering if n not in options]):
            raise InputError(
                f"{row.where}: the product {product.id} cannot be had with the option {value!r}."
            )
        options[free[0]] = value
    return options


def _nested(row: Task, field: str) -> Any:
    """A table's cell holds a list or a mapping as JSON, or as Python prints it."""
    value = row.get(field)
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    try:
        return read_literal(value.strip())
    except ValueError:
        raise InputError(f"{row.where}: the {field} {value!r:.60} is not valid JSON.") from None


def _shown(value: Any) -> str:
    """On one line and without square brackets, so that it cannot pass for a label."""
    return " ".join(as_text(value).replace("[", "(").replace("]", ")").split())


def _label(value: Any, row: Task) -> str:
    label = as_label(_shown(value))
    if not 0 < len(label) <= _MAX_LABEL:
        raise InputError(f"{row.where}: {label!r:.60} must have from 1 to {_MAX_LABEL} characters.")
    return label


def _labels(values: Any, row: Task) -> tuple[str, ...]:
    values = values if isinstance(values, list) else as_text(values).split(";")
    return tuple(dict.fromkeys(_label(value, row) for value in values if not is_blank(value)))


def _price(row: Task, field: str) -> float:
    value = row[field]
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf:
        return float(value)
    if match := _PRICE.fullmatch(row.text(field)):
        return float(match[1])
    raise InputError(f"{row.where}: cannot read the {field} {value!r:.40}. Write it like 1234.50.")
