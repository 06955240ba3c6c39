"""python_api.py MODULE...: prints what their callers may rely on, one fact on each line."""

import importlib
import inspect
import sys

import distspawn


def describe(name, value):
    print(name)
    if inspect.isclass(value):
        for base in value.__mro__[1:]:
            print(f"{name} is a {base.__name__}")
        for member, content in inspect.getmembers(value):
            if not member.startswith("_") or member in ("__enter__", "__exit__"):
                describe(f"{name}.{member}", content)
    elif inspect.isfunction(value):
        required = []
        for index, parameter in enumerate(inspect.signature(value).parameters.values()):
            print(f"{name} takes {parameter.replace(annotation=parameter.empty)}")
            if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
                print(f"{name} takes {parameter.name} in position {index}")
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                print(f"{name} takes {parameter.name} by keyword")
            if parameter.default is parameter.empty:
                required.append(parameter.name)
        print(f"{name} requires only {required}")


for module in map(importlib.import_module, sys.argv[1:]):
    for public in module.__all__:
        describe(f"{module.__name__}.{public}", getattr(module, public))

# A job gets most of its attributes only when it is made.
with distspawn.init() as job:
    for attribute in dir(job):
        if not attribute.startswith("_"):
            print(f"distspawn.Job.{attribute}")
