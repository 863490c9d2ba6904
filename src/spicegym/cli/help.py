"""The `--help` of `train` and `data`, which lists the recipes, or one recipe's settings."""

import inspect
import json
from typing import Any

from typer.core import TyperCommand


class RecipeCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # --help is acted on before any other argument is stored.
        ctx.meta["recipe"] = self.make_parser(ctx).parse_args(list(args))[0].get("recipe")
        return super().parse_args(ctx, args)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        from spicegym import recipes

        trains = self.name == "train"
        if not isinstance(name := ctx.meta.get("recipe"), str):
            names = [*recipes.TRAINING, *recipes.PRESETS] if trains else recipes.DATA
            with formatter.section("Recipes"):
                formatter.write_text(", ".join(names))
                formatter.write_text(f"For one's settings, run: {ctx.command_path} RECIPE --help")
            return
        recipe, file = recipes.open_recipe(name) if trains else recipes.open_data_recipe(name)
        with formatter.section(name):
            formatter.write_text(recipe.run.__doc__ or inspect.getdoc(inspect.getmodule(recipe.run)) or "")
            if getattr(recipe, "defaults", None):
                formatter.write_paragraph()
                formatter.write_text(
                    "Some defaults suit the model or the tasks. A run's config.toml has its own."
                )
        kind, preset = recipe.settings, file.get("settings", {})
        # The recipe's own come first.
        order = dict.fromkeys(key for base in kind.__mro__ for key in inspect.get_annotations(base))
        rows = []
        for key in filter(kind.model_fields.__contains__, order):
            is_given = key in preset or not kind.model_fields[key].is_required()
            default = json.dumps(preset.get(key, kind.default_of(key)), default=str) if is_given else "VALUE"
            rows.append((f"{key}={default}", kind.description_of(key)))
        with formatter.section("Settings, for --set"):
            formatter.write_dl(rows)
