"""Write api.md from the docstrings: `python docs/make_api.py`."""

import importlib
import inspect
import re
from pathlib import Path

PACKAGES = ["", ".calibration", ".simulation", ".io", ".metrics", ".plots", ".recipes"]
PACKAGES += [".recipes.dualdomain", ".nets"]


def entry(name, value):
    parameters = inspect.signature(value).parameters.values() if has_signature(value) else []
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    # A default that is a whole group of settings is shown by its type.
    signature = re.sub(
        r"=(\w+)\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)", r"=\1()", str(inspect.Signature(bare))
    )
    text = re.split(r"\n*>>> ", inspect.cleandoc(value.__doc__ or ""))[0]
    generated = text.startswith(f"{name.rpartition('.')[2]}(")  # a dataclass's own
    return (
        f"### `{name}`\n\n```text\n{name}{signature}\n\n{'' if generated else text}".rstrip()
        + "\n```\n"
    )


def has_signature(value):
    return not (inspect.isclass(value) and issubclass(value, Exception))


def entries(module):
    for name in getattr(module, "__all__", dir(module)):
        value = getattr(module, name)
        origin = getattr(value, "__module__", "")
        if name.startswith("_") or not callable(value) or not origin.startswith(module.__name__):
            continue
        yield entry(name, value)
        for method, function in vars(value).items() if inspect.isclass(value) else ():
            if inspect.isfunction(function) and function.__doc__ and not method.startswith("_"):
                yield entry(f"{name}.{method}", function)


def page():
    parts = ["# API reference\n\n`python docs/make_api.py` writes this page from the docstrings.\n"]
    for package in PACKAGES:
        module = importlib.import_module(f"opkit{package}")
        parts += [f"## `{module.__name__}`\n\n{module.__doc__.strip()}\n", *entries(module)]
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
