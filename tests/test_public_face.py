"""What editors and `help` show of the public names. The examples themselves run as doctests."""

import inspect
import re
import typing

import pytest

import streampca as spca
from streampca import signatures
from streampca.codec.summary import Compression
from streampca.jobs.dry_run import Forecast
from streampca.jobs.outcome import Outcome
from streampca.models.coupled import Coupled
from streampca.models.plan import Plan
from streampca.models.regression import Regression
from streampca.models.rotation import Rotation
from streampca.options import FitOptions, OpenOptions
from tests.support import ROOT

CLASSES = [spca.Model, spca.Moments, spca.PCA, Regression, Plan, Compression, Outcome, Forecast]
CLASSES += [Rotation, Coupled]
CALLS = [getattr(spca, name) for name in spca.__all__ if name.islower() and name != "plot"]
CALLS += [
    getattr(spca.plot, name) for name in ("scree", "components", "summary", "scores", "comparison")
]
MEMBERS = [x for each in CLASSES for name, x in vars(each).items() if not name.startswith("_")]
CALLS += [x for x in MEMBERS if inspect.isfunction(x) and x.__module__.startswith("streampca")]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__qualname__)
def test_a_call_has_types_and_documents_each_parameter(call):
    doc, signature = inspect.getdoc(call), inspect.signature(call)
    assert ">>> " in doc
    documented = re.findall(
        r"^(\w+(?:, \w+)*)(?: :.*)?$", doc.partition("Returns")[0], re.MULTILINE
    )
    parameters = [each for each in signature.parameters.values() if each.name != "self"]
    assert {each.name for each in parameters} <= set(", ".join(documented).split(", "))
    hints = [signature.return_annotation, *(each.annotation for each in parameters)]
    assert not [hint for hint in hints if hint is signature.empty or "Any" in str(hint)]


def test_classes_have_examples_and_properties_say_what_they_are():
    assert all(">>> " in each.__doc__ for each in (*CLASSES, spca.StreamPCAError))
    assert all(each.__doc__ for each in MEMBERS if isinstance(each, property))


def test_the_keywords_for_editors_are_those_of_the_schema():
    assert set(typing.get_type_hints(signatures.RegressKeywords)) == set(FitOptions.model_fields)
    keywords = set(typing.get_type_hints(signatures.OpenKeywords))
    assert keywords | {"variable"} == set(OpenOptions.model_fields)
    assert inspect.signature(spca.fit).parameters["missing"].default == "raise"


def test_few_lines_escape_the_type_checker():
    lines = [x for path in ROOT.glob("streampca/**/*.py") for x in path.read_text().splitlines()]
    assert sum(bool(re.search(r"\bAny\b", line)) for line in lines) < 0.005 * len(lines)
