"""The table of tested versions, and what the doctor says of it and of the self-tests."""

import platform
import tomllib

from environments import ROOT

from devwidget.compat import referents, support_checks
from devwidget.selection import doctor


def test_the_package_admits_just_the_tested_pythons():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pythons = support_checks.tested_versions()["python"]
    classified = [line.rpartition(" ")[2] for line in project["classifiers"] if "Python :: 3." in line]
    assert classified == pythons
    assert project["requires-python"] == f">={pythons[0]},<3.{int(pythons[-1][2:]) + 1}"


def test_the_doctor_marks_a_version_that_is_not_tested():
    report = doctor.Report({"ipykernel": "7.4.2", "torch": "2.1.0", "jax": None}, None, {})
    assert str(report).endswith(
        "Versions: ipykernel 7.4.2 (tested: 6.17, 6.29, 7.4), torch 2.1.0 (UNTESTED; tested: 2.9, 2.16)"
    )


def test_a_failed_self_test_is_listed_with_its_fallback(monkeypatch):
    monkeypatch.setattr(referents.CACHES, "has_passed", False)
    report = doctor.Report({}, None, {}, failed_checks=support_checks.failed_tricks())
    assert "Failed check: the entries of an lru_cache: the cache arrives empty, and is named" in str(report)


def test_the_doctor_reports_on_the_process_that_runs_the_cells(host):
    host.run("""
from devwidget import frameworks
from devwidget.compat import referents
frameworks.ADAPTERS.clear()  # probing them would take seconds
referents.QUEUES.has_passed = False
""")
    text = host.run("%device doctor").text
    assert "Failed check: the items of a SimpleQueue" in text
    assert f"python {platform.python_version()} (tested: 3.11," in text
