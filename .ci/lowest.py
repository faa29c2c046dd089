"""Print pip constraints that pin each dependency to its declared lower bound."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
for requirements in project["dependencies"], *project["optional-dependencies"].values():
    for requirement in requirements:
        if bound := re.fullmatch(r"([\w.-]+)(?:\[.*\])?>=(.+)", requirement):
            print(f"{bound[1]}=={bound[2]}")
